//! The rules that keep the probes safe, checked on the committed objects.

use anyhow::Result;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};
use whodid::{capture::ebpf::object, gobin::Architecture};

const TAIL_CALL: u32 = 12;
/// Map lookup, update and delete, the clock, the CPU's number, a tail call, `probe_read_user`,
/// `ringbuf_output`, `ringbuf_query`, and `get_attach_cookie`, which came with Linux 5.15 (include/uapi/linux/bpf.h).
const ALLOWED_HELPERS: [u32; 10] = [1, 2, 3, 5, 8, TAIL_CALL, 112, 130, 134, 174];

fn objects() -> Result<[object::File<'static>; 2]> {
    let (x86_64, arm64) = (object(Architecture::X86_64), object(Architecture::Arm64));
    assert!(x86_64 != arm64, "the two architectures keep their arguments in different registers");
    Ok([object::File::parse(x86_64)?, object::File::parse(arm64)?])
}

fn helpers(code: &[u8]) -> Vec<u32> {
    let calls = code.as_chunks::<8>().0.iter().filter(|instruction| instruction[..2] == [0x85, 0]);
    calls.map(|call| u32::from_le_bytes([call[4], call[5], call[6], call[7]])).collect()
}

#[test]
fn only_old_helpers_that_cannot_write_to_the_server() -> Result<()> {
    for file in objects()? {
        let mut used = vec![];
        for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
            used.extend(helpers(section.data()?));
        }
        used.sort_unstable();
        used.dedup();
        assert_eq!(used, ALLOWED_HELPERS);
    }
    Ok(())
}

#[test]
fn no_program_can_get_a_private_stack_or_be_a_uretprobe() -> Result<()> {
    for file in objects()? {
        let code: Vec<_> = file.sections().filter(|section| section.kind() == SectionKind::Text).collect();
        assert_eq!(code.iter().map(|section| section.name()).collect::<Result<Vec<_>, _>>()?, [".text", "uprobe"]);
        let programs: Vec<_> = file
            .symbols()
            .filter(|symbol| symbol.section_index() == Some(code[1].index()) && symbol.size() > 0)
            .collect();
        assert_eq!(programs.len(), 17);
        for program in programs {
            let instructions = code[1].data_range(program.address(), program.size())?.unwrap();
            assert!(helpers(instructions).contains(&TAIL_CALL), "{}", program.name()?);
        }
    }
    Ok(())
}

#[test]
fn no_map_is_per_cpu() -> Result<()> {
    const HASH_ARRAY_PROGRAMS_LRU_RING: [u8; 5] = [1, 2, 3, 9, 27];
    for file in objects()? {
        let definitions = file.section_by_name("maps").unwrap().data()?.as_chunks::<28>().0;
        assert!(
            !definitions.is_empty()
                && definitions.iter().all(|definition| HASH_ARRAY_PROGRAMS_LRU_RING.contains(&definition[0]))
        );
    }
    Ok(())
}
