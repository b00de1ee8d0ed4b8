//! The probe points that take the place of those on the read path: each way in which a write, an upgrade, a
//! forwarded request or a refusal gets its answer. No successful read passes one.

use whodid_ebpf::layout::{Answers, WriterType, cookie};

use super::{
    Checks, Shape, layout,
    sites::{self, Point, Site},
    writers,
};
use crate::gobin::{GoBinary, Type};

/// What the probes need to stay off the read path.
pub struct WritePath {
    pub sites: Vec<Site>,
    pub answers: Answers,
    /// For the `WRITER_TYPES` map.
    pub writer_types: Vec<(u64, WriterType)>,
}

const ANSWER: &str = "answer";
/// This program only notes the caller. The cookie is the request's position among the arguments.
const FAIL: &str = "fail";

/// The functions that make the handlers of writes. Those of custom resources are copies under other names.
const CREATE_HANDLER: &str = "createHandler";
const WRITE_HANDLERS: [&str; 5] =
    [CREATE_HANDLER, "UpdateResource", "PatchResource", "DeleteResource", "DeleteCollection"];
const CONNECT_HANDLER: &str = "ConnectResource";

/// Its arguments have the options of a media type too, whose size differs between releases.
const TRANSFORM_RESPONSE: Point = Point {
    function: "k8s.io/apiserver/pkg/endpoints/handlers.transformResponseObject",
    argument_bytes: 72,
    program: "succeed",
    cookie: 0,
};
const RECORD_LONG_RUNNING: Point = Point {
    function: "k8s.io/apiserver/pkg/endpoints/metrics.RecordLongRunning",
    argument_bytes: 40,
    program: FAIL,
    cookie: 0,
};

/// Where an answer cannot be given in the form that the caller asked for, it is written through these two.
const RAW_JSON: Point = Point {
    function: "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.WriteRawJSON",
    argument_bytes: 40,
    program: ANSWER,
    cookie: cookie::RAW_JSON,
};
const FAILED_ENCODING: Point = Point {
    function: "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.(*deferredResponseWriter).Write",
    argument_bytes: 32,
    program: ANSWER,
    cookie: cookie::FAILED_ENCODING,
};
const SERIALIZE_OBJECT: &str = "k8s.io/apiserver/pkg/endpoints/handlers/responsewriters.SerializeObject";

const POINTS: &[Point] = &[
    Point { program: ANSWER, ..sites::HIJACK },
    Point { function: "net/http.Error", argument_bytes: 40, program: ANSWER, cookie: cookie::PLAIN_ERROR },
    Point {
        function: "k8s.io/apiserver/pkg/server/filters.(*baseTimeoutWriter).timeout",
        argument_bytes: 16,
        program: ANSWER,
        cookie: cookie::TIMEOUT,
    },
    Point {
        function: "k8s.io/apiserver/pkg/server/filters.waitGroupWriteRetryAfterToResponse",
        argument_bytes: 16,
        program: ANSWER,
        cookie: cookie::SHUTDOWN,
    },
    // A webhook can hold a write for long before its transaction, and coverage must end before that write.
    Point {
        function: "k8s.io/apiserver/pkg/admission/plugin/webhook/mutating.(*mutatingDispatcher).callAttrMutatingHook",
        argument_bytes: 88,
        program: "hook_called",
        cookie: 0,
    },
    Point {
        function: "k8s.io/apiserver/pkg/admission/plugin/webhook/validating.(*validatingDispatcher).callHook",
        argument_bytes: 48,
        program: "hook_called",
        cookie: 0,
    },
];

/// A server that has no aggregator may lack each of these.
const MAIN_SERVER_POINTS: &[Point] = &[
    Point {
        function: "net/http/httputil.(*ReverseProxy).copyResponse",
        argument_bytes: 48,
        program: ANSWER,
        cookie: cookie::RELAYED,
    },
    Point {
        function: "k8s.io/apimachinery/pkg/util/proxy.proxyRedirectsforRootPath",
        argument_bytes: 40,
        program: ANSWER,
        cookie: cookie::REDIRECT,
    },
    Point { function: "k8s.io/kube-aggregator/pkg/apiserver.proxyError", argument_bytes: 48, program: FAIL, cookie: 2 },
    Point {
        function: "k8s.io/apiserver/pkg/util/notfoundhandler.(*Handler).ServeHTTP",
        argument_bytes: 32,
        program: FAIL,
        cookie: 3,
    },
];

/// The result may be used only if all that this adds to `checks` passed.
pub fn resolve(binary: &GoBinary, bias: u64, shape: Shape, checks: &mut Checks) -> WritePath {
    let mut points = POINTS.to_vec();
    points
        .extend(MAIN_SERVER_POINTS.iter().filter(|point| !shape.is_aggregated || binary.has_function(point.function)));
    let mut sites = sites::resolve(binary, &points, None, checks);
    let options = Type::named(binary, "k8s.io/apiserver/pkg/endpoints/handlers/negotiation", "MediaTypeOptions");
    let options_bytes = options.ok().and_then(Type::size).and_then(|size| u16::try_from(size).ok()).unwrap_or(0);
    let argument_bytes = TRANSFORM_RESPONSE.argument_bytes + u32::from(options_bytes);
    let in_handlers = WRITE_HANDLERS.map(|handler| (Point { argument_bytes, ..TRANSFORM_RESPONSE }, handler));
    let others = [(sites::LOG_REQUEST_OBJECT, CREATE_HANDLER), (RECORD_LONG_RUNNING, CONNECT_HANDLER)];
    for (point, handler) in in_handlers.into_iter().chain(others) {
        sites.extend(point.resolve_calls(binary, handler, binary.functions_with(handler), checks));
    }
    sites.extend(RAW_JSON.resolve_calls_in(binary, sites::WRITE_OBJECT.function, checks));
    sites.extend(FAILED_ENCODING.resolve_calls_in(binary, SERIALIZE_OBJECT, checks));
    let count = |types: &Vec<_>| format!("{} types", types.len());
    let writer_types = checks.note("response writers".into(), writers::read(binary, bias), count);
    WritePath {
        sites,
        answers: layout::resolve_answers(binary, checks),
        writer_types: writer_types.unwrap_or_default(),
    }
}
