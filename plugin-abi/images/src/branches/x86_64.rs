//! x86-64.

use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Opcode, Operand, RegSpec};

use super::Step;

/// `None` if the instruction at the start of `bytes` may lead anywhere.
pub fn step(bytes: &[u8], address: u64) -> Option<Step> {
    let Ok(instruction) = InstDecoder::default().decode_slice(bytes) else {
        return Some(Step { next: Some(address + vector_length(bytes)?), ..Step::default() });
    };
    let next = address + instruction.len().to_const();
    let relative = |offset: i32| next.wrapping_add_signed(offset.into());
    let place = |position| match instruction.operand(position) {
        Operand::Disp { base: RegSpec::RIP, disp } => Some(relative(disp)),
        Operand::MemDeref { base: RegSpec::RIP } => Some(next),
        _ => None,
    };
    let opcode = instruction.opcode();
    let mut step = Step { next: (opcode != Opcode::JMP).then_some(next), ..Step::default() };
    step.is_call = opcode == Opcode::CALL;
    match opcode {
        Opcode::RETURN | Opcode::INT | Opcode::UD0 | Opcode::UD1 | Opcode::UD2 => step.next = None,
        Opcode::JMPF | Opcode::CALLF | Opcode::RETF | Opcode::XBEGIN => return None,
        Opcode::LEA => step.mention = place(1),
        _ if is_branch(opcode) => match instruction.operand(0) {
            Operand::ImmediateI8 { imm } => step.branch = Some(relative(imm.into())),
            Operand::ImmediateI32 { imm } => step.branch = Some(relative(imm)),
            _ => step.slot = Some(place(0)?),
        },
        _ => {}
    }
    Some(step)
}

/// The length of an instruction with a VEX or EVEX prefix, none of which branches. The decoder
/// lacks some of AVX-512's, such as those on masks.
fn vector_length(bytes: &[u8]) -> Option<u64> {
    const MOV: u8 = 0x8b;
    let (prefix, map) = match *bytes {
        [0xc5, ..] => (2, 1),
        [0xc4, bits, ..] => (3, bits & 0x1f),
        [0x62, bits, ..] => (4, bits & 0x7),
        _ => return None,
    };
    let &[opcode, modrm, sib] = bytes.get(prefix..)?.first_chunk()?;
    let immediate = match (map, opcode) {
        (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => 1,
        (1 | 2, _) => 0,
        _ => return None,
    };
    // The opcode and the operands take as many bytes as in a `mov`.
    let mov = InstDecoder::default().decode_slice(&[MOV, modrm, sib, 0, 0, 0, 0]).ok()?;
    Some(prefix as u64 + mov.len().to_const() + immediate)
}

fn is_branch(opcode: Opcode) -> bool {
    use Opcode::{CALL, JECXZ, JMP, JRCXZ, LOOP, LOOPNZ, LOOPZ};
    opcode.is_jcc() || matches!(opcode, CALL | JMP | JECXZ | JRCXZ | LOOP | LOOPNZ | LOOPZ)
}
