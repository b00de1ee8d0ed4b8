//! Reporting who is asking, and for what.

use aya_ebpf::{macros::map, maps::HashMap};
use whodid_ebpf::{
    MAX_OBJECT_TYPES,
    event::{Kind, Tag, flag},
};

use crate::{
    context,
    go::{self, Iface, Word, word},
    gomap::{self, purpose},
    layout, omitted,
    scratch::{self, put, put_strings},
    state::{self, IfUnseen},
};

/// From the `runtime.Object` itab of each type that has an `ObjectMeta`, to that field's offset.
#[map]
static OBJECT_TYPES: HashMap<u64, u64> = HashMap::with_max_entries(MAX_OBJECT_TYPES, 0);

/// Whether the request only reads. exec, attach, portforward and proxy act, even by GET.
#[inline(always)]
fn is_read(info: u64) -> Option<bool> {
    const GET: Word = word("get");
    const LIST: Word = word("list");
    const WATCH: Word = word("watch");
    const EXEC: Word = word("exec");
    const ATTACH: Word = word("attach");
    const PORTFORWARD: Word = word("portforward");
    const PROXY: Word = word("proxy");
    let field = |offset| go::read_word(go::span(info.wrapping_add(offset))?);
    Some(
        matches!(field(layout!(info.verb))?, GET | LIST | WATCH)
            && !matches!(field(layout!(info.subresource))?, EXEC | ATTACH | PORTFORWARD | PROXY),
    )
}

#[inline(always)]
fn put_name(slot: u32, user: u64, name: Tag, uid: Tag) {
    if user == 0 {
        return scratch::cut(slot, name.bit());
    }
    put(slot, name, user.wrapping_add(layout!(user.name)));
    put(slot, uid, user.wrapping_add(layout!(user.uid)));
}

#[inline(always)]
fn put_lists(slot: u32, user: u64, group: Tag, extra: Tag, purpose: u32) {
    if user == 0 {
        return;
    }
    match go::span(user.wrapping_add(layout!(user.groups))) {
        Some(groups) => _ = put_strings(slot, group as u32, groups.data, groups.len),
        None => scratch::cut(slot, group.bit()),
    }
    gomap::scan(slot, user.wrapping_add(layout!(user.extra)), purpose, extra.bit());
}

/// Adds the fields of the slot's chain. Short ones go first, so that no list can crowd them out.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn put_caller(slot: u32) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return 0 };
    let chain = &scratch.chain;
    if chain.info != 0 {
        let field = |tag, offset| put(slot, tag, chain.info.wrapping_add(offset));
        field(Tag::Verb, layout!(info.verb));
        field(Tag::Group, layout!(info.group));
        field(Tag::Version, layout!(info.version));
        field(Tag::Namespace, layout!(info.namespace));
        field(Tag::Resource, layout!(info.resource));
        field(Tag::Subresource, layout!(info.subresource));
        field(Tag::Name, layout!(info.name));
        field(Tag::Path, layout!(info.path));
    }
    if chain.identities > 1 {
        put_name(slot, chain.effective, Tag::AsName, Tag::AsUid);
    }
    if chain.identities > 0 {
        put_name(slot, chain.authenticated, Tag::UserName, Tag::UserUid);
        put_lists(slot, chain.authenticated, Tag::UserGroup, Tag::UserExtraKey, purpose::USER_EXTRA);
    }
    if chain.identities > 1 {
        put_lists(slot, chain.effective, Tag::AsGroup, Tag::AsExtraKey, purpose::AS_EXTRA);
    }
    1
}

/// Reports the caller in the chain that the slot has just walked.
#[inline(always)]
pub fn announce(slot: u32, request: &mut state::Request) -> Option<()> {
    let chain = &scratch::of(slot)?.chain;
    request.set(flag::WANTED);
    request.announced = 0;
    scratch::open(slot, Kind::Caller, chain.root, Some(request))?.depth = chain.depth() as u16;
    put_caller(slot);
    scratch::send(slot)?;
    request.announced = state::now();
    Some(())
}

/// Reports the caller of a request that is recorded only because it is refused. A refusal is
/// written from inside the handler chain, so its context is still alive.
#[inline(always)]
pub fn announce_refused(slot: u32, root: u64, request: &mut state::Request) -> Option<()> {
    if request.announced == 0 && request.depth != 0 && context::walk(slot, request.context)?.root == root {
        announce(slot, request).unwrap_or_else(state::lose);
    }
    Some(())
}

/// Takes the caller from the chain that the slot has just walked, if that knows more than those seen before.
/// It is reported unless the request only reads.
#[inline(always)]
pub fn learn(slot: u32, request: &mut state::Request, context: Iface) -> Option<()> {
    let chain = &scratch::of(slot)?.chain;
    if chain.depth() > request.depth {
        (request.depth, request.context) = (chain.depth(), context);
        if layout!(report_reads) != 0 || is_read(chain.info) != Some(true) {
            announce(slot, request)?;
        }
    }
    Some(())
}

/// Notes a context of a request, and sets `flags` on that.
#[inline(always)]
fn observe_with(context: Iface, if_unseen: IfUnseen, uri: u64, flags: u16) {
    scratch::with(
        #[inline(always)]
        |slot| {
            let chain = context::walk(slot, context)?;
            if chain.root == 0 {
                return Some(());
            }
            let Some(request) = state::of_chain(chain, if_unseen) else { return Some(()) };
            if flags != 0 {
                request.set(flags);
            }
            if request.uri == 0 {
                request.uri = uri;
            }
            learn(slot, request, context)
        },
    );
}

#[inline(always)]
pub fn observe(context: Iface) {
    observe_with(context, IfUnseen::Adopt(0), 0, 0);
}

/// As [`observe`], for an inner `*http.Request`.
#[inline(always)]
pub fn observe_request(inner: u64, flags: u16) {
    match context::of_request(inner).zip(go::read(inner.wrapping_add(layout!(request.uri)))) {
        Some((context, _)) if context.itab == 0 => {}
        Some((context, uri)) => observe_with(context, IfUnseen::Ignore, uri, flags),
        None => state::lose(),
    }
}

/// Reports the name in a request's body, if its path has none. Nothing else of the object is read.
#[inline(always)]
pub fn name_object(context: Iface, object: Iface) {
    let meta = OBJECT_TYPES.get_ptr(object.itab).map(|offset| {
        // SAFETY: the map is filled before the probes are attached, and never changes.
        object.data.wrapping_add(unsafe { *offset })
    });
    if meta.is_none() && object.itab != layout!(object.unstructured_itab) {
        return;
    }
    scratch::with(|slot| {
        let chain = context::walk(slot, context)?;
        if chain.root == 0 {
            return Some(());
        }
        // A review has a record only if it fails, and is then met again.
        let is_empty =
            |offset: u64| meta.and_then(|meta| go::span(meta.wrapping_add(offset))).is_some_and(|text| text.len == 0);
        if omitted::is_review(chain.info) != 0
            && is_empty(layout!(object.name))
            && is_empty(layout!(object.generate_name))
        {
            return Some(());
        }
        let Some(request) = state::of_chain(chain, IfUnseen::Ignore) else { return Some(()) };
        learn(slot, request, context)?;
        if go::span(chain.info.wrapping_add(layout!(info.name)))?.len != 0 {
            return Some(());
        }
        scratch::open(slot, Kind::Object, chain.root, Some(request))?;
        if let Some(meta) = meta {
            put(slot, Tag::Name, meta.wrapping_add(layout!(object.name)));
            put(slot, Tag::GenerateName, meta.wrapping_add(layout!(object.generate_name)));
        } else {
            let content = object.data.wrapping_add(layout!(object.unstructured_content));
            gomap::scan(slot, content, purpose::OBJECT, Tag::Name.bit());
            if gomap::scan_map(slot, scratch::of(slot)?.scan.metadata, purpose::METADATA) == 0 {
                scratch::cut(slot, Tag::Name.bit());
            }
        }
        scratch::send(slot)
    });
}
