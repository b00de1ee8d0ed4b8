//! Finds instructions to probe. The kernel emulates `push` and jumps, and single-steps the rest at
//! ten times the cost (arch/x86/kernel/uprobes.c).

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};

use super::{Error, Function, Result};

impl Function<'_> {
    /// Instructions up to the first that does not decode. `ip` is the file offset.
    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        let decoder = Decoder::with_ip(64, self.code, self.file_offset, DecoderOptions::NONE);
        decoder
            .into_iter()
            .take_while(|instruction| !instruction.is_invalid())
            .filter(|instruction| instruction.mnemonic() != Mnemonic::Nop)
    }

    /// The file offset of the `push rbp` after the stack check. It runs once a call, also when the
    /// stack has to grow, and the arguments are still in their registers.
    pub fn frame_push(&self) -> Result<u64> {
        let is_stack_check = |instruction: &Instruction| match instruction.mnemonic() {
            Mnemonic::Cmp | Mnemonic::Jbe | Mnemonic::Jb => true,
            Mnemonic::Lea | Mnemonic::Mov | Mnemonic::Sub => is_register(instruction, Register::R12),
            _ => false,
        };
        self.instructions()
            .find(|instruction| !is_stack_check(instruction))
            .filter(|instruction| instruction.mnemonic() == Mnemonic::Push && is_register(instruction, Register::RBP))
            .map(|push| push.ip())
            .ok_or_else(|| Error::Unexpected(format!("{} does not start as Go functions do", self.name)))
    }

    /// The file offset of the jump in `value, err := x.Method(); if err != nil`, where the results
    /// are still in their registers. The function must have exactly one.
    pub fn error_check(&self) -> Result<u64> {
        let instructions: Vec<_> = self.instructions().collect();
        let mut jumps = instructions.array_windows().filter(|[call, test, jump]| {
            call.flow_control() == FlowControl::IndirectCall
                && test.mnemonic() == Mnemonic::Test
                && is_register(test, Register::RBX)
                && jump.flow_control() == FlowControl::ConditionalBranch
        });
        match (jumps.next(), jumps.next()) {
            (Some([_, _, jump]), None) => Ok(jump.ip()),
            _ => Err(Error::Unexpected(format!("{} does not check one call's error as expected", self.name))),
        }
    }

    /// The file offsets of the jumps that check the error of a call which gave `(pointer, error)`, where the
    /// pointer is still in its register. These calls count: those of `callees`, each of which must be among
    /// them, and those of a closure whose result has its field at `field_offset` compared next.
    pub fn result_checks(&self, callees: &[Function], field_offset: u64) -> Result<Vec<u64>> {
        let instructions: Vec<_> = self.instructions().collect();
        let check_after = |index: usize| {
            let next = instructions.get(index + 1)?;
            let start = match next.flow_control() {
                FlowControl::UnconditionalBranch => {
                    instructions.iter().position(|to| to.ip() == next.near_branch_target())?
                }
                _ => index + 1,
            };
            let [test, jump, after @ ..] = instructions.get(start..)? else { return None };
            let is_check = test.mnemonic() == Mnemonic::Test
                && is_register(test, Register::RBX)
                && jump.flow_control() == FlowControl::ConditionalBranch;
            is_check.then_some((jump.ip(), after))
        };
        let compares_field = |instruction: &Instruction| {
            instruction.mnemonic() == Mnemonic::Cmp
                && instruction.memory_base() == Register::RAX
                && instruction.memory_displacement64() == field_offset
        };
        let calls = |flow| instructions.iter().enumerate().filter(move |(_, call)| call.flow_control() == flow);
        let mut jumps: Vec<u64> = (calls(FlowControl::IndirectCall).filter_map(|(index, _)| check_after(index)))
            .filter_map(|(jump, after)| after.iter().take(2).any(compares_field).then_some(jump))
            .collect();
        for callee in callees {
            let own = calls(FlowControl::Call).filter(|(_, call)| call.near_branch_target() == callee.file_offset);
            let found: Option<Vec<u64>> = own.map(|(index, _)| Some(check_after(index)?.0)).collect();
            jumps.extend(found.filter(|found| !found.is_empty()).ok_or_else(|| {
                Error::Unexpected(format!("{} does not check the error of {} as expected", self.name, callee.name))
            })?);
        }
        jumps.sort_unstable();
        jumps.dedup();
        Ok(jumps)
    }
}

fn is_register(instruction: &Instruction, register: Register) -> bool {
    instruction.op0_kind() == OpKind::Register && instruction.op0_register() == register
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn function(code: &[u8]) -> Function<'_> {
        Function { name: "f".into(), address: 0, file_offset: 100, code, argument_bytes: 0 }
    }

    #[test]
    fn a_push_opcode_inside_an_instruction_is_not_a_push() {
        // cmp rsp, [r14+0x10]; jbe +0x55; push rbp
        assert_eq!(function(&[0x49, 0x3b, 0x66, 0x10, 0x76, 0x55, 0x55]).frame_push().unwrap(), 106);
    }

    #[test]
    fn a_push_after_the_arguments_changed_is_refused() {
        // mov rax, rbx; push rbp
        assert!(function(&[0x48, 0x89, 0xd8, 0x55]).frame_push().is_err());
    }

    #[test]
    fn two_error_checks_are_ambiguous() {
        // call rdx; test rbx, rbx; je +0
        let check = [0xff, 0xd2, 0x48, 0x85, 0xdb, 0x74, 0x00];
        assert_eq!(function(&check).error_check().unwrap(), 105);
        assert!(function(&check.repeat(2)).error_check().is_err());
    }

    #[test]
    fn a_result_is_checked_after_its_call_or_where_that_jumps() {
        let callee = Function { file_offset: 105, ..function(&[]) };
        // call +0; jmp +2; call rdx; test rbx, rbx; je +0; call rdx; test rbx, rbx; je +0
        let mut code = vec![0xe8, 0, 0, 0, 0, 0xeb, 0x02];
        code.extend([0xff, 0xd2, 0x48, 0x85, 0xdb, 0x74, 0x00].repeat(2));
        let callees = [callee];
        assert_eq!(function(&code).result_checks(&callees, 0x18).unwrap(), [112]);
        // cmp [rax+0x18], r8
        code.extend([0x4c, 0x39, 0x40, 0x18]);
        assert_eq!(function(&code).result_checks(&callees, 0x18).unwrap(), [112, 119]);
        assert!(function(&code[7..]).result_checks(&callees, 0x18).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_site_is_inside_the_function(code in prop::collection::vec(prop_oneof![any::<u8>(), Just(0x55), Just(0x76), Just(0x90)], 0..24)) {
            if let Ok(offset) = function(&code).frame_push() {
                prop_assert!(code[offset as usize - 100..].contains(&0x55));
            }
        }
    }
}
