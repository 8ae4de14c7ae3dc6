//! Translates a kernel's code into a copy that can use closed pages, through the open view of memory.
//!
//! A thread enters the copy after a fault, and gets past the page, which stays closed to other threads.
//! It then stays in the copy, where each access first asks the `shadow`. One that the shadow allows is
//! made through the open view too, and any other is made as it was written, so that it faults if it must.
//! The thread returns to the original code at a call or a return, and when it has stopped using closed pages.

use std::collections::BTreeMap;
use std::ops::Range;

use offload_instruction::decode;
use offload_instruction::iced_x86::{
    Code, Encoder, FlowControl, IcedError, Instruction, InstructionInfoFactory, MemoryOperand,
    OpAccess, OpKind, Register,
};
use plugin_abi::Address;
use rustc_hash::FxHashMap;
use rustix::mm::{self, MapFlags, ProtFlags};
use strict_plugin::shared::layout::OPEN_VIEW_DISTANCE;

use super::shadow;

/// How many instructions are translated at a time, and the most that they can take.
const MOST_INSTRUCTIONS: usize = 4096;
const MOST_BYTES: usize = 256 * MOST_INSTRUCTIONS;
const ROOM: usize = 16 * MOST_BYTES;

/// `lea rsp, [rsp - 128]` and its inverse. A function may be using that much below the stack pointer.
const SKIP_RED_ZONE: &[u8] = &[0x48, 0x8d, 0x64, 0x24, 0x80];
const RETURN_TO_RED_ZONE: &[u8] = &[0x48, 0x8d, 0xa4, 0x24, 0x80, 0, 0, 0];
/// These take a register's number in their low bits.
const PUSH: u8 = 0x50;
const POP: u8 = 0x58;
/// These are followed by one byte.
const PUSH_BYTE: u8 = 0x6a;
const SHORT_JUMP: u8 = 0xeb;
const JUMP_IF_RCX_IS_ZERO: u8 = 0xe3;
const JUMP_UNLESS_RCX_IS_ONE: u8 = 0xe2;
/// These are followed by a distance of four bytes.
const JUMP: u8 = 0xe9;
const CALL_THROUGH: &[u8] = &[0xff, 0x15];

#[derive(Default)]
pub struct Translations {
    room: Range<Address>,
    /// The instructions in the current room, by their original address.
    copies: FxHashMap<Address, Copied>,
    /// The reverse: for the start of each copy, its end and its original.
    originals: BTreeMap<Address, (Address, Address)>,
}

#[derive(Clone, Copy)]
struct Copied {
    start: Address,
    /// From here, its access is made through the open view without asking.
    step: Option<Address>,
}

impl Translations {
    /// Where a thread goes to make this instruction's access through the open view, if it can.
    pub fn step(&mut self, code: Address) -> Option<Address> {
        if !self.copies.contains_key(&code) {
            self.make_room()?;
            self.translate(code);
        }
        self.copies.get(&code)?.step
    }

    /// The instruction of which this is a part of the copy, or else itself. A copy faults with the
    /// original's registers, except in a step. Only a fatal error can happen there, such as misalignment.
    pub fn original(&self, code: Address) -> Address {
        let found = self.originals.range(..=code).next_back().filter(|(_, (end, _))| code < *end);
        found.map_or(code, |(_, &(_, original))| original)
    }

    /// Called when other code may take the addresses of the originals.
    pub fn forget(&mut self) {
        self.copies.clear();
    }

    fn make_room(&mut self) -> Option<()> {
        if self.room.len() < MOST_BYTES {
            let rights = ProtFlags::READ | ProtFlags::WRITE | ProtFlags::EXEC;
            // SAFETY: a new mapping.
            let room = unsafe {
                mm::mmap_anonymous(std::ptr::null_mut(), ROOM, rights, MapFlags::PRIVATE)
            };
            let start = room.ok()? as Address;
            self.room = start..start + ROOM;
            // The old room may be too far away for a jump.
            self.copies.clear();
        }
        Some(())
    }

    /// Copies what can be reached from an instruction without a call.
    fn translate(&mut self, first: Address) {
        let mut writer = Writer::new(self.room.start);
        let (mut pending, most) = (vec![first], self.copies.len() + MOST_INSTRUCTIONS);
        while let Some(mut code) = pending.pop() {
            if self.copies.contains_key(&code) {
                continue;
            }
            while !self.copies.contains_key(&code) && self.copies.len() < most {
                let (instruction, start) = (decode(code), writer.here());
                let (mut next, mut step) = (instruction.next_ip(), None);
                if instruction.flow_control() == FlowControl::Next {
                    step = writer.copy(&instruction);
                    self.originals.insert(start, (writer.here(), code));
                } else if instruction.is_jcc_short_or_near() {
                    pending.push(writer.branch(&instruction));
                } else if instruction.is_jmp_short_or_near() {
                    next = instruction.near_branch_target();
                } else {
                    break;
                }
                self.copies.insert(code, Copied { start, step });
                code = next as Address;
            }
            writer.jump(&[JUMP], code);
        }
        let bytes = writer.finish(|code| Some(self.copies.get(&code)?.start));
        assert!(bytes.len() <= self.room.len());
        // SAFETY: the room is ours, and no thread has run this part of it.
        unsafe { bytes.as_ptr().copy_to(self.room.start as *mut u8, bytes.len()) };
        self.room.start = (self.room.start + bytes.len()).next_multiple_of(64);
    }
}

/// The machine code of one translation. It begins with the address of [`shadow::check`].
struct Writer {
    start: Address,
    bytes: Vec<u8>,
    /// Where each jump ends in `bytes`, and its target in the original.
    jumps: Vec<(usize, Address)>,
    factory: InstructionInfoFactory,
    encoder: Encoder,
}

impl Writer {
    fn new(start: Address) -> Self {
        let bytes = (shadow::check as *const () as Address).to_le_bytes().into();
        let (factory, encoder) = (InstructionInfoFactory::new(), Encoder::new(64));
        Self { start, bytes, jumps: Vec::new(), factory, encoder }
    }

    fn here(&self) -> Address {
        self.start + self.bytes.len()
    }

    fn jump(&mut self, opcode: &[u8], target: Address) {
        self.bytes.extend(opcode.iter().chain(&[0; 4]));
        self.jumps.push((self.bytes.len(), target));
    }

    /// Copies a conditional jump, and returns its target.
    fn branch(&mut self, original: &Instruction) -> Address {
        // The conditions are numbered from one, in the order of their opcodes.
        let opcode = [0x0f, 0x80 + original.condition_code() as u8 - 1];
        self.jump(&opcode, original.near_branch_target() as Address);
        original.near_branch_target() as Address
    }

    /// Points each jump at the copy of its target, or else back to the original.
    fn finish(mut self, copy_of: impl Fn(Address) -> Option<Address>) -> Vec<u8> {
        for (end, target) in std::mem::take(&mut self.jumps) {
            let target = copy_of(target).unwrap_or_else(|| {
                let exit = self.here();
                self.bytes.extend(far_jump(target as u64));
                exit
            });
            self.bytes[end - 4..end].copy_from_slice(&distance(self.start + end, target));
        }
        self.bytes
    }

    /// Copies an instruction that does not jump. Returns its [`Copied::step`].
    fn copy(&mut self, original: &Instruction) -> Option<Address> {
        let Some((question, step)) = self.question_and_step(original) else {
            let unchanged = self.unchanged(original, self.here());
            self.bytes.extend(unchanged);
            return None;
        };
        self.bytes.extend(question.iter().chain(CALL_THROUGH));
        self.bytes.extend(distance(self.here() + 4, self.start));

        // The three answers of `shadow::check` follow, each of which first undoes the question.
        let restore = [&[POP | Register::RCX.number() as u8], RETURN_TO_RED_ZONE].concat();
        let leave = [&restore[..], &far_jump(original.ip())].concat();
        let place = self.here() + 4 + leave.len() + restore.len();
        let skip = [SHORT_JUMP, (restore.len() + step.len()) as u8];
        let miss = [&restore[..], &self.unchanged(original, place), &skip].concat();
        self.bytes.extend([JUMP_IF_RCX_IS_ZERO, 2 + leave.len() as u8]);
        self.bytes.extend([JUMP_UNLESS_RCX_IS_ONE, (leave.len() + miss.len()) as u8]);
        self.bytes.extend([leave, miss, restore].concat());
        let start = self.here();
        self.bytes.extend(step);
        Some(start)
    }

    /// The same instruction at another place. If its data is too far from there, a jump to the original.
    fn unchanged(&mut self, original: &Instruction, place: Address) -> Vec<u8> {
        if original.is_ip_rel_memory_operand() {
            return self.encode(Ok(*original), place).unwrap_or_else(|| far_jump(original.ip()));
        }
        // SAFETY: it has just been decoded from there.
        unsafe { std::slice::from_raw_parts(original.ip() as *const u8, original.len()) }.into()
    }

    /// The code that passes an instruction's access to [`shadow::check`], and the code that makes it
    /// through the open view. The second changes no flag or register that the original does not.
    fn question_and_step(&mut self, original: &Instruction) -> Option<(Vec<u8>, Vec<u8>)> {
        use Register::{FS, GS, RAX, RBP, RBX, RCX, RDI, RDX, RSI, RSP};
        original.op_kinds().find(|&kind| kind == OpKind::Memory)?;
        let info = self.factory.info(original);
        let is_free = |register: &Register| {
            info.used_registers().iter().all(|used| used.register().full_register() != *register)
        };
        let &[operand] = info.used_memory() else { return None };
        if matches!(original.memory_segment(), FS | GS) || original.is_vsib() || !is_free(&RSP) {
            return None;
        }
        // These need no prefix, which would rule out the high-byte registers.
        let mut free = [RSI, RDI, RBX, RCX, RDX, RAX, RBP].into_iter().filter(is_free);
        let (address, offset) = (free.next()?, free.next()?);
        let push = |register: Register| [PUSH | register.number() as u8];

        let only_writes = matches!(operand.access(), OpAccess::Write | OpAccess::CondWrite);
        let width = shadow::width(operand.memory_size().size(), only_writes);
        let find = self.encode(find_address(original, RCX), 0)?;
        let question = [SKIP_RED_ZONE, &push(RCX), &find, &[PUSH_BYTE, width as u8]].concat();

        let mut moved = *original;
        moved.set_memory_base(address);
        moved.set_memory_index(offset);
        moved.set_memory_index_scale(1);
        moved.set_memory_displacement64(0);
        moved.set_memory_displ_size(0);
        let set_offset =
            Instruction::with2(Code::Mov_r64_imm64, offset, -(OPEN_VIEW_DISTANCE as i64));
        let step = [
            SKIP_RED_ZONE,
            &push(address),
            &push(offset),
            &self.encode(find_address(original, address), 0)?,
            &self.encode(set_offset, 0)?,
            &self.encode(Ok(moved), 0)?,
            &[offset, address].map(|register| POP | register.number() as u8),
            RETURN_TO_RED_ZONE,
        ];
        Some((question, step.concat()))
    }

    fn encode(
        &mut self,
        instruction: Result<Instruction, IcedError>,
        place: Address,
    ) -> Option<Vec<u8>> {
        let result = self.encoder.encode(&instruction.ok()?, place as u64);
        Some(self.encoder.take_buffer()).filter(|_| result.is_ok())
    }
}

/// Puts the address of an instruction's memory operand in a register, wherever it runs.
fn find_address(original: &Instruction, register: Register) -> Result<Instruction, IcedError> {
    if original.is_ip_rel_memory_operand() {
        return Instruction::with2(Code::Mov_r64_imm64, register, original.ip_rel_memory_address());
    }
    let place = MemoryOperand::with_base_index_scale_displ_size(
        original.memory_base(),
        original.memory_index(),
        original.memory_index_scale(),
        original.memory_displacement64() as i64,
        8,
    );
    Instruction::with2(Code::Lea_r64_m, register, place)
}

fn far_jump(target: u64) -> Vec<u8> {
    const JUMP_TO_NEXT_WORD: &[u8] = &[0xff, 0x25, 0, 0, 0, 0];
    [JUMP_TO_NEXT_WORD, &target.to_le_bytes()].concat()
}

/// Both addresses are in one room.
fn distance(from: Address, to: Address) -> [u8; 4] {
    (to.wrapping_sub(from) as i32).to_le_bytes()
}
