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

/// A function of the server, and the program that is attached to it.
struct Point {
    function: &'static str,
    /// The probes take arguments by position, so a function whose arguments have another size is refused.
    argument_bytes: u32,
    program: &'static str,
    /// The program reads this value to learn which of its functions it runs in.
    cookie: u64,
}

const POINTS: &[Point] = &[
    Point {
        function: "k8s.io/apiserver/pkg/server.(*APIServerHandler).ServeHTTP",
        argument_bytes: 32,
        program: "begin",
        cookie: 0,
    },
    Point {
        function: "k8s.io/apiserver/pkg/endpoints/filters.GetAuthorizerAttributes",
        argument_bytes: 16,
        program: "authorize",
        cookie: 0,
    },
    // The writer no longer fits into registers, so the request after it takes the last one.
    Point {
        function: "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.ErrorNegotiated",
        argument_bytes: 88,
        program: "fail",
        cookie: 8,
    },
    Point {
        function: "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.InternalError",
        argument_bytes: 40,
        program: "fail",
        cookie: 2,
    },
    Point {
        function: "k8s.io/apiserver/pkg/server/filters.tooManyRequests",
        argument_bytes: 40,
        program: "fail",
        cookie: 0,
    },
    Point {
        function: "k8s.io/apimachinery/pkg/util/proxy.(*UpgradeAwareHandler).ServeHTTP",
        argument_bytes: 32,
        program: "forward",
        cookie: 0,
    },
    Point {
        function: "k8s.io/apiserver/pkg/audit.LogRequestObject",
        argument_bytes: 144,
        program: "decoded",
        cookie: 0,
    },
    Point {
        function: "go.etcd.io/etcd/client/v3.(*retryKVClient).Txn",
        argument_bytes: 56,
        program: "txn_start",
        cookie: 0,
    },
    Point { function: "go.etcd.io/etcd/client/v3.(*txn).Commit", argument_bytes: 8, program: TXN_END, cookie: 0 },
    Point {
        function: "net/http.(*response).WriteHeader",
        argument_bytes: 16,
        program: "respond",
        cookie: cookie::HTTP1,
    },
    Point { function: "net/http.(*response).Hijack", argument_bytes: 8, program: "respond", cookie: cookie::HIJACK },
    Point {
        function: "net/http.(*http2responseWriterState).writeHeader",
        argument_bytes: 16,
        program: "respond",
        cookie: cookie::HTTP2_BUNDLED,
    },
    Point {
        function: "golang.org/x/net/http2.(*responseWriterState).writeHeader",
        argument_bytes: 16,
        program: "respond",
        cookie: cookie::HTTP2,
    },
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
        .filter_map(|&Point { function, argument_bytes, program, cookie }| {
            let found = find(function, argument_bytes, program);
            let file_offset = checks.note(format!("probe {function}"), found, |offset| format!("at {offset:#x}"))?;
            Some(Site { program, cookie, file_offset })
        })
        .collect()
}
