//! The probe points.

use whodid_ebpf::layout::cookie;

use super::Checks;
use crate::gobin::{Error, GoBinary, Result};

/// Together these tell an API server from the other programs that share its libraries.
pub const SERVER_FUNCTIONS: &[&str] = &[
    "k8s.io/kube-aggregator/pkg/apiserver.(*proxyHandler).ServeHTTP",
    "k8s.io/apiextensions-apiserver/pkg/apiserver.(*crdHandler).ServeHTTP",
];

#[derive(Debug)]
pub struct Site {
    pub program: &'static str,
    pub cookie: u64,
    pub file_offset: u64,
}

/// A function, the size of its arguments, and the program with its cookie. The probes take
/// arguments by position, so a function whose signature changed is refused.
const POINTS: &[(&str, u32, &str, u64)] = &[
    ("k8s.io/apiserver/pkg/server.(*APIServerHandler).ServeHTTP", 32, "begin", 0),
    ("k8s.io/apiserver/pkg/endpoints/filters.GetAuthorizerAttributes", 16, "authorize", 0),
    // The writer no longer fits into registers, so the request after it takes the last one.
    ("k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.ErrorNegotiated", 88, "fail", 8),
    ("k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.InternalError", 40, "fail", 2),
    ("k8s.io/apiserver/pkg/server/filters.tooManyRequests", 40, "fail", 0),
    ("k8s.io/apimachinery/pkg/util/proxy.(*UpgradeAwareHandler).ServeHTTP", 32, "forward", 0),
    ("k8s.io/apiserver/pkg/audit.LogRequestObject", 144, "decoded", 0),
    ("go.etcd.io/etcd/client/v3.(*retryKVClient).Txn", 56, "txn_start", 0),
    ("go.etcd.io/etcd/client/v3.(*txn).Commit", 8, TXN_END, 0),
    ("net/http.(*response).WriteHeader", 16, "respond", cookie::HTTP1),
    ("net/http.(*response).Hijack", 8, "respond", cookie::HIJACK),
    ("net/http.(*http2responseWriterState).writeHeader", 16, "respond", cookie::HTTP2_BUNDLED),
    ("golang.org/x/net/http2.(*responseWriterState).writeHeader", 16, "respond", cookie::HTTP2),
];

const TXN_END: &str = "txn_end";

pub fn resolve(binary: &GoBinary, checks: &mut Checks) -> Vec<Site> {
    let find = |name: &str, argument_bytes: u32, program: &str| -> Result<u64> {
        let function = binary.function(name)?;
        if function.argument_bytes != argument_bytes {
            return Err(Error::Unexpected(format!(
                "it takes {} bytes of arguments, not {argument_bytes}",
                function.argument_bytes
            )));
        }
        // A known prologue also shows that the tables point at the start of real code.
        let push = function.frame_push()?;
        if program == TXN_END { function.error_check() } else { Ok(push) }
    };
    (POINTS.iter())
        .filter_map(|&(name, argument_bytes, program, cookie)| {
            let found = find(name, argument_bytes, program);
            let file_offset = checks.note(format!("probe {name}"), found, |offset| format!("at {offset:#x}"))?;
            Some(Site { program, cookie, file_offset })
        })
        .collect()
}
