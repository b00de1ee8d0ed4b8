//! The writes that the default policy leaves out if they succeed. Knowing them here saves reading their callers.

use crate::{
    go::{self, Span, Word, word},
    layout,
};

/// A text of 16 to 30 bytes, as its length and two words.
struct Text {
    len: u64,
    start: Word,
    end: Word,
}

impl Text {
    const START_BYTES: usize = 15;

    const fn of(text: &str) -> Self {
        let (start, end) = text.split_at(Self::START_BYTES);
        Self { len: text.len() as u64, start: word(start), end: word(end) }
    }

    #[inline(always)]
    fn is(&self, text: Span) -> bool {
        const SPLIT: u64 = Text::START_BYTES as u64;
        text.len == self.len
            && go::read_word(Span { len: SPLIT, ..text }) == Some(self.start)
            && go::read_word(Span { data: text.data.wrapping_add(SPLIT), len: self.len - SPLIT }) == Some(self.end)
    }
}

/// A field of the `RequestInfo` at `info`. `None` too under any other policy.
#[inline(always)]
fn field(info: u64, offset: u64) -> Option<Span> {
    if layout!(omits_routine) == 0 { None } else { go::span(info.wrapping_add(offset)) }
}

/// Not zero if the request updates a Lease.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn may_be_renewal(info: u64) -> u32 {
    let is = |offset, wanted: Word| field(info, offset).and_then(go::read_word) == Some(wanted);
    let is_renewal = field(info, layout!(info.group))
        .is_some_and(|group| const { Text::of("coordination.k8s.io") }.is(group))
        && is(layout!(info.resource), const { word("leases") })
        && is(layout!(info.verb), const { word("update") });
    is_renewal.into()
}

/// Not zero if the request is for a token, access or self review.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_review(info: u64) -> u32 {
    const END: &str = "reviews";
    let is_group = |group| {
        const { Text::of("authorization.k8s.io") }.is(group) || const { Text::of("authentication.k8s.io") }.is(group)
    };
    let end = |resource: Span| {
        let start = resource.len.checked_sub(END.len() as u64)?;
        go::read_word(Span { data: resource.data.wrapping_add(start), len: END.len() as u64 })
    };
    let is_review = field(info, layout!(info.group)).is_some_and(is_group)
        && field(info, layout!(info.resource)).and_then(end) == Some(const { word(END) });
    is_review.into()
}
