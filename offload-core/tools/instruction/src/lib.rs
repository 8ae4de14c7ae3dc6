//! What a faulting x86-64 instruction does to memory. The checker needs that both in the process that
//! runs kernels and in the program's own.

#![cfg(target_arch = "x86_64")]

mod registers;
mod value;

use std::ops::Range;

pub use iced_x86;
use iced_x86::{
    Decoder, DecoderError, DecoderOptions, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    Register, UsedMemory,
};
use plugin_abi::Address;
use plugin_abi::strict::{Action, PAGE};

pub use self::registers::Registers;

const LONGEST_INSTRUCTION: usize = 15;

pub struct Decoded {
    pub instruction: Instruction,
    operands: Vec<UsedMemory>,
    /// What the instructions after it do with a value that it loads.
    read: Action,
    /// The C library's string functions read beyond their data, within a page, and ignore that.
    may_read_ahead: bool,
}

/// The memory that one operand uses, in one execution of its instruction.
pub struct Operand {
    pub bytes: Range<Address>,
    pub read: Option<Action>,
    pub writes: bool,
    /// All these bytes are used. If not, only some of them may be.
    pub is_exact: bool,
}

impl Decoded {
    /// `is_library` says that the code may be the C library's.
    pub fn new(code: Address, is_library: bool) -> Self {
        let instruction = decode(code);
        let operands = InstructionInfoFactory::new().info(&instruction).used_memory().to_vec();
        let read = value::follow_value(instruction, decode);
        let may_read_ahead = is_library && read != Action::ReadAndCopy;
        Self { instruction, operands, read, may_read_ahead }
    }

    /// The operands whose addresses follow from the general registers.
    pub fn operands(&self, saved: &Registers) -> impl Iterator<Item = Operand> {
        self.operands.iter().filter_map(|operand| self.operand(operand, saved))
    }

    /// The operand that faulted at `address`.
    pub fn faulting_operand(&self, saved: &Registers, address: Option<Address>) -> Operand {
        let found = self.operands(saved).find(|operand| match address {
            Some(address) => operand.bytes.contains(&address),
            None => operand.bytes.start >> 47 != 0,
        });
        found.unwrap_or_else(|| {
            let (start, writes) = (address.unwrap_or(Address::MAX - 1), saved.was_writing());
            let read = (!writes).then_some(Action::Read);
            Operand { bytes: start..start + 1, read, writes, is_exact: false }
        })
    }

    fn operand(&self, operand: &UsedMemory, saved: &Registers) -> Option<Operand> {
        let instruction = &self.instruction;
        let start = operand.virtual_address(0, |register, _, _| saved.get(register))? as Address;
        let size = match instruction.is_string_instruction() && instruction.has_rep_prefix() {
            true => instruction.memory_size().size().checked_mul(saved.get(Register::RCX)? as _)?,
            false => operand.memory_size().size(),
        };
        let (reads, writes) = (is_read(operand.access()), is_write(operand.access()));
        let is_exact = !is_masked(instruction) && (writes || size == 1 || !self.may_read_ahead);
        Some(Operand {
            bytes: start..start.checked_add(size)?,
            read: reads.then_some(self.read),
            writes,
            is_exact,
        })
    }
}

/// `code` must be one that a running thread has reached or can reach.
pub fn decode(code: Address) -> Instruction {
    let attempt = |size| {
        // SAFETY: it is code that a running thread has reached or can reach. The next page is read
        // only if the instruction goes on there.
        let bytes = unsafe { std::slice::from_raw_parts(code as *const u8, size) };
        let mut decoder = Decoder::with_ip(64, bytes, code as u64, DecoderOptions::NONE);
        (decoder.decode(), decoder.last_error())
    };
    match attempt(LONGEST_INSTRUCTION.min(PAGE - code % PAGE)) {
        (_, DecoderError::NoMoreBytes) => attempt(LONGEST_INSTRUCTION).0,
        (instruction, _) => instruction,
    }
}

fn is_read(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Read | CondRead | ReadWrite | ReadCondWrite)
}

fn is_write(access: OpAccess) -> bool {
    use OpAccess::*;
    matches!(access, Write | CondWrite | ReadWrite | ReadCondWrite)
}

fn is_masked(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    instruction.has_op_mask()
        || matches!(
            instruction.mnemonic(),
            Vmaskmovps | Vmaskmovpd | Vpmaskmovd | Vpmaskmovq | Maskmovdqu | Vmaskmovdqu
        )
}
