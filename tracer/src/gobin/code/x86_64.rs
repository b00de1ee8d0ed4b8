//! The kernel emulates `push`, jumps and direct calls (arch/x86/kernel/uprobes.c). Go returns `(pointer, error)` in rax and rbx.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

use super::{Instruction, Step};

type Decoded = iced_x86::Instruction;

fn instructions(code: &[u8], file_offset: u64) -> impl Iterator<Item = Decoded> {
    (Decoder::with_ip(64, code, file_offset, DecoderOptions::NONE).into_iter())
        .take_while(|instruction| !instruction.is_invalid())
        .filter(|instruction| instruction.mnemonic() != Mnemonic::Nop)
}

fn is_register(instruction: &Decoded, register: Register) -> bool {
    instruction.op0_kind() == OpKind::Register && instruction.op0_register() == register
}

/// The `push rbp` after the stack check. It runs once a call, also when the stack has to grow.
pub fn entry(code: &[u8], file_offset: u64) -> Option<u64> {
    let is_stack_check = |instruction: &Decoded| match instruction.mnemonic() {
        Mnemonic::Cmp | Mnemonic::Jbe | Mnemonic::Jb => true,
        Mnemonic::Lea | Mnemonic::Mov | Mnemonic::Sub => is_register(instruction, Register::R12),
        _ => false,
    };
    instructions(code, file_offset)
        .find(|instruction| !is_stack_check(instruction))
        .filter(|instruction| instruction.mnemonic() == Mnemonic::Push && is_register(instruction, Register::RBP))
        .map(|push| push.ip())
}

pub fn decode(code: &[u8], file_offset: u64) -> Vec<Instruction> {
    let mut rest = instructions(code, file_offset).peekable();
    let mut decoded = vec![];
    while let Some(instruction) = rest.next() {
        let step = match (instruction.flow_control(), instruction.mnemonic()) {
            (FlowControl::Call, _) => Step::Call { target: instruction.near_branch_target() },
            (FlowControl::IndirectCall, _) => Step::IndirectCall,
            (FlowControl::UnconditionalBranch, _) => Step::Jump { target: instruction.near_branch_target() },
            (_, Mnemonic::Test) if is_register(&instruction, Register::RBX) => rest
                .next_if(|next| next.flow_control() == FlowControl::ConditionalBranch)
                .map_or(Step::Other, |jump| Step::ErrorCheck { site: jump.ip() }),
            (_, Mnemonic::Cmp) if instruction.memory_base() == Register::RAX => {
                Step::ReadsResult { offset: instruction.memory_displacement64() }
            }
            _ => Step::Other,
        };
        decoded.push(Instruction { start: instruction.ip(), step });
    }
    decoded
}
