# From the root of the checkout:
#   docker build --platform linux/amd64 -f deploy/Dockerfile -t localhost/whodid:0.1.0 .
# `cargo xtask image` makes the same image with no Docker engine.
FROM rust:1.95-bookworm AS build
WORKDIR /whodid
COPY . .
RUN CARGO_PROFILE_RELEASE_STRIP=true CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUSTFLAGS=-Ctarget-feature=+crt-static \
    cargo install --locked --path tracer --bin whodid --target x86_64-unknown-linux-gnu --root /out

FROM scratch
# For OTLP collectors with a public certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/whodid /usr/local/bin/whodid
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/whodid"]
