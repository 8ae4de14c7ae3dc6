//! Copies of single instructions that use the open view of memory, and then jump back.
//!
//! A thread that is sent through one gets past a closed page, which stays closed to other threads.

use offload_instruction::iced_x86::{
    Code, Encoder, FlowControl, IcedError, Instruction, InstructionInfoFactory, MemoryOperand,
    OpKind, Register,
};
use plugin_abi::Address;
use rustix::mm::{self, MapFlags, ProtFlags};
use strict_plugin::shared::layout::OPEN_VIEW_DISTANCE;

const ROOM: usize = 1 << 20;
/// The bytes below the stack pointer that a function may be using.
const RED_ZONE: i64 = 128;

#[derive(Default)]
pub struct Trampolines {
    next: Address,
    end: Address,
}

impl Trampolines {
    /// `None` if the instruction cannot be moved.
    pub fn make(&mut self, instruction: &Instruction) -> Option<Address> {
        let mut factory = InstructionInfoFactory::new();
        let info = factory.info(instruction);
        // These need no prefix, which would rule out the high-byte registers.
        use Register::{RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
        let is_free = |register: &Register| {
            info.used_registers().iter().all(|used| used.register().full_register() != *register)
        };
        let is_movable = instruction.flow_control() == FlowControl::Next
            && instruction.op_kinds().any(|kind| kind == OpKind::Memory)
            && !matches!(instruction.memory_segment(), Register::FS | Register::GS)
            && !instruction.is_vsib()
            && is_free(&RSP);
        let mut free = [RSI, RDI, RBX, RCX, RDX, RAX, RBP].into_iter().filter(is_free);
        let scratch = [free.next()?, free.next()?];
        let code = assemble(instruction, scratch).ok().filter(|_| is_movable)?;
        self.store(&code)
    }

    fn store(&mut self, code: &[u8]) -> Option<Address> {
        if self.end - self.next < code.len() {
            let rights = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
            // SAFETY: a new mapping.
            let room = unsafe {
                mm::mmap_anonymous(std::ptr::null_mut(), ROOM, rights, MapFlags::PRIVATE)
            };
            self.next = room.ok()? as Address;
            self.end = self.next + ROOM;
        }
        let start = self.next;
        // SAFETY: the room is ours, and no thread has run this part of it.
        unsafe { std::ptr::copy_nonoverlapping(code.as_ptr(), start as *mut u8, code.len()) };
        self.next = (start + code.len()).next_multiple_of(64);
        Some(start)
    }
}

/// The result may lie anywhere, and changes no flag or register that the original does not.
fn assemble(
    original: &Instruction,
    [address, distance]: [Register; 2],
) -> Result<Vec<u8>, IcedError> {
    let move_stack = |bytes| {
        let place = MemoryOperand::with_base_displ(Register::RSP, bytes);
        Instruction::with2(Code::Lea_r64_m, Register::RSP, place)
    };
    let find_address = if original.is_ip_rel_memory_operand() {
        Instruction::with2(Code::Mov_r64_imm64, address, original.ip_rel_memory_address())
    } else {
        let place = MemoryOperand::with_base_index_scale_displ_size(
            original.memory_base(),
            original.memory_index(),
            original.memory_index_scale(),
            original.memory_displacement64() as i64,
            8,
        );
        Instruction::with2(Code::Lea_r64_m, address, place)
    };
    let mut moved = *original;
    moved.set_memory_base(address);
    moved.set_memory_index(distance);
    moved.set_memory_index_scale(1);
    moved.set_memory_displacement64(0);
    moved.set_memory_displ_size(0);

    let mut encoder = Encoder::new(64);
    for instruction in [
        move_stack(-RED_ZONE),
        Instruction::with1(Code::Push_r64, address),
        Instruction::with1(Code::Push_r64, distance),
        find_address,
        Instruction::with2(Code::Mov_r64_imm64, distance, -(OPEN_VIEW_DISTANCE as i64)),
        Ok(moved),
        Instruction::with1(Code::Pop_r64, distance),
        Instruction::with1(Code::Pop_r64, address),
        move_stack(RED_ZONE),
    ] {
        encoder.encode(&instruction?, 0)?;
    }
    const JUMP_TO_NEXT_WORD: [u8; 6] = [0xff, 0x25, 0, 0, 0, 0];
    Ok([&encoder.take_buffer()[..], &JUMP_TO_NEXT_WORD, &original.next_ip().to_le_bytes()].concat())
}
