//! Reading Go values out of the traced process. A failed read is `None`, never a zero.

use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::Pod;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Iface {
    /// The itab, or for `any` the type.
    pub itab: u64,
    pub data: u64,
}

impl Iface {
    pub const NIL: Self = Self { itab: 0, data: 0 };
}

/// A string, or a slice without its capacity.
#[derive(Clone, Copy)]
pub struct Span {
    pub data: u64,
    pub len: u64,
}

/// A load that the optimiser can neither fold nor reason about, so that the bounds checks after
/// it stay where the verifier needs them.
#[inline(always)]
pub fn volatile<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid and aligned.
    unsafe { core::ptr::read_volatile(value) }
}

/// The address of a field, from its object's and its offset in the layout.
#[inline(always)]
pub fn field(object: u64, offset: &u64) -> u64 {
    object.wrapping_add(volatile(offset))
}

/// Fills `buffer` from `address`.
#[inline(always)]
pub fn read_into(buffer: &mut [u8], address: u64) -> bool {
    // SAFETY: the helper writes `buffer.len()` bytes, and checks the source itself.
    unsafe { bpf_probe_read_user(buffer.as_mut_ptr().cast(), buffer.len() as u32, address as _) == 0 }
}

#[inline(always)]
pub fn read<T: Pod>(address: u64) -> Option<T> {
    let mut value = MaybeUninit::<T>::uninit();
    // SAFETY: the helper fills all of `value`, and any bytes are a valid `Pod`.
    unsafe {
        let failed = bpf_probe_read_user(value.as_mut_ptr().cast(), size_of::<T>() as u32, address as _);
        (failed == 0).then(|| value.assume_init())
    }
}

#[inline(always)]
pub fn iface(address: u64) -> Option<Iface> {
    read(address).map(|[itab, data]: [u64; 2]| Iface { itab, data })
}

#[inline(always)]
pub fn span(address: u64) -> Option<Span> {
    read(address).map(|[data, len]: [u64; 2]| Span { data, len })
}

/// A string of at most 15 bytes, zero-padded and ending in its length, so it compares as a number.
pub type Word = u128;

pub const fn word(text: &str) -> Word {
    let mut bytes = [0; 16];
    bytes.split_at_mut(text.len()).0.copy_from_slice(text.as_bytes());
    bytes[15] = text.len() as u8;
    Word::from_le_bytes(bytes)
}

/// Longer strings give a value that no [`word`] equals.
#[inline(always)]
pub fn read_word(text: Span) -> Option<Word> {
    let len = volatile(&text.len) as usize;
    if len > 15 {
        return Some(Word::MAX);
    }
    let mut words = [0u64; 2];
    if !read_into(bytemuck::bytes_of_mut(&mut words).get_mut(..len)?, text.data) {
        return None;
    }
    Some(Word::from(words[0]) | Word::from(words[1] | (len as u64) << 56) << 64)
}
