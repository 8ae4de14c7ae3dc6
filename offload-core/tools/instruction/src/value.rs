//! What becomes of the value that an instruction loads.

use iced_x86::{
    FlowControl, Instruction, InstructionInfo, InstructionInfoFactory, OpAccess, OpKind, Register,
};
use plugin_abi::Address;
use plugin_abi::strict::Action;

use crate::{is_masked, is_read, is_write};

/// How many instructions are searched for the use of a loaded value.
const LOOK_AHEAD: usize = 24;

/// What an instruction does with a value that it takes.
#[derive(PartialEq)]
enum Effect {
    Move,
    Mask,
    Test,
    Calculate,
}

fn effect(instruction: &Instruction) -> Effect {
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let name = name.strip_prefix('v').unwrap_or(&name);
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    let sets_bits =
        name == "or" && !matches!(instruction.op1_kind(), OpKind::Register | OpKind::Memory);
    let selects = ["and", "pand", "blend", "pblend", "cmov", "btr", "bts", "pternlog", "xchg"];
    if sets_bits || starts(&selects) || is_masked(instruction) {
        Effect::Mask
    } else if starts(&[
        "mov", "push", "unpck", "punpck", "shuf", "pshuf", "pinsr", "insert", "perm",
    ]) {
        Effect::Move
    } else if name == "cmp" || starts(&["test", "ucomis", "comis", "ptest"]) {
        Effect::Test
    } else {
        Effect::Calculate
    }
}

/// Follows what `load` reads through the registers, until it is stored, tested or lost.
///
/// Compilers load values that the source does not read: ahead of a branch, or to merge a bit-field
/// in. So only a use before any branch or selection counts as one.
pub fn follow_value(load: Instruction, decode: impl Fn(Address) -> Instruction) -> Action {
    let mut factory = InstructionInfoFactory::new();
    let (mut instruction, mut holders) = (load, Vec::new());
    let (mut is_used, mut has_branched) = (false, false);
    for position in 0..LOOK_AHEAD {
        let info = factory.info(&instruction);
        let takes_value =
            position == 0 || registers(info, is_read).any(|read| holders.contains(&read));
        let is_address = addresses_with(info, &holders);
        let written: Vec<_> = registers(info, is_write).collect();
        holders.retain(|holder| !written.contains(holder));
        if takes_value {
            let effect = effect(&instruction);
            if effect == Effect::Mask {
                return Action::ReadAndMask;
            }
            is_used |= (effect != Effect::Move || is_address) && !has_branched;
            if effect == Effect::Test || is_address {
                break;
            }
            if info.used_memory().iter().any(|memory| is_write(memory.access())) {
                return if is_used {
                    Action::ReadAndUse
                } else {
                    copy_unless(effect != Effect::Move)
                };
            }
            if effect != Effect::Move && has_branched {
                break;
            }
            holders.extend(written);
        }
        let next = match instruction.flow_control() {
            FlowControl::Next => instruction.next_ip(),
            FlowControl::UnconditionalBranch => instruction.near_branch_target(),
            FlowControl::ConditionalBranch if !is_used => {
                has_branched = true;
                instruction.next_ip()
            }
            FlowControl::Call | FlowControl::IndirectCall => {
                is_used |= !has_branched && holders.iter().any(is_argument);
                break;
            }
            _ => break,
        };
        if holders.is_empty() {
            break;
        }
        instruction = decode(next as Address);
    }
    if is_used { Action::ReadAndUse } else { Action::Read }
}

fn copy_unless(is_changed: bool) -> Action {
    if is_changed { Action::Read } else { Action::ReadAndCopy }
}

fn registers(
    info: &InstructionInfo,
    wanted: fn(OpAccess) -> bool,
) -> impl Iterator<Item = Register> {
    let used = info.used_registers().iter().filter(move |used| wanted(used.access()));
    used.map(|used| used.register().full_register())
}

fn addresses_with(info: &InstructionInfo, holders: &[Register]) -> bool {
    let parts = info.used_memory().iter().flat_map(|memory| [memory.base(), memory.index()]);
    parts.map(Register::full_register).any(|register| holders.contains(&register))
}

fn is_argument(register: &Register) -> bool {
    use Register::*;
    matches!(register, RDI | RSI | RDX | RCX | R8 | R9 | ZMM0 | ZMM1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LONGEST_INSTRUCTION, decode};

    fn action(code: &[u8]) -> Action {
        let code = [code, &[0xc3; LONGEST_INSTRUCTION]].concat();
        follow_value(decode(code.as_ptr() as Address), decode)
    }

    #[test]
    fn only_a_certain_use_of_a_loaded_value_counts() {
        let load = [0x8b, 0x07]; // mov eax, [rdi]
        let store = [0x89, 0x06]; // mov [rsi], eax
        let add = [0x83, 0xc0, 0x02]; // add eax, 2
        let and = [0x83, 0xe0, 0xf8]; // and eax, -8
        let branch = [0x74, 0x03]; // je over the next instruction
        let clear = [0x31, 0xc0]; // xor eax, eax
        assert_eq!(action(&[&load[..], &store].concat()), Action::ReadAndCopy);
        assert_eq!(action(&[&load[..], &add, &store].concat()), Action::ReadAndUse);
        assert_eq!(action(&[&load[..], &add, &and, &store].concat()), Action::ReadAndMask);
        assert_eq!(action(&[&load[..], &branch, &add, &store].concat()), Action::Read);
        assert_eq!(action(&[&load[..], &clear, &add, &store].concat()), Action::Read);
        assert_eq!(action(&[0x01, 0x07]), Action::ReadAndUse); // add [rdi], eax
        assert_eq!(action(&[0x80, 0x0f, 0x01]), Action::ReadAndMask); // or byte [rdi], 1
    }
}
