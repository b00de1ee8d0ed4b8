//! Fills in the probes' [`Layout`] from the executable's type descriptors.

use std::fmt;

use bytemuck::Zeroable;
use whodid_ebpf::{MAX_OBJECT_TYPES, layout::*};

use super::{Checks, Shape, sites};
use crate::gobin::{Error, Field, GoBinary, Kind, Type};

/// The full name of a Go type.
#[derive(Clone, Copy)]
struct TypeName {
    package: &'static str,
    name: &'static str,
}

impl TypeName {
    const fn new(package: &'static str, name: &'static str) -> Self {
        Self { package, name }
    }
}

impl fmt::Display for TypeName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.package, self.name)
    }
}

const ENDPOINTS: &str = "k8s.io/apiserver/pkg/endpoints/request";
const ETCD: &str = "go.etcd.io/etcd/api/v3/etcdserverpb";
const CONTEXT: TypeName = TypeName::new("context", "Context");
const USER: TypeName = TypeName::new("k8s.io/apiserver/pkg/authentication/user", "DefaultInfo");
const OBJECT: TypeName = TypeName::new("k8s.io/apimachinery/pkg/runtime", "Object");
const OBJECT_META: TypeName = TypeName::new("k8s.io/apimachinery/pkg/apis/meta/v1", "ObjectMeta");

/// What cannot be resolved is noted in `checks`, and left as zero.
struct Resolver<'b> {
    binary: &'b GoBinary<'b>,
    bias: u64,
    checks: &'b mut Checks,
}

pub fn resolve(binary: &GoBinary, bias: u64, shape: Shape, checks: &mut Checks) -> (Layout, Vec<(u64, u64)>) {
    let mut r = Resolver { binary, bias, checks };
    let request = r.request(TypeName::new("net/http", "Request"), "ctx");
    let info = TypeName::new(ENDPOINTS, "RequestInfo");
    let user_name = r.field(USER, "Name", Kind::String);
    let layout = Layout {
        report_reads: 0,
        on_read_path: 1,
        omits_routine: 0,
        copy_objects: 0,
        string_type: r.address(user_name.map(|name| name.ty)),
        context: r.context(),
        request,
        certificate: Certificate {
            chain: r.offset(TypeName::new("crypto/tls", "ConnectionState"), "PeerCertificates", Kind::Slice),
            raw: r.offset(TypeName::new("crypto/x509", "Certificate"), "Raw", Kind::Slice),
        },
        info: RequestInfo {
            pointer_type: r.pointer_type(info),
            path: r.offset(info, "Path", Kind::String),
            verb: r.offset(info, "Verb", Kind::String),
            group: r.offset(info, "APIGroup", Kind::String),
            version: r.offset(info, "APIVersion", Kind::String),
            namespace: r.offset(info, "Namespace", Kind::String),
            resource: r.offset(info, "Resource", Kind::String),
            subresource: r.offset(info, "Subresource", Kind::String),
            name: r.offset(info, "Name", Kind::String),
        },
        user: User {
            pointer_type: r.pointer_type(USER),
            name: user_name.map_or(0, |name| name.offset),
            uid: r.offset(USER, "UID", Kind::String),
            groups: r.offset(USER, "Groups", Kind::Slice),
            extra: r.offset(USER, "Extra", Kind::Map),
        },
        writers: r.writers(request),
        maps: r.maps(),
        txn: if shape.uses_etcd { r.txn() } else { Zeroable::zeroed() },
        object: r.object(),
        stored: Zeroable::zeroed(),
        errors: Zeroable::zeroed(),
        answers: Zeroable::zeroed(),
    };
    (layout, r.object_types())
}

pub fn resolve_stored(binary: &GoBinary, checks: &mut Checks) -> Stored {
    let mut r = Resolver { binary, bias: 0, checks };
    let state = TypeName::new("k8s.io/apiserver/pkg/storage/etcd3", "objState");
    let put = r.offset(TypeName::new(ETCD, "RequestOp_RequestPut"), "RequestPut", Kind::Pointer);
    r.require("RequestOp_RequestPut", put == 0);
    Stored {
        state_revision: r.offset(state, "rev", Kind::Int64),
        state_data: r.offset(state, "data", Kind::Slice),
        put_value: r.offset(TypeName::new(ETCD, "PutRequest"), "Value", Kind::Slice),
    }
}

pub fn resolve_answers(binary: &GoBinary, checks: &mut Checks) -> Answers {
    let mut r = Resolver { binary, bias: 0, checks };
    let timeout = TypeName::new("k8s.io/apiserver/pkg/server/filters", "baseTimeoutWriter");
    let deferred = TypeName::new("k8s.io/apiserver/pkg/endpoints/handlers/responsewriters", "deferredResponseWriter");
    let time = TypeName::new("time", "Time");
    let words = [r.offset(time, "wall", Kind::Uint64), r.offset(time, "ext", Kind::Int64)];
    r.require("time.Time", words == [0, 8]);
    Answers {
        timeout_writer: r.offset(timeout, "w", Kind::Interface),
        deferred_writer: r.offset(deferred, "hw", Kind::Interface),
        deferred_status: r.offset(deferred, "statusCode", Kind::Int),
    }
}

pub fn resolve_errors(binary: &GoBinary, bias: u64, checks: &mut Checks) -> Errors {
    let mut r = Resolver { binary, bias, checks };
    let status_error = TypeName::new("k8s.io/apimachinery/pkg/api/errors", "StatusError");
    let status = TypeName::new(OBJECT_META.package, "Status");
    let plain = TypeName::new("errors", "errorString");
    let wrapping = TypeName::new("fmt", "wrapError");
    let firsts = [
        r.offset(status_error, "ErrStatus", Kind::Struct),
        r.offset(plain, "s", Kind::String),
        r.offset(wrapping, "msg", Kind::String),
    ];
    r.require("errors", firsts == [0; 3]);
    // The interface `error` is in no package, so it is found as the type of a field.
    let error = r.field(wrapping, "err", Kind::Interface).map(|field| field.ty);
    let pointer = r.pointer(status_error).map(|pointer| pointer.address);
    let itab = error.and_then(|error| error.implementations().find(|(_, ty)| Some(ty.address) == pointer));
    r.require("StatusError as an error", itab.is_some());
    Errors {
        status_itab: itab.map_or(0, |(itab, _)| itab.wrapping_add(bias)),
        status_code: r.offset(status, "Code", Kind::Int32),
        status_reason: r.offset(status, "Reason", Kind::String),
        status_message: r.offset(status, "Message", Kind::String),
        aggregate_type: r.value_type(TypeName::new("k8s.io/apimachinery/pkg/util/errors", "aggregate")),
        plain_type: r.pointer_type(plain),
        wrapping_type: r.pointer_type(wrapping),
    }
}

impl<'b> Resolver<'b> {
    fn named(&self, TypeName { package, name }: TypeName) -> Result<Type<'b>, Error> {
        Type::named(self.binary, package, name)
    }

    fn address(&self, ty: Option<Type>) -> u64 {
        ty.map_or(0, |ty| ty.address.wrapping_add(self.bias))
    }

    fn require(&mut self, subject: &str, holds: bool) {
        let found =
            holds.then_some(()).ok_or_else(|| Error::Unexpected("it is not laid out as the probes expect".into()));
        self.checks.note(subject.into(), found, |()| "as expected".into());
    }

    fn field(&mut self, owner: TypeName, name: &str, kind: Kind) -> Option<Field<'b>> {
        let found = self.named(owner).and_then(|ty| {
            ty.field(name)
                .filter(|field| field.ty.is(kind))
                .ok_or_else(|| Error::Missing(format!("field {name} of kind {kind:?}")))
        });
        self.checks.note(format!("field {owner}.{name}"), found, |field| format!("at +{}", field.offset))
    }

    fn offset(&mut self, owner: TypeName, name: &str, kind: Kind) -> u64 {
        self.field(owner, name, kind).map_or(0, |field| field.offset)
    }

    fn pointer(&mut self, TypeName { package, name }: TypeName) -> Option<Type<'b>> {
        self.checks
            .note(format!("type {package}.{name}"), Type::pointer_to(self.binary, package, name), |_| "found".into())
    }

    fn pointer_type(&mut self, name: TypeName) -> u64 {
        let pointer = self.pointer(name);
        self.address(pointer)
    }

    fn value_type(&mut self, name: TypeName) -> u64 {
        let pointer = self.pointer(name);
        self.address(pointer.and_then(Type::target))
    }

    /// The itab of `*concrete` as an `interface`.
    fn itab(&mut self, interface: TypeName, concrete: TypeName) -> u64 {
        let found = self.named(interface).and_then(|interface| {
            let pointer = Type::pointer_to(self.binary, concrete.package, concrete.name)?;
            let itab = interface.implementations().find(|(_, ty)| ty.address == pointer.address);
            itab.ok_or_else(|| Error::Missing("such itab".into()))
        });
        let itab = self.checks.note(format!("itab {concrete} as {}", interface.name), found, |_| "found".into());
        itab.map_or(0, |(itab, _)| itab.wrapping_add(self.bias))
    }

    fn request(&mut self, request: TypeName, context_field: &str) -> Request {
        Request {
            method: self.offset(request, "Method", Kind::String),
            uri: self.offset(request, "RequestURI", Kind::String),
            header: self.offset(request, "Header", Kind::Map),
            remote_addr: self.offset(request, "RemoteAddr", Kind::String),
            ctx: self.offset(request, context_field, Kind::Interface),
            tls: self.offset(request, "TLS", Kind::Pointer),
        }
    }

    /// From Go 1.27 the HTTP/2 server holds a `ServerRequest` of its own, where the others point to a `standard` one.
    fn writer(&mut self, writer: TypeName, standard: Request) -> Writer {
        let request = self.named(writer).ok().and_then(|ty| ty.field("req"));
        let holds_request =
            request.is_some_and(|field| field.ty.name() == Some("ServerRequest") && field.ty.is(Kind::Struct));
        Writer {
            request: self.offset(writer, "req", if holds_request { Kind::Struct } else { Kind::Pointer }),
            holds_request: holds_request.into(),
            request_fields: match holds_request {
                true => self.request(TypeName::new(writer.package, "ServerRequest"), "Context"),
                false => standard,
            },
            wrote_header: self.offset(writer, "wroteHeader", Kind::Bool),
            status: self.offset(writer, "status", Kind::Int),
            header: self.offset(writer, "handlerHeader", Kind::Map),
        }
    }

    fn writers(&mut self, standard: Request) -> [Writer; 3] {
        let mut writers = [Writer::zeroed(); 3];
        writers[cookie::HTTP1 as usize] = self.writer(TypeName::new("net/http", "response"), standard);
        for server in sites::http2_servers(self.binary) {
            writers[server.cookie as usize] = self.writer(TypeName::new(server.package, server.writer), standard);
        }
        writers
    }

    fn context(&mut self) -> Context {
        let value = TypeName::new("context", "valueCtx");
        let offsets = ["Context", "key", "val"].map(|name| self.offset(value, name, Kind::Interface));
        self.require("context.valueCtx", offsets == [0, 16, 32]);

        let mut links = vec![];
        if let Ok(interface) = self.named(CONTEXT) {
            let starts_with_parent = |ty: Type<'b>| {
                let first_fields = std::iter::successors(ty.target().or(Some(ty)), |ty| Some(ty.fields().next()?.ty));
                first_fields.take(4).any(|ty| ty.address == interface.address)
            };
            links.extend(
                interface
                    .implementations()
                    .filter(|(_, ty)| starts_with_parent(*ty))
                    .map(|(itab, _)| itab.wrapping_add(self.bias)),
            );
        }
        let value_itab = self.itab(CONTEXT, value);
        let cancel_itab = self.itab(CONTEXT, TypeName::new("context", "cancelCtx"));
        let timer_itab = self.itab(CONTEXT, TypeName::new("context", "timerCtx"));
        self.require(
            "context chains",
            links.len() <= MAX_CONTEXT_LINKS && links.contains(&cancel_itab) && links.contains(&timer_itab),
        );
        Context {
            value_itab,
            cancel_itab,
            link_itabs: std::array::from_fn(|index| links.get(index).copied().unwrap_or(0)),
            received_key_type: self.value_type(TypeName::new(ENDPOINTS, "requestReceivedTimestampKeyType")),
            user_key_type: self.value_type(TypeName::new(ENDPOINTS, "key")),
        }
    }

    fn maps(&mut self) -> Maps {
        let group = self.named(USER).ok().and_then(|user| user.field("Extra")?.ty.map_group());
        let swiss = group.is_some_and(|group| group.field("ctrl").is_some() || group.field("Ctrl").is_some());
        // Eight control bytes and eight pairs of a string and a slice; a bucket adds a pointer.
        let (size, parts) = if swiss { (328, 2) } else { (336, 4) };
        self.require(
            "map groups",
            group.is_some_and(|group| group.size() == Some(size) && group.fields().count() == parts),
        );
        if swiss {
            let map = TypeName::new("internal/runtime/maps", "Map");
            return Maps {
                swiss: 1,
                count: self.offset(map, "used", Kind::Uint64),
                data: self.offset(map, "dirPtr", Kind::UnsafePointer),
                size: self.offset(map, "dirLen", Kind::Int),
                old_buckets: 0,
                table_groups: self.offset(TypeName::new(map.package, "table"), "groups", Kind::Struct),
            };
        }
        let map = TypeName::new("runtime", "hmap");
        let (flags, size) = (self.offset(map, "flags", Kind::Uint8), self.offset(map, "B", Kind::Uint8));
        self.require("runtime.hmap", flags.checked_add(1) == Some(size));
        Maps {
            swiss: 0,
            count: self.offset(map, "count", Kind::Int),
            data: self.offset(map, "buckets", Kind::UnsafePointer),
            size,
            old_buckets: self.offset(map, "oldbuckets", Kind::UnsafePointer),
            table_groups: 0,
        }
    }

    fn txn(&mut self) -> Txn {
        let request = TypeName::new(ETCD, "TxnRequest");
        let response = TypeName::new(ETCD, "TxnResponse");
        let compare = TypeName::new(ETCD, "Compare");
        let op = TypeName::new(ETCD, "isRequestOp_Request");
        Txn {
            compare: self.offset(request, "Compare", Kind::Slice),
            success: self.offset(request, "Success", Kind::Slice),
            compare_key: self.offset(compare, "Key", Kind::Slice),
            compare_target: self.offset(compare, "TargetUnion", Kind::Interface),
            mod_revision_itab: self
                .itab(TypeName::new(ETCD, "isCompare_TargetUnion"), TypeName::new(ETCD, "Compare_ModRevision")),
            op_request: self.offset(TypeName::new(ETCD, "RequestOp"), "Request", Kind::Interface),
            put_itab: self.itab(op, TypeName::new(ETCD, "RequestOp_RequestPut")),
            delete_itab: self.itab(op, TypeName::new(ETCD, "RequestOp_RequestDeleteRange")),
            response_header: self.offset(response, "Header", Kind::Pointer),
            response_succeeded: self.offset(response, "Succeeded", Kind::Bool),
            header_revision: self.offset(TypeName::new(ETCD, "ResponseHeader"), "Revision", Kind::Int64),
        }
    }

    fn object(&mut self) -> Object {
        let unstructured = TypeName::new("k8s.io/apimachinery/pkg/apis/meta/v1/unstructured", "Unstructured");
        let content = self.field(unstructured, "Object", Kind::Map);
        Object {
            name: self.offset(OBJECT_META, "Name", Kind::String),
            generate_name: self.offset(OBJECT_META, "GenerateName", Kind::String),
            unstructured_itab: self.itab(OBJECT, unstructured),
            unstructured_content: content.map_or(0, |content| content.offset),
            any_map_type: self.address(content.map(|content| content.ty)),
        }
    }

    fn object_types(&mut self) -> Vec<(u64, u64)> {
        let (Ok(object), Ok(meta)) = (self.named(OBJECT), self.named(OBJECT_META)) else { return vec![] };
        let types: Vec<_> = (object.implementations())
            .filter_map(|(itab, ty)| {
                Some((
                    itab.wrapping_add(self.bias),
                    ty.target()?.fields().find(|field| field.ty.address == meta.address)?.offset,
                ))
            })
            .collect();
        self.require("API object types", (1..=MAX_OBJECT_TYPES as usize).contains(&types.len()));
        types
    }
}
