//! The probe points.

use whodid_ebpf::layout::cookie;

use super::{Checks, Feature, Shape};
use crate::gobin::{Error, Function, GoBinary, Result, Type};

/// Every server that is built on k8s.io/apiserver has these, and no other program that shares its libraries.
pub const SERVER_FUNCTIONS: &[&str] = &[HANDLER, "k8s.io/apiserver/pkg/server.NewAPIServerHandler"];
/// Together these tell a cluster's main server from an aggregated one.
pub const MAIN_SERVER_FUNCTIONS: &[&str] = &[
    "k8s.io/kube-aggregator/pkg/apiserver.(*proxyHandler).ServeHTTP",
    "k8s.io/apiextensions-apiserver/pkg/apiserver.(*crdHandler).ServeHTTP",
];
/// A server without this stores nothing in etcd.
pub const ETCD_STORE: &str = "k8s.io/apiserver/pkg/storage/etcd3.(*store).Create";
const HANDLER: &str = "k8s.io/apiserver/pkg/server.(*APIServerHandler).ServeHTTP";

#[derive(Debug)]
pub struct Site {
    /// `None` if no tracing can do without it.
    pub feature: Option<Feature>,
    pub program: &'static str,
    pub cookie: u64,
    pub file_offset: u64,
}

/// A function of the server, and the program that is attached to it.
#[derive(Clone, Copy)]
pub struct Point {
    pub function: &'static str,
    /// The probes take arguments by position, so a function whose arguments have another size is refused.
    pub argument_bytes: u32,
    pub program: &'static str,
    /// The program reads this value to learn which of its functions it runs in.
    pub cookie: u64,
}

/// The program that sees a request arrive.
pub const BEGIN: &str = "begin";
pub const LOG_REQUEST_OBJECT: Point = Point {
    function: "k8s.io/apiserver/pkg/audit.LogRequestObject",
    argument_bytes: 144,
    program: "decoded",
    cookie: 0,
};
pub const HIJACK: Point =
    Point { function: "net/http.(*response).Hijack", argument_bytes: 8, program: "respond", cookie: cookie::HIJACK };

const POINTS: &[Point] = &[
    Point { function: HANDLER, argument_bytes: 32, program: BEGIN, cookie: 0 },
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
];

const ERROR_NEGOTIATED: &str = "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.ErrorNegotiated";
pub const WRITE_OBJECT: Point = Point {
    function: "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.WriteObjectNegotiated",
    argument_bytes: 120,
    program: "refuse",
    cookie: 0,
};

/// With these, and those of HTTP/2, every request passes a probe at its authorization and at its response.
const READ_PATH_POINTS: &[Point] = &[
    Point {
        function: "k8s.io/apiserver/pkg/endpoints/filters.GetAuthorizerAttributes",
        argument_bytes: 16,
        program: "authorize",
        cookie: 0,
    },
    LOG_REQUEST_OBJECT,
    Point {
        function: "net/http.(*response).WriteHeader",
        argument_bytes: 16,
        program: "respond",
        cookie: cookie::HTTP1,
    },
    HIJACK,
];

/// An aggregated server that passes no request on has no such function.
const FORWARDING_POINT: Point = Point {
    function: "k8s.io/apimachinery/pkg/util/proxy.(*UpgradeAwareHandler).ServeHTTP",
    argument_bytes: 32,
    program: "forward",
    cookie: 0,
};

const ETCD_POINTS: &[Point] = &[
    Point {
        function: "go.etcd.io/etcd/client/v3.(*retryKVClient).Txn",
        argument_bytes: 56,
        program: "txn_start",
        cookie: 0,
    },
    Point { function: "go.etcd.io/etcd/client/v3.(*txn).Commit", argument_bytes: 8, program: TXN_END, cookie: 0 },
];

/// An implementation of HTTP/2, whose `writeHeader` is probed.
pub struct Http2Server {
    pub package: &'static str,
    /// The type of a response's state.
    pub writer: &'static str,
    write_header: &'static str,
    pub cookie: u64,
}

/// Go 1.27 moved the standard library's own into another package, so no executable has both of the last two.
const HTTP2_SERVERS: &[Http2Server] = &[
    Http2Server {
        package: "golang.org/x/net/http2",
        writer: "responseWriterState",
        write_header: "golang.org/x/net/http2.(*responseWriterState).writeHeader",
        cookie: cookie::HTTP2,
    },
    Http2Server {
        package: "net/http",
        writer: "http2responseWriterState",
        write_header: "net/http.(*http2responseWriterState).writeHeader",
        cookie: cookie::HTTP2_BUNDLED,
    },
    Http2Server {
        package: "net/http/internal/http2",
        writer: "responseWriterState",
        write_header: "net/http/internal/http2.(*responseWriterState).writeHeader",
        cookie: cookie::HTTP2_BUNDLED,
    },
];

/// Those that the executable has. One whose state is there counts even if its function is not, so that it is refused.
pub fn http2_servers(binary: &GoBinary) -> Vec<&'static Http2Server> {
    let is_there = |server: &&Http2Server| {
        binary.has_function(server.write_header) || Type::named(binary, server.package, server.writer).is_ok()
    };
    HTTP2_SERVERS.iter().filter(is_there).collect()
}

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

impl Point {
    fn function<'a>(&self, binary: &GoBinary<'a>) -> Result<Function<'a>> {
        let function = binary.function(self.function)?;
        if function.argument_bytes != self.argument_bytes {
            return Err(Error::Unexpected(format!(
                "it takes {} bytes of arguments, not {}",
                function.argument_bytes, self.argument_bytes
            )));
        }
        Ok(function)
    }

    fn site(&self, binary: &GoBinary, feature: Option<Feature>) -> Result<Site> {
        let function = self.function(binary)?;
        // A known prologue also shows that the tables point at the start of real code.
        let entry = function.entry()?;
        let (file_offset, cookie) = match self.program {
            TXN_END => (function.error_check()?, self.cookie),
            _ => (entry, self.cookie | cookie::ENTRY),
        };
        Ok(Site { feature, program: self.program, cookie, file_offset })
    }

    /// The sites where `callers` call this function, of which there must be one at least. Other callers pass no probe.
    pub fn resolve_calls(
        &self,
        binary: &GoBinary,
        from: &str,
        callers: Result<Vec<Function>>,
        checks: &mut Checks,
    ) -> Vec<Site> {
        let find = || {
            let callee = self.function(binary)?;
            let mut offsets = vec![];
            for caller in callers? {
                let calls = caller.calls_of(&callee);
                if !calls.is_empty() {
                    caller.entry()?;
                }
                offsets.extend(calls);
            }
            if offsets.is_empty() { Err(Error::Missing("such call".into())) } else { Ok(offsets) }
        };
        let subject = format!("probe the call of {} in {from}", self.function);
        let offsets = checks.note(subject, find(), |offsets| format!("at {} places", offsets.len()));
        let site = |file_offset| Site { feature: None, program: self.program, cookie: self.cookie, file_offset };
        offsets.into_iter().flatten().map(site).collect()
    }

    /// As [`Self::resolve_calls`], for the one function of this name.
    pub fn resolve_calls_in(&self, binary: &GoBinary, caller: &str, checks: &mut Checks) -> Vec<Site> {
        self.resolve_calls(binary, caller, binary.function(caller).map(|caller| vec![caller]), checks)
    }
}

pub fn resolve(binary: &GoBinary, points: &[Point], feature: Option<Feature>, checks: &mut Checks) -> Vec<Site> {
    let site = |point: &Point| {
        let subject = format!("probe {}", point.function);
        checks.note(subject, point.site(binary, feature), |site| format!("at {:#x}", site.file_offset))
    };
    points.iter().filter_map(site).collect()
}

/// The sites that all tracing of this server needs.
pub fn resolve_needed(binary: &GoBinary, shape: Shape, checks: &mut Checks) -> Vec<Site> {
    let mut points = POINTS.to_vec();
    if !shape.is_aggregated || binary.has_function(FORWARDING_POINT.function) {
        points.push(FORWARDING_POINT);
    }
    if shape.uses_etcd {
        points.extend(ETCD_POINTS);
    }
    let mut sites = resolve(binary, &points, None, checks);
    sites.extend(WRITE_OBJECT.resolve_calls_in(binary, ERROR_NEGOTIATED, checks));
    sites
}

pub fn resolve_read_path(binary: &GoBinary, checks: &mut Checks) -> Vec<Site> {
    let mut points = READ_PATH_POINTS.to_vec();
    let servers = http2_servers(binary);
    let count =
        if servers.is_empty() { Err(Error::Missing("known server of HTTP/2".into())) } else { Ok(servers.len()) };
    checks.note("HTTP/2 servers".into(), count, usize::to_string);
    points.extend(servers.into_iter().map(|server| Point {
        function: server.write_header,
        argument_bytes: 16,
        program: "respond",
        cookie: server.cookie,
    }));
    resolve(binary, &points, None, checks)
}

pub fn resolve_feature(binary: &GoBinary, feature: Feature, checks: &mut Checks) -> Vec<Site> {
    let points = match feature {
        Feature::Changes => CHANGES_POINTS,
        Feature::Webhooks => WEBHOOK_POINTS,
        Feature::Refusals => REFUSAL_POINTS,
    };
    resolve(binary, points, Some(feature), checks)
}

/// Whether the executable can call mutating webhooks at all.
pub fn has_webhooks(binary: &GoBinary) -> bool {
    binary.has_function("k8s.io/apiserver/pkg/admission/plugin/webhook/mutating.(*mutatingDispatcher).Dispatch")
}

/// Where a delete has just been given the stored version. No function takes that as an argument.
/// `revision_offset` is that of `objState.rev`.
pub fn resolve_deletes(binary: &GoBinary, revision_offset: u64, checks: &mut Checks) -> Vec<Site> {
    let name = |method: &str| format!("k8s.io/apiserver/pkg/storage/etcd3.(*store).{method}");
    let find = || {
        let callees = [binary.function(&name("getState"))?, binary.function(&name("getStateFromObject"))?];
        let delete = binary.function(&name("conditionalDelete"))?;
        delete.entry()?;
        delete.result_checks(&callees, revision_offset)
    };
    let subject = format!("probe {}", name("conditionalDelete"));
    let offsets = checks.note(subject, find(), |offsets| format!("at {} places", offsets.len()));
    let site = |file_offset| Site { feature: Some(Feature::Changes), program: PREVIOUS, cookie: 0, file_offset };
    offsets.into_iter().flatten().map(site).collect()
}
