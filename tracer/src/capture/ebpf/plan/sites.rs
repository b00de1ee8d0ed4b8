//! The probe points.

use whodid_ebpf::layout::cookie;

use super::{Checks, Feature};
use crate::gobin::{Error, GoBinary, Result};

/// Together these tell an API server from the other programs that share its libraries.
pub const SERVER_FUNCTIONS: &[&str] = &[
    "k8s.io/kube-aggregator/pkg/apiserver.(*proxyHandler).ServeHTTP",
    "k8s.io/apiextensions-apiserver/pkg/apiserver.(*crdHandler).ServeHTTP",
];

#[derive(Debug)]
pub struct Site {
    /// `None` if no tracing can do without it.
    pub feature: Option<Feature>,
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
    Point {
        function: "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.ErrorNegotiated",
        argument_bytes: 88,
        program: "refuse",
        cookie: 0,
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

const CHANGES_POINTS: &[Point] = &[
    Point {
        function: "k8s.io/apiserver/pkg/storage/etcd3.(*store).updateState",
        argument_bytes: 24,
        program: PREVIOUS,
        cookie: 1,
    },
    Point {
        function: "k8s.io/apiserver/pkg/storage/value.(*prefixTransformers).TransformToStorage",
        argument_bytes: 64,
        program: "encrypt",
        cookie: 0,
    },
];

const WEBHOOK_POINTS: &[Point] = &[
    Point {
        function: "k8s.io/apiserver/pkg/admission/plugin/webhook/mutating.(*webhookAnnotator).addMutationAnnotation",
        argument_bytes: 16,
        program: "hook_returned",
        cookie: 0,
    },
    Point {
        function: "k8s.io/apiserver/pkg/admission/metrics.(*AdmissionMetrics).ObserveWebhook",
        argument_bytes: 96,
        program: "hook_counted",
        cookie: 0,
    },
];

const REFUSAL_POINTS: &[Point] =
    &[Point { function: "k8s.io/klog/v2.(*loggingT).errorS", argument_bytes: 96, program: "logged", cookie: 0 }];

const TXN_END: &str = "txn_end";
const PREVIOUS: &str = "previous";

fn find(binary: &GoBinary, point: &Point) -> Result<u64> {
    let function = binary.function(point.function)?;
    if function.argument_bytes != point.argument_bytes {
        return Err(Error::Unexpected(format!(
            "it takes {} bytes of arguments, not {}",
            function.argument_bytes, point.argument_bytes
        )));
    }
    // A known prologue also shows that the tables point at the start of real code.
    let push = function.frame_push()?;
    if point.program == TXN_END { function.error_check() } else { Ok(push) }
}

/// The sites of one feature, or with `None` those that all tracing needs.
pub fn resolve(binary: &GoBinary, feature: Option<Feature>, checks: &mut Checks) -> Vec<Site> {
    let points = match feature {
        None => POINTS,
        Some(Feature::Changes) => CHANGES_POINTS,
        Some(Feature::Webhooks) => WEBHOOK_POINTS,
        Some(Feature::Refusals) => REFUSAL_POINTS,
    };
    let site = |point: &Point| {
        let subject = format!("probe {}", point.function);
        let file_offset = checks.note(subject, find(binary, point), |offset| format!("at {offset:#x}"))?;
        Some(Site { feature, program: point.program, cookie: point.cookie, file_offset })
    };
    points.iter().filter_map(site).collect()
}

/// Where a delete has just been given the stored version. No function takes that as an argument.
/// `revision_offset` is that of `objState.rev`.
pub fn resolve_deletes(binary: &GoBinary, revision_offset: u64, checks: &mut Checks) -> Vec<Site> {
    let name = |method: &str| format!("k8s.io/apiserver/pkg/storage/etcd3.(*store).{method}");
    let find = || {
        let callees = [binary.function(&name("getState"))?, binary.function(&name("getStateFromObject"))?];
        let delete = binary.function(&name("conditionalDelete"))?;
        delete.frame_push()?;
        delete.result_checks(&callees, revision_offset)
    };
    let subject = format!("probe {}", name("conditionalDelete"));
    let offsets = checks.note(subject, find(), |offsets| format!("at {} places", offsets.len()));
    let site = |file_offset| Site { feature: Some(Feature::Changes), program: PREVIOUS, cookie: 0, file_offset };
    offsets.into_iter().flatten().map(site).collect()
}
