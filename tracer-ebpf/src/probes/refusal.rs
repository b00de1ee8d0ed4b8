//! Reporting why a request was refused, and which webhooks altered its object.

use whodid_ebpf::{
    credential::{PHRASE_BYTES, PHRASES},
    event::{Kind, Tag},
};

use crate::{
    context,
    go::{self, Iface, Span, volatile, word},
    layout,
    notes::{self, Topic},
    scratch::{self, TEXT, put_bytes, put_string},
    state::{self, IfUnseen},
};

/// What refused a request is named at the start of the message, after the object's name.
const MESSAGE_START: u64 = 768;
const MAX_REASON: u64 = 64;
/// The most errors that are looked at in a tree of them.
const MAX_ERRORS: usize = 16;
const PHRASE_WORDS: usize = PHRASE_BYTES / 8;

/// The errors of one failed authentication that are still to be looked at.
#[repr(C)]
pub struct Errors {
    count: u64,
    found: [Iface; MAX_ERRORS],
    text: [u64; PHRASE_WORDS],
}

/// What `ErrorNegotiated` is about to write.
pub struct Failure {
    pub code: u64,
    /// A `*metav1.Status`.
    pub status: u64,
    pub goroutine: u64,
}

/// Notes the error that the server logs when it cannot authenticate a request.
#[inline(always)]
pub fn logged(error: Iface, message: Span, goroutine: u64) {
    const MESSAGE: &str = "Unable to authenticate the request";
    if message.len != MESSAGE.len() as u64 {
        return;
    }
    // The constant's page may not be resident yet, and then the length has to do.
    let start = go::read_word(Span { len: 15, ..message });
    if start.is_none_or(|start| start == const { word(MESSAGE.split_at(15).0) }) {
        notes::leave(goroutine, Topic::CredentialError, [error.itab, error.data]);
    }
}

/// A phrase as words, or with `as_mask` the bits of those words that it fills.
const fn words(phrase: &str, as_mask: bool) -> [u64; PHRASE_WORDS] {
    let mut words = [0; PHRASE_WORDS];
    let mut at = 0;
    while at < phrase.len() {
        words[at / 8] |= (if as_mask { 0xff } else { phrase.as_bytes()[at] as u64 }) << (at % 8 * 8);
        at += 1;
    }
    words
}

struct Pattern {
    words: [u64; PHRASE_WORDS],
    mask: [u64; PHRASE_WORDS],
    bit: u64,
}

#[unsafe(no_mangle)]
static PATTERNS: [Pattern; PHRASES.len()] = {
    let mut patterns = [const { Pattern { words: [0; PHRASE_WORDS], mask: [0; PHRASE_WORDS], bit: 0 } }; PHRASES.len()];
    let mut at = 0;
    while at < PHRASES.len() {
        let (phrase, flaw) = PHRASES[at];
        patterns[at] = Pattern { words: words(phrase, false), mask: words(phrase, true), bit: flaw.bit() as u64 };
        at += 1;
    }
    patterns
};

/// The bit of the phrase that the string at `address` begins with, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn match_phrase(slot: u32, address: u64) -> u32 {
    let (Some(scratch), Some(text)) = (scratch::of(slot), go::span(address)) else { return 0 };
    scratch.errors.text = [0; PHRASE_WORDS];
    let len = volatile(&text.len.min(PHRASE_BYTES as u64)) as usize;
    let Some(room) = bytemuck::bytes_of_mut(&mut scratch.errors.text).get_mut(..len) else { return 0 };
    if !go::read_into(room, text.data) {
        return 0;
    }
    for pattern in &PATTERNS {
        let mut difference = 0;
        for ((read, wanted), mask) in scratch.errors.text.iter().zip(&pattern.words).zip(&pattern.mask) {
            difference |= (volatile(read) ^ volatile(wanted)) & volatile(mask);
        }
        if difference == 0 {
            return volatile(&pattern.bit) as u32;
        }
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_error(slot: u32, address: u64) -> u32 {
    let (Some(scratch), Some(error)) = (scratch::of(slot), go::iface(address)) else { return 0 };
    let count = volatile(&scratch.errors.count);
    let Some(place) = scratch.errors.found.get_mut(count as usize) else { return 0 };
    *place = error;
    scratch.errors.count = count + 1;
    1
}

#[inline(always)]
fn look_at(slot: u32, index: u64) -> Option<u32> {
    let errors = &scratch::of(slot)?.errors;
    let error = *errors.found.get(index as usize).filter(|_| index < errors.count)?;
    let concrete_type: u64 = go::read(error.itab.wrapping_add(8))?;
    if concrete_type == layout!(errors.aggregate_type) {
        let inner = go::span(error.data)?;
        for item in 0..4 {
            if item < inner.len {
                add_error(slot, inner.data.wrapping_add(item * 16));
            }
        }
        None
    } else if concrete_type == layout!(errors.plain_type) || concrete_type == layout!(errors.wrapping_type) {
        Some(match_phrase(slot, error.data))
    } else {
        let message = error.data.wrapping_add(layout!(errors.status_message));
        (error.itab == layout!(errors.status_itab)).then(|| match_phrase(slot, message))
    }
}

/// The bit of the slot's error at `index`, or zero. An aggregate adds its errors to the list.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn flaw_of_error(slot: u32, index: u64) -> u32 {
    look_at(slot, index).unwrap_or(0)
}

/// The bits of all phrases in a tree of errors.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn flaws_of(slot: u32, itab: u64, data: u64) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return 0 };
    scratch.errors.found[0] = Iface { itab, data };
    scratch.errors.count = 1;
    let mut bits = 0;
    for index in 0..MAX_ERRORS as u64 {
        bits |= flaw_of_error(slot, index);
    }
    bits
}

/// Reports the `*metav1.Status` that a wanted request is about to be answered with.
#[inline(always)]
pub fn report(slot: u32, root: u64, request: &state::Request, failure: &Failure) -> Option<()> {
    if layout!(errors.status_itab) == 0 {
        return Some(());
    }
    let logged = if failure.code == 401 { notes::take(failure.goroutine, Topic::CredentialError) } else { None };
    let flaws = logged.map_or(0, |[itab, data]| flaws_of(slot, itab, data));
    let header = scratch::open(slot, Kind::Refusal, root, Some(request))?;
    (header.code, header.revision) = (flaws as u16, failure.code);
    put_string(slot, Tag::Reason as u32, failure.status.wrapping_add(layout!(errors.status_reason)), MAX_REASON);
    // A message may quote the object, so it is read only where objects are.
    if layout!(copy_objects) != 0 {
        let message = failure.status.wrapping_add(layout!(errors.status_message));
        put_string(slot, Tag::Message as u32, message, MESSAGE_START);
    }
    scratch::send(slot)
}

/// Notes whether the webhook that has just been called altered the object.
#[inline(always)]
pub fn webhook_returned(has_altered: bool, goroutine: u64) {
    if has_altered {
        notes::leave(goroutine, Topic::Mutation, [0, 0]);
    }
}

/// Reports that webhook's name, which comes with a context only here.
#[inline(always)]
pub fn webhook_counted(context: Iface, name: Span, goroutine: u64) {
    if notes::take(goroutine, Topic::Mutation).is_none() {
        return;
    }
    scratch::with(|slot| {
        let chain = context::walk(slot, context)?;
        if chain.root == 0 {
            return Some(());
        }
        let Some(request) = state::of_chain(chain, IfUnseen::Ignore) else { return Some(()) };
        scratch::open(slot, Kind::Mutation, chain.root, Some(request))?;
        put_bytes(slot, Tag::Webhook as u32, name.data, name.len, TEXT);
        scratch::send(slot)
    });
}
