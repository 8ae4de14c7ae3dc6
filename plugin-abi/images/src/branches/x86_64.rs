//! x86-64, from the opcode maps in appendix A of Intel's manual, volume 2.
//!
//! An instruction is prefixes, an opcode, perhaps a ModRM byte with its address, and an immediate.
//! Only their lengths and the few opcodes that branch matter here. A full decoder would add over
//! 100 KB to the runtime, or time to a program's first region, so one serves only to test this.

use super::Step;

/// The opcode maps: that of one byte, and those that follow `0f`, `0f 38` and `0f 3a`.
const PLAIN: u8 = 0;
const MAP_0F: u8 = 1;
const MAP_0F38: u8 = 2;
const MAP_0F3A: u8 = 3;

/// `None` if the instruction at the start of `bytes` may lead anywhere, or is not known.
pub fn step(bytes: &[u8], address: u64) -> Option<Step> {
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
    let (map, opcode, operands) = match *rest {
        [0x0f, 0x38, opcode, ref operands @ ..] => (MAP_0F38, opcode, operands),
        [0x0f, 0x3a, opcode, ref operands @ ..] => (MAP_0F3A, opcode, operands),
        [0x0f, opcode, ref operands @ ..] => (MAP_0F, opcode, operands),
        [0xc4 | 0xc5 | 0x62, ..] => {
            let length = prefixes.len() + vector_length(rest)?;
            return Some(Step { next: Some(address + length as u64), ..Step::default() });
        }
        [opcode, ref operands @ ..] => (PLAIN, opcode, operands),
        [] => return None,
    };
    // In some opcodes, these bits of the ModRM byte choose the operation.
    let operation = operands.first().map_or(0, |modrm| modrm >> 3 & 7);
    let (has_modrm, immediate) = operands_of(map, opcode, operation, prefixes)?;
    let (modrm, rest) = operands.split_at(if has_modrm { modrm_length(operands)? } else { 0 });
    let next = address + (bytes.len() - rest.len() + immediate) as u64;
    let relative = |offset: &[u8]| match *offset {
        [byte] => Some(next.wrapping_add_signed(byte.cast_signed().into())),
        _ => Some(next.wrapping_add_signed(i32::from_le_bytes(offset.try_into().ok()?).into())),
    };
    let immediate = rest.get(..immediate)?;
    let is_near =
        |modrm| modrm & 0xc7 == 5 && !prefixes.iter().any(|it| matches!(it, 0x64 | 0x65 | 0x67));
    let place = modrm.split_first().filter(|it| is_near(it.0)).and_then(|it| relative(it.1));

    let mut step = Step { next: Some(next), ..Step::default() };
    match (map, opcode, operation) {
        // ret, int, ud0 to ud2
        (PLAIN, 0xc2 | 0xc3 | 0xcc | 0xcd, _) | (MAP_0F, 0x0b | 0xb9 | 0xff, _) => step.next = None,
        // jcc, loop, jrcxz
        (PLAIN, 0x70..=0x7f | 0xe0..=0xe3, _) | (MAP_0F, 0x80..=0x8f, _) => {
            step.branch = relative(immediate);
        }
        // call, jmp
        (PLAIN, 0xe8, _) => (step.is_call, step.branch) = (true, relative(immediate)),
        (PLAIN, 0xe9 | 0xeb, _) => (step.next, step.branch) = (None, relative(immediate)),
        (PLAIN, 0xff, 2) => (step.is_call, step.slot) = (true, Some(place?)),
        (PLAIN, 0xff, 4) => (step.next, step.slot) = (None, Some(place?)),
        // lea
        (PLAIN, 0x8d, _) => step.mention = place,
        _ => {}
    }
    Some(step)
}

/// Whether an opcode has a ModRM byte, and the length of its immediate. `None` for those that are
/// invalid or only for the operating system, and for far branches and transactions.
fn operands_of(map: u8, opcode: u8, operation: u8, prefixes: &[u8]) -> Option<(bool, usize)> {
    let is_wide = matches!(prefixes, [.., 0x48..=0x4f]);
    let word = if prefixes.contains(&0x66) && !is_wide { 2 } else { 4 };
    Some(match (map, opcode) {
        (PLAIN, ..0x40) => *[(true, 0), (true, 0), (true, 0), (true, 0), (false, 1), (false, word)]
            .get(usize::from(opcode & 7))?,
        (PLAIN, 0x50..=0x5f | 0x90..=0x99 | 0x9b..=0x9f | 0xa4..=0xa7 | 0xaa..=0xaf)
        | (PLAIN, 0xc3 | 0xc9 | 0xcc | 0xd7 | 0xf4 | 0xf5 | 0xf8..=0xfd) => (false, 0),
        (PLAIN, 0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe3 | 0xeb) => (false, 1),
        (PLAIN, 0xc2) => (false, 2),
        (PLAIN, 0xc8) => (false, 3),
        (PLAIN, 0xb8..=0xbf) if is_wide => (false, 8),
        (PLAIN, 0x68 | 0xa9 | 0xb8..=0xbf) => (false, word),
        (PLAIN, 0xa0..=0xa3) => (false, if prefixes.contains(&0x67) { 4 } else { 8 }),
        // Processors disagree on a branch of 16 bits.
        (PLAIN, 0xe8 | 0xe9) | (MAP_0F, 0x80..=0x8f) if word == 4 => (false, 4),
        (PLAIN, 0x8f | 0xc6 | 0xc7) if operation != 0 => return None,
        (PLAIN, 0xff) if operation == 3 || operation == 5 => return None,
        (PLAIN, 0xf6 | 0xf7) if operation > 1 => (true, 0),
        (PLAIN, 0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xfe | 0xff) => (true, 0),
        (PLAIN, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6 | 0xf6) => (true, 1),
        (PLAIN, 0x69 | 0x81 | 0xc7 | 0xf7) => (true, word),

        (MAP_0F, 0x05 | 0x0b | 0x31 | 0x77 | 0xa2 | 0xc8..=0xcf) => (false, 0),
        (MAP_0F, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (MAP_0F3A, _) => {
            (true, 1)
        }
        // AMD's extrq and insertq
        (MAP_0F, 0x78) if prefixes.contains(&0x66) || prefixes.contains(&0xf2) => (true, 2),
        (MAP_0F, 0x01 | 0x0d | 0x10..=0x1f | 0x28..=0x2f | 0x40..=0x76 | 0x79..=0x7f)
        | (MAP_0F, 0x90..=0x9f | 0xa3 | 0xa5 | 0xab | 0xad..=0xc7 | 0xd0..)
        | (MAP_0F38, _) => (true, 0),
        _ => return None,
    })
}

/// The length of an instruction with a VEX or EVEX prefix, none of which branches.
fn vector_length(bytes: &[u8]) -> Option<usize> {
    let (prefix, map) = match *bytes {
        [0xc5, ..] => (2, MAP_0F),
        [0xc4, bits, ..] => (3, bits & 0x1f),
        [0x62, bits, ..] => (4, bits & 0x7),
        _ => return None,
    };
    let (&opcode, operands) = bytes.get(prefix..)?.split_first()?;
    let immediate = match (map, opcode) {
        // vzeroupper
        (MAP_0F, 0x77) => return Some(prefix + 1),
        (MAP_0F, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (MAP_0F3A, _) => 1,
        // The last two maps are those of AVX-512's half precision.
        (MAP_0F | MAP_0F38 | 5 | 6, _) => 0,
        _ => return None,
    };
    Some(prefix + 1 + modrm_length(operands)? + immediate)
}

/// The length of a ModRM byte and of the address that follows it, if `bytes` hold all of that.
fn modrm_length(bytes: &[u8]) -> Option<usize> {
    let (mode, register) = (bytes.first()? >> 6, bytes[0] & 7);
    let has_index = mode != 3 && register == 4;
    let base = if has_index { bytes.get(1)? & 7 } else { register };
    let displacement = match (mode, base) {
        (0, 5) | (2, _) => 4,
        (1, _) => 1,
        _ => 0,
    };
    Some(1 + usize::from(has_index) + displacement).filter(|&length| length <= bytes.len())
}

#[cfg(test)]
mod tests {
    use goblin::elf::Elf;
    use iced_x86::{Decoder, FlowControl, Instruction, Mnemonic, Register};

    use super::*;

    const ADDRESS: u64 = 1 << 40;

    fn expected(it: &Instruction) -> Option<Step> {
        let is_near = it.memory_base() == Register::RIP
            && !matches!(it.segment_prefix(), Register::FS | Register::GS);
        let place = is_near.then(|| it.ip_rel_memory_address());
        let (next, branch) = (Some(it.next_ip()), Some(it.near_branch_target()));
        let plain = Step { next, ..Step::default() };
        Some(match it.flow_control() {
            FlowControl::Return | FlowControl::Interrupt | FlowControl::Exception => {
                Step::default()
            }
            FlowControl::ConditionalBranch => Step { branch, ..plain },
            FlowControl::UnconditionalBranch => Step { branch, ..Step::default() },
            FlowControl::Call if it.is_call_near() => Step { branch, is_call: true, ..plain },
            FlowControl::IndirectBranch => Step { slot: Some(place?), ..Step::default() },
            FlowControl::IndirectCall => Step { slot: Some(place?), is_call: true, ..plain },
            _ => Step { mention: place.filter(|_| it.mnemonic() == Mnemonic::Lea), ..plain },
        })
    }

    #[test]
    fn each_opcode_is_read_as_a_full_decoder_reads_it_or_is_refused() {
        let legacy: [&[u8]; 9] = [
            &[],
            &[0x66],
            &[0x67],
            &[0x64],
            &[0xf2],
            &[0xf3],
            &[0x48],
            &[0x66, 0x48],
            &[0x48, 0x66],
        ];
        let maps: [&[u8]; 4] = [&[], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
        let mut starts =
            Vec::from_iter(legacy.iter().flat_map(|it| maps.map(|map| [it, map].concat())));
        for (map, prefix) in (0..8).flat_map(|map| (0..4).map(move |prefix| (map, prefix))) {
            starts.extend([
                vec![0xc4, 0xe0 | map, 0x78 | prefix],
                vec![0x62, 0xf0 | map, 0x7c | prefix, 8],
            ]);
        }
        starts.extend((0..4).map(|prefix| vec![0xc5, 0xf8 | prefix]));
        let addresses = [0x00, 0x04, 0x05, 0x44, 0x80, 0xc0];
        let mut known = 0;
        for (start, opcode) in
            starts.iter().flat_map(|it| (0..=255).map(move |opcode| (it, opcode)))
        {
            for modrm in (0..8).flat_map(|operation| addresses.map(|it| it | operation << 3)) {
                let bytes = [start, &[opcode, modrm, 0xe5][..], &[0x81; 12]].concat();
                let whole = Decoder::with_ip(64, &bytes, ADDRESS, 0).decode();
                // An invalid instruction faults, so it does not matter what is made of it.
                if let Some(step) = step(&bytes, ADDRESS).filter(|_| !whole.is_invalid()) {
                    assert_eq!(Some(step), expected(&whole), "{bytes:x?}");
                    known += 1;
                }
            }
        }
        assert!(known > 100_000, "{known}");
    }

    #[test]
    fn no_instruction_of_a_real_program_is_refused() -> anyhow::Result<()> {
        let file = std::fs::read(std::env::current_exe()?)?;
        let elf = Elf::parse(&file)?;
        let text = elf.section_headers.iter().find(|it| &elf.shdr_strtab[it.sh_name] == ".text");
        let code = &file[text.and_then(|text| text.file_range()).unwrap()];
        for it in Decoder::with_ip(64, code, ADDRESS, 0) {
            let bytes = &code[(it.ip() - ADDRESS) as usize..][..it.len()];
            assert_eq!(step(bytes, it.ip()), expected(&it), "{bytes:x?}");
            // Bytes that end too soon must not make it panic.
            step(&bytes[..it.len() - 1], it.ip());
        }
        Ok(())
    }
}
