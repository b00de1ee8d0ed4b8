//! Scanning Go maps with string keys: runtime/map.go up to Go 1.23, internal/runtime/maps after.
//!
//! Both keep eight entries in a group that starts with eight control bytes. A bucket then has
//! eight keys, eight values and an overflow pointer; a Swiss group has eight key-value pairs.

use whodid_ebpf::event::Tag;

use crate::{
    go::{self, Span, Word, volatile, word},
    layout,
    scratch::{self, TEXT, put_bytes, put_string, put_strings},
};

/// Bounds the time spent in the server's thread. It is room for about a thousand entries.
const MAX_GROUPS: u64 = 320;
const MAX_TABLES: u64 = 4;
const GROUP_WORDS: usize = 42;
/// Every page size is a multiple of this.
const PAGE_BYTES: u64 = 4096;
/// Smaller control bytes mark a bucket's entry as empty or moved.
const MIN_TOP_HASH: u8 = 5;

/// What is being looked for. Entries are chosen here, so that no other leaves the server.
pub mod purpose {
    pub const REQUEST_HEADERS: u32 = 0;
    pub const RESPONSE_HEADERS: u32 = 1;
    pub const USER_EXTRA: u32 = 2;
    pub const AS_EXTRA: u32 = 3;
    /// These two are `map[string]any`; the rest are `map[string][]string`.
    pub const OBJECT: u32 = 4;
    pub const METADATA: u32 = 5;
}

#[repr(C)]
pub struct Scan {
    purpose: u64,
    /// Entries not yet seen, and groups that may still be read.
    remaining: u64,
    budget: u64,
    /// The next group in line, how many are left there, and the bucket that comes before it.
    next: u64,
    groups: u64,
    overflow: u64,
    /// The map under `metadata`, after a scan for `OBJECT`.
    pub metadata: u64,
    /// A copy, so that a key and its value are from the same instant.
    group: [u64; GROUP_WORDS],
    /// How many words at the start of `group` could be read.
    copied: u64,
}

#[inline(always)]
fn value_words(purpose: u32) -> u64 {
    if purpose >= purpose::OBJECT { 2 } else { 3 }
}

#[inline(always)]
fn group_words(purpose: u32) -> u64 {
    1 + 8 * (2 + value_words(purpose)) + u64::from(layout!(maps.swiss) == 0)
}

#[inline(always)]
fn header_tag(purpose: u32, name: Word) -> Option<Tag> {
    const AUDIT_ID: Word = word("Audit-Id");
    const USER_AGENT: Word = word("User-Agent");
    const FORWARDED_FOR: Word = word("X-Forwarded-For");
    const REAL_IP: Word = word("X-Real-Ip");
    const KUBECTL_COMMAND: Word = word("Kubectl-Command");
    const KUBECTL_SESSION: Word = word("Kubectl-Session");
    const TRACEPARENT: Word = word("Traceparent");
    Some(match name {
        AUDIT_ID if purpose == purpose::RESPONSE_HEADERS => Tag::AuditId,
        _ if purpose == purpose::RESPONSE_HEADERS => return None,
        USER_AGENT => Tag::UserAgent,
        FORWARDED_FOR => Tag::ForwardedFor,
        REAL_IP => Tag::RealIp,
        KUBECTL_COMMAND => Tag::KubectlCommand,
        KUBECTL_SESSION => Tag::KubectlSession,
        TRACEPARENT => Tag::Traceparent,
        _ => return None,
    })
}

/// `first` and `second` are a slice's data and length, or an `any`'s type and data.
#[inline(always)]
fn visit(slot: u32, key: Span, first: u64, second: u64) -> Option<()> {
    let scan = &mut scratch::of(slot)?.scan;
    let purpose = scan.purpose as u32;
    if let purpose::USER_EXTRA | purpose::AS_EXTRA = purpose {
        let key_tag = if purpose == purpose::USER_EXTRA { Tag::UserExtraKey } else { Tag::AsExtraKey } as u32;
        let room = put_bytes(slot, key_tag, key.data, key.len, TEXT) != 0
            && put_strings(slot, key_tag + 1, first, second) != 0;
        return room.then_some(());
    }
    if key.len > 15 || (purpose == purpose::RESPONSE_HEADERS && key.len != 8) {
        return Some(());
    }
    let name = go::read_word(key)?;
    if purpose == purpose::OBJECT {
        if name == const { word("metadata") } && first == layout!(object.any_map_type) {
            scan.metadata = second;
        }
    } else if purpose == purpose::METADATA {
        if first == layout!(string_type) && name == const { word("name") } {
            scratch::put(slot, Tag::Name, second);
        } else if first == layout!(string_type) && name == const { word("generateName") } {
            scratch::put(slot, Tag::GenerateName, second);
        }
    } else if let Some(tag) = header_tag(purpose, name)
        && second > 0
    {
        put_string(slot, tag as u32, first, TEXT);
    }
    Some(())
}

/// Visits one entry of the copied group, if it is in use.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scan_entry(slot: u32, index: u64) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return 0 };
    let scan = &mut scratch.scan;
    let control = (scan.group[0] >> (index % 8 * 8)) as u8;
    let words = value_words(scan.purpose as u32);
    let (used, key, value) = if layout!(maps.swiss) != 0 {
        let key = 1 + index * (2 + words);
        (control & 0x80 == 0, key, key + 2)
    } else {
        (control >= MIN_TOP_HASH, 1 + index * 2, 17 + index * words)
    };
    // An entry that was not copied whole stays in `remaining`.
    if !used || value + 2 > scan.copied {
        return 1;
    }
    let pair = |at: u64| scan.group.get(volatile(&at) as usize..)?.first_chunk::<2>().copied();
    let (Some([data, len]), Some([first, second])) = (pair(key), pair(value)) else { return 0 };
    if visit(slot, Span { data, len }, first, second).is_some() {
        scan.remaining = volatile(&scan.remaining).wrapping_sub(1);
    }
    1
}

/// Copies `words` of the group at `address`, and gives 0 if it cannot.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn copy_group(slot: u32, address: u64, words: u64) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return 0 };
    let scan = &mut scratch.scan;
    scan.copied = 0;
    let count = volatile(&words) as usize;
    if count == 0 || count > GROUP_WORDS {
        return 0;
    }
    if !bytemuck::bytes_of_mut(&mut scan.group).get_mut(..count * 8).is_some_and(|group| go::read_into(group, address))
    {
        return 0;
    }
    scan.copied = words;
    1
}

/// Visits the next group. Gives 0 if there is none.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scan_group(slot: u32) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return 0 };
    let scan = &mut scratch.scan;
    if scan.remaining == 0 || scan.budget == 0 || (scan.overflow == 0 && scan.groups == 0) {
        return 0;
    }
    let words = group_words(scan.purpose as u32);
    scan.budget -= 1;
    let address = if scan.overflow != 0 {
        scan.overflow
    } else {
        let address = scan.next;
        (scan.next, scan.groups) = (address.wrapping_add(words * 8), scan.groups.wrapping_sub(1));
        address
    };
    scan.overflow = 0;
    if copy_group(slot, address, words) == 0 {
        // Go does not write to the unused part of a new map, so a page there may not exist yet. The
        // entries before that page and the groups after it still count.
        copy_group(slot, address, words.min((PAGE_BYTES - address % PAGE_BYTES) / 8));
    } else if layout!(maps.swiss) == 0 {
        let last = volatile(&words).wrapping_sub(1) as usize;
        scan.overflow = scan.group.get(last).map_or(0, volatile);
    }
    for entry in 0..8 {
        scan_entry(slot, entry);
    }
    1
}

/// Visits `count` groups that lie side by side, each with its chain of overflow buckets.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scan_groups(slot: u32, first: u64, count: u64) -> u32 {
    let Some(scratch) = scratch::of(slot) else { return 0 };
    (scratch.scan.next, scratch.scan.groups, scratch.scan.overflow) = (first, count, 0);
    (0..MAX_GROUPS).all(|_| scan_group(slot) != 0).into()
}

#[inline(always)]
fn scan_swiss(slot: u32, map: u64, data: u64) -> Option<()> {
    let tables: u64 = go::read(map.wrapping_add(layout!(maps.size)))?;
    if tables == 0 {
        scan_groups(slot, data, 1);
    }
    let mut previous = 0;
    for index in 0..MAX_TABLES {
        if index >= tables {
            break;
        }
        // Neighbours in the directory may share a table.
        let table: u64 = go::read(data.wrapping_add(index * 8))?;
        if table != previous {
            let groups = go::span(table.wrapping_add(layout!(maps.table_groups)))?;
            scan_groups(slot, groups.data, groups.len.wrapping_add(1));
        }
        previous = table;
    }
    Some(())
}

#[inline(always)]
fn scan_buckets(slot: u32, map: u64, data: u64) -> Option<()> {
    const SAME_SIZE_GROW: u8 = 8;
    let [flags, log2]: [u8; 2] = go::read(map.wrapping_add(layout!(maps.size)).wrapping_sub(1))?;
    let buckets = 1 << (log2 % 32);
    scan_groups(slot, data, buckets);
    // While a map grows, the entries that have not moved yet are in the old buckets.
    let old: u64 = go::read(map.wrapping_add(layout!(maps.old_buckets)))?;
    if old != 0 {
        scan_groups(slot, old, if flags & SAME_SIZE_GROW != 0 { buckets } else { buckets / 2 });
    }
    Some(())
}

#[inline(always)]
fn scan_all(slot: u32, map: u64, purpose: u32) -> Option<()> {
    let scan = &mut scratch::of(slot)?.scan;
    (scan.purpose, scan.budget, scan.metadata) = (purpose.into(), MAX_GROUPS, 0);
    scan.remaining = if map == 0 { 0 } else { go::read(map.wrapping_add(layout!(maps.count)))? };
    if scan.remaining != 0 {
        let data = go::read(map.wrapping_add(layout!(maps.data)))?;
        if layout!(maps.swiss) != 0 { scan_swiss(slot, map, data)? } else { scan_buckets(slot, map, data)? }
    }
    (volatile(&scan.remaining) == 0).then_some(())
}

/// Gives 0 unless every entry was seen.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scan_map(slot: u32, map: u64, purpose: u32) -> u32 {
    scan_all(slot, map, purpose).is_some().into()
}

/// Scans the map that the field at `address` refers to, and marks `tags` as cut if that fails.
#[inline(always)]
pub fn scan(slot: u32, address: u64, purpose: u32, tags: u64) {
    if go::read(address).is_none_or(|map| scan_map(slot, map, purpose) == 0) {
        scratch::cut(slot, tags);
    }
}
