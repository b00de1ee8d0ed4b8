# From the root of the checkout, with the platform of the nodes, or with both apart by a comma:
#   docker build --platform linux/arm64 -f deploy/Dockerfile -t localhost/whodid:0.1.0 .
# `cargo xtask image` makes the same image with no Docker engine.

# It compiles on the builder's own architecture, since an emulated compiler is many times slower.
FROM --platform=$BUILDPLATFORM rust:1.95-bookworm AS build
ARG TARGETARCH
WORKDIR /whodid
COPY . .
RUN set -e; \
    case $TARGETARCH in \
        amd64) cpu=x86_64 gcc=gcc-x86-64-linux-gnu ;; \
        arm64) cpu=aarch64 gcc=gcc-aarch64-linux-gnu ;; \
        *) echo "whodid has no probes for '$TARGETARCH'; give --platform linux/amd64 or linux/arm64" >&2; exit 1 ;; \
    esac; \
    target=$cpu-unknown-linux-gnu; \
    if [ "$cpu" != "$(uname -m)" ]; then \
        apt-get update; \
        apt-get install -y --no-install-recommends "$gcc" "libc6-dev-$TARGETARCH-cross"; \
        rustup target add "$target"; \
    fi; \
    CARGO_PROFILE_RELEASE_STRIP=true RUSTFLAGS="-Ctarget-feature=+crt-static -Clinker=$cpu-linux-gnu-gcc" \
        cargo install --locked --path tracer --bin whodid --target "$target" --root /out

FROM scratch
# For OTLP collectors and ClickHouse servers with a public certificate.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY README.md LICENSE-MIT LICENSE-APACHE tracer-ebpf/LICENSE-GPL2 /licenses/
COPY --from=build /out/bin/whodid /usr/local/bin/whodid
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/whodid"]
