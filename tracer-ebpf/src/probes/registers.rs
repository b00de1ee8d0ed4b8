//! All that the probes know of the processor: where Go keeps its arguments (src/cmd/compile/abi-internal.md),
//! and where the kernel saves those registers.

use aya_ebpf::{EbpfContext, programs::ProbeContext};

use crate::go::{self, volatile};

/// Positions are in words, from the start of `pt_regs` in arch/x86/include/uapi/asm/ptrace.h.
#[cfg(bpf_target_arch = "x86_64")]
mod processor {
    /// rax, rbx, rcx, rdi, rsi, r8, r9, r10 and r11.
    pub const ARGUMENTS: [usize; 9] = [10, 5, 11, 14, 13, 9, 8, 7, 6];
    /// r14.
    pub const GOROUTINE: usize = 1;
    pub const STACK: usize = 19;
    /// At a call, the bytes between the stack pointer and the first argument on the stack.
    pub const BEFORE_ARGUMENTS: u64 = 0;

    /// An entry's probe sits after the stack check.
    #[inline(always)]
    pub fn will_enter_again(_: super::Registers, _: &super::ProbeContext) -> bool {
        false
    }
}

/// Positions are in words, from the start of `user_pt_regs` in arch/arm64/include/uapi/asm/ptrace.h.
#[cfg(bpf_target_arch = "aarch64")]
mod processor {
    use whodid_ebpf::layout::cookie::ENTRY;

    pub const ARGUMENTS: [usize; 16] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
    pub const GOROUTINE: usize = 28;
    pub const STACK: usize = 31;
    pub const BEFORE_ARGUMENTS: u64 = 8;
    const PSTATE: usize = 33;
    const CARRY: u64 = 1 << 29;
    const ZERO: u64 = 1 << 30;

    /// An entry's probe sits on the stack check's `b.ls`, which is taken unless C is set and Z clear.
    #[inline(always)]
    pub fn will_enter_again(registers: super::Registers, ctx: &super::ProbeContext) -> bool {
        registers.saved(PSTATE) & (CARRY | ZERO) != CARRY && crate::whole_cookie(ctx) & ENTRY != 0
    }
}

/// Where an argument's first word is.
#[derive(Clone, Copy)]
pub enum Place {
    Register(usize),
    /// Words from the first argument on the stack.
    Stack(usize),
}

impl Place {
    /// That of the argument at `index`, among arguments of these sizes in words. One that does not fit into the
    /// registers that are left goes to the stack, and takes none.
    pub const fn of(sizes: &[usize], index: usize) -> Self {
        let (mut register, mut stack) = (0, 0);
        let mut at = 0;
        loop {
            let fits = register + sizes[at] <= processor::ARGUMENTS.len();
            match (at == index, fits) {
                (true, true) => return Self::Register(register),
                (true, false) => return Self::Stack(stack),
                (false, true) => register += sizes[at],
                (false, false) => stack += sizes[at],
            }
            at += 1;
        }
    }
}

#[derive(Clone, Copy)]
pub struct Registers(*const u64);

impl Registers {
    /// `None` at the entry of a function whose stack must grow first, since the probe then fires again.
    #[inline(always)]
    pub fn of(ctx: &ProbeContext) -> Option<Self> {
        let registers = Self(ctx.as_ptr().cast());
        (!processor::will_enter_again(registers, ctx)).then_some(registers)
    }

    #[inline(always)]
    fn saved(self, position: usize) -> u64 {
        // SAFETY: the kernel keeps the registers for as long as the program runs, and each position is among them.
        volatile(unsafe { &*self.0.add(position) })
    }

    /// One word of an argument, for a probe that sits on the call.
    #[inline(always)]
    pub fn passed(self, place: Place, word: usize) -> Option<u64> {
        match place {
            Place::Register(first) => Some(self.arg(first + word)),
            Place::Stack(first) => {
                let offset = processor::BEFORE_ARGUMENTS + (first + word) as u64 * 8;
                go::read(self.saved(processor::STACK).wrapping_add(offset))
            }
        }
    }

    /// The word of arguments or results at a constant position.
    #[inline(always)]
    pub fn arg(self, index: usize) -> u64 {
        processor::ARGUMENTS.get(index).map_or(0, |position| self.saved(*position))
    }

    /// As [`Self::arg`], for one of the first four positions that is known only at run time. The
    /// verifier allows no variable offset into the registers, so each is loaded in turn.
    #[inline(always)]
    pub fn pick(self, index: u64) -> u64 {
        let pick = |at: usize| self.arg(at) * u64::from(index == at as u64);
        pick(0) | pick(1) | pick(2) | pick(3)
    }

    #[inline(always)]
    pub fn goroutine(self) -> u64 {
        self.saved(processor::GOROUTINE)
    }
}
