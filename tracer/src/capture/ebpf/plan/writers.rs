//! Reads how each type of `http.ResponseWriter` leads to the HTTP server's own state of the response.

use std::collections::BTreeMap;

use whodid_ebpf::{
    MAX_WRITER_TYPES,
    layout::{WriterType, cookie, hop},
};

use super::sites;
use crate::gobin::{Error, Field, GoBinary, Kind, Result, Type};

const DECORATORS: &str = "k8s.io/apiserver/pkg/endpoints/responsewriter";
/// How deep in embedded structs a field is looked for.
const MAX_DEPTH: usize = 4;

/// The offsets of the fields of a struct, and of the structs within it, whose type is `wanted`.
fn offsets_of(within: Type, wanted: &dyn Fn(Type) -> bool, depth: usize) -> Vec<u32> {
    let in_field = |field: Field| {
        let offsets = match () {
            () if wanted(field.ty) => vec![0],
            () if depth < MAX_DEPTH => offsets_of(field.ty, wanted, depth + 1),
            () => vec![],
        };
        let start = u32::try_from(field.offset).ok();
        offsets.into_iter().filter_map(move |offset| start?.checked_add(offset))
    };
    within.fields().flat_map(in_field).collect()
}

/// What the data word of an interface points to when it holds this type.
fn pointee(ty: Type) -> Option<Type> {
    let mut fields = ty.fields();
    match (fields.next(), fields.next()) {
        // A struct of one pointer is held as that pointer.
        (Some(only), None) if only.ty.is(Kind::Pointer) => only.ty.target(),
        _ => ty.target().or(Some(ty)),
    }
}

pub fn read(binary: &GoBinary, bias: u64) -> Result<Vec<(u64, WriterType)>> {
    let interfaces = [
        Type::named(binary, "net/http", "ResponseWriter")?,
        Type::named(binary, DECORATORS, "UserProvidedDecorator")?,
        Type::named(binary, DECORATORS, "CloseNotifierFlusher")?,
    ];
    let context = Type::named(binary, "context", "Context")?;
    let http1 = Type::named(binary, "net/http", "response")?;
    let http2 = (sites::http2_servers(binary).into_iter())
        .map(|server| Ok((server.cookie, Type::named(binary, server.package, server.writer)?)))
        .collect::<Result<Vec<_>>>()?;

    let describe = |ty: Type| {
        let leads =
            |hop, server: u64, offset| WriterType { hop, server: server as u32, offset, shortcut: offset, context: 0 };
        if ty.address == http1.address {
            return Some(leads(hop::IS_STATE, cookie::HTTP1, 0));
        }
        for (server, state) in &http2 {
            let is_state = |field: Type| field.target().is_some_and(|target| target.address == state.address);
            if let Some(offset) = offsets_of(ty, &is_state, 0).first() {
                return Some(leads(hop::POINTS_TO_STATE, *server, *offset));
            }
        }
        // The server's decorators hold a filter's wrapper, and then the writer that this wraps.
        let inner = offsets_of(ty, &|field| interfaces.iter().any(|known| known.address == field.address), 0);
        let context = offsets_of(ty, &|field| field.address == context.address, 0).first().copied().unwrap_or(0);
        Some(WriterType { shortcut: *inner.last()?, context, ..leads(hop::WRAPS, 0, *inner.first()?) })
    };
    let types: BTreeMap<u64, WriterType> = (interfaces.iter().flat_map(|interface| interface.implementations()))
        .filter_map(|(_, ty)| Some((ty.address.wrapping_add(bias), describe(pointee(ty)?)?)))
        .collect();
    let reaches = |wanted| types.values().any(|ty| ty.hop == wanted);
    if !reaches(hop::IS_STATE) || !reaches(hop::POINTS_TO_STATE) || types.len() > MAX_WRITER_TYPES as usize {
        return Err(Error::Unexpected("they are not laid out as the probes expect".into()));
    }
    Ok(types.into_iter().collect())
}
