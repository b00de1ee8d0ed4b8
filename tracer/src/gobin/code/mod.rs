//! Finds instructions to probe. Each is one that the kernel emulates: it single-steps the rest, at
//! ten times the cost. Each architecture's module turns machine code into the same few [`Step`]s.

mod arm64;
mod x86_64;

use super::{Architecture, Error, Function, Result};

/// An instruction, as far as it matters here. All places are file offsets.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Call {
        target: u64,
    },
    IndirectCall,
    Jump {
        target: u64,
    },
    /// The conditional jump of `if err != nil`, after a call that gave `(pointer, error)`.
    ErrorCheck {
        site: u64,
    },
    /// It reads a word at this offset from that pointer.
    ReadsResult {
        offset: u64,
    },
    Other,
}

#[derive(Clone, Copy)]
struct Instruction {
    start: u64,
    step: Step,
}

impl Function<'_> {
    /// The instructions but for padding, up to the first that does not decode.
    fn instructions(&self) -> Vec<Instruction> {
        match self.architecture {
            Architecture::X86_64 => x86_64::decode(self.code, self.file_offset),
            Architecture::Arm64 => arm64::decode(self.code, self.file_offset),
        }
    }

    /// The file offset of an instruction that every call passes with its arguments still in their
    /// registers. A probe there must be attached with the cookie flag `ENTRY`.
    pub fn entry(&self) -> Result<u64> {
        let site = match self.architecture {
            Architecture::X86_64 => x86_64::entry(self.code, self.file_offset),
            Architecture::Arm64 => arm64::entry(self.code, self.file_offset),
        };
        site.ok_or_else(|| Error::Unexpected(format!("{} does not start as Go functions do", self.name)))
    }

    /// The file offsets of its direct calls of `callee`, where the arguments are in their places.
    pub fn calls_of(&self, callee: &Function) -> Vec<u64> {
        let call = Step::Call { target: callee.file_offset };
        self.instructions().iter().filter(|instruction| instruction.step == call).map(|call| call.start).collect()
    }

    /// The file offset of the jump in `value, err := x.Method(); if err != nil`, where the results
    /// are still in their registers. The function must have exactly one.
    pub fn error_check(&self) -> Result<u64> {
        let instructions = self.instructions();
        let mut sites = instructions.array_windows().filter_map(|[call, check]| match (call.step, check.step) {
            (Step::IndirectCall, Step::ErrorCheck { site }) => Some(site),
            _ => None,
        });
        match (sites.next(), sites.next()) {
            (Some(site), None) => Ok(site),
            _ => Err(Error::Unexpected(format!("{} does not check one call's error as expected", self.name))),
        }
    }

    /// The file offsets of the jumps that check the error of a call which gave `(pointer, error)`, where the
    /// pointer is still in its register. These calls count: those of `callees`, each of which must be among
    /// them, and those of a closure whose result has its field at `field_offset` read next.
    pub fn result_checks(&self, callees: &[Function], field_offset: u64) -> Result<Vec<u64>> {
        let instructions = self.instructions();
        let check_after = |call: usize| {
            let start = match instructions.get(call + 1)?.step {
                Step::Jump { target } => instructions.iter().position(|to| to.start == target)?,
                _ => call + 1,
            };
            match instructions.get(start..)? {
                [Instruction { step: Step::ErrorCheck { site }, .. }, after @ ..] => Some((*site, after)),
                _ => None,
            }
        };
        let reads_field = |instruction: &Instruction| instruction.step == Step::ReadsResult { offset: field_offset };
        let steps = || instructions.iter().map(|instruction| instruction.step).enumerate();
        let calls = |wanted: Step| steps().filter(move |(_, step)| *step == wanted).map(|(index, _)| index);
        let mut sites: Vec<u64> = (calls(Step::IndirectCall).filter_map(check_after))
            .filter_map(|(site, after)| after.iter().take(2).any(reads_field).then_some(site))
            .collect();
        for callee in callees {
            let own = calls(Step::Call { target: callee.file_offset });
            let found: Option<Vec<u64>> = own.map(|call| Some(check_after(call)?.0)).collect();
            sites.extend(found.filter(|found| !found.is_empty()).ok_or_else(|| {
                Error::Unexpected(format!("{} does not check the error of {} as expected", self.name, callee.name))
            })?);
        }
        sites.sort_unstable();
        sites.dedup();
        Ok(sites)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn function(architecture: Architecture, code: &[u8]) -> Function<'_> {
        Function { name: "f".into(), architecture, address: 0, file_offset: 100, code, argument_bytes: 0 }
    }

    fn x86(code: &[u8]) -> Function<'_> {
        function(Architecture::X86_64, code)
    }

    fn arm(words: &[u32]) -> Function<'_> {
        function(Architecture::Arm64, bytemuck::cast_slice(words))
    }

    /// ldr x16, [x28, #16]
    const LOAD_GUARD: u32 = 0xf940_0b90;
    /// cmp sp, x16
    const COMPARE_SP: u32 = 0xeb30_63ff;
    /// cmp x17, x16
    const COMPARE_X17: u32 = 0xeb10_023f;
    const B_LS: u32 = 0x5400_0509;
    /// blr x2; cbz x1, +8
    const CALL_AND_CHECK: [u32; 2] = [0xd63f_0040, 0xb400_0041];

    #[test]
    fn a_push_opcode_inside_an_instruction_is_not_a_push() {
        // cmp rsp, [r14+0x10]; jbe +0x55; push rbp
        assert_eq!(x86(&[0x49, 0x3b, 0x66, 0x10, 0x76, 0x55, 0x55]).entry().unwrap(), 106);
    }

    #[test]
    fn an_entry_after_the_arguments_changed_is_refused() {
        // mov rax, rbx; push rbp
        assert!(x86(&[0x48, 0x89, 0xd8, 0x55]).entry().is_err());
        // sub x1, sp, #0x50
        assert!(arm(&[LOAD_GUARD, 0xd101_43e1, COMPARE_X17, B_LS]).entry().is_err());
    }

    #[test]
    fn an_arm64_entry_is_the_last_branch_of_the_stack_check() {
        assert_eq!(arm(&[LOAD_GUARD, COMPARE_SP, B_LS]).entry().unwrap(), 108);
        // sub x17, sp, #0x50
        assert_eq!(arm(&[LOAD_GUARD, 0xd101_43f1, COMPARE_X17, B_LS]).entry().unwrap(), 112);
        // mov x27, #0x2010; subs x17, sp, x27; b.lo
        assert_eq!(arm(&[LOAD_GUARD, 0xd284_021b, 0xeb3b_63f1, 0x5400_0543, COMPARE_X17, B_LS]).entry().unwrap(), 120);
        assert!(arm(&[LOAD_GUARD, B_LS]).entry().is_err());
        assert!(arm(&[COMPARE_SP, B_LS]).entry().is_err());
    }

    #[test]
    fn only_a_whole_call_of_the_callee_counts() {
        let callee = Function { file_offset: 105, ..x86(&[]) };
        // call +0; mov eax, 0xfffffae8; call +0
        assert_eq!(x86(&[0xe8, 0, 0, 0, 0, 0xb8, 0xe8, 0xfa, 0xff, 0xff, 0xe8, 0, 0, 0, 0]).calls_of(&callee), [100]);
        // bl -4; b -8; bl -12
        let callee = Function { file_offset: 96, ..arm(&[]) };
        assert_eq!(arm(&[0x97ff_ffff, 0x17ff_fffe, 0x97ff_fffd]).calls_of(&callee), [100, 108]);
    }

    #[test]
    fn two_error_checks_are_ambiguous() {
        // call rdx; test rbx, rbx; je +0
        let check = [0xff, 0xd2, 0x48, 0x85, 0xdb, 0x74, 0x00];
        assert_eq!(x86(&check).error_check().unwrap(), 105);
        assert!(x86(&check.repeat(2)).error_check().is_err());
        assert_eq!(arm(&CALL_AND_CHECK).error_check().unwrap(), 104);
        assert!(arm(&CALL_AND_CHECK.repeat(2)).error_check().is_err());
    }

    #[test]
    fn a_result_is_checked_after_its_call_or_where_that_jumps() {
        let callees = [Function { file_offset: 105, ..x86(&[]) }];
        // call +0; jmp +2; call rdx; test rbx, rbx; je +0; call rdx; test rbx, rbx; je +0
        let mut code = vec![0xe8, 0, 0, 0, 0, 0xeb, 0x02];
        code.extend([0xff, 0xd2, 0x48, 0x85, 0xdb, 0x74, 0x00].repeat(2));
        assert_eq!(x86(&code).result_checks(&callees, 0x18).unwrap(), [112]);
        // cmp [rax+0x18], r8
        code.extend([0x4c, 0x39, 0x40, 0x18]);
        assert_eq!(x86(&code).result_checks(&callees, 0x18).unwrap(), [112, 119]);
        assert!(x86(&code[7..]).result_checks(&callees, 0x18).is_err());

        let callees = [Function { file_offset: 96, ..arm(&[]) }];
        // bl -4; b +8
        let mut words = [[0x97ff_ffff, 0x1400_0002], CALL_AND_CHECK, CALL_AND_CHECK].concat();
        assert_eq!(arm(&words).result_checks(&callees, 0x18).unwrap(), [112]);
        // ldr x8, [x0, #0x18]
        words.push(0xf940_0c08);
        assert_eq!(arm(&words).result_checks(&callees, 0x18).unwrap(), [112, 120]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_x86_entry_is_inside_the_function(code in prop::collection::vec(prop_oneof![any::<u8>(), Just(0x55), Just(0x76), Just(0x90)], 0..24)) {
            if let Ok(offset) = x86(&code).entry() {
                prop_assert!(code[offset as usize - 100..].contains(&0x55));
            }
        }

        #[test]
        fn an_arm64_entry_is_a_conditional_branch(rest in prop::collection::vec(prop_oneof![any::<u32>(), Just(COMPARE_SP), Just(B_LS)], 0..6)) {
            let words = [vec![LOAD_GUARD], rest].concat();
            if let Ok(offset) = arm(&words).entry() {
                prop_assert_eq!(words[(offset as usize - 100) / 4] >> 24, 0x54);
            }
        }
    }
}
