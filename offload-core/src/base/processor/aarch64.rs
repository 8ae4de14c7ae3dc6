//! 64-bit Arm.

use goblin::elf::reloc::{R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT};

use super::Step;

pub const SLOT_RELOCATIONS: [u32; 2] = [R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT];

pub type ArgumentRegisters = [usize; 8];

/// How many instructions may lie between the two that make an address.
const FARTHEST_PARTNER: usize = 64;

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { std::arch::asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack)) };
    pointer
}

/// `None` if the instruction at the start of `bytes` may lead anywhere. Every instruction is one
/// word, and all that branch are in one group of the encoding, so this needs no decoder.
pub fn step(bytes: &[u8], address: u64) -> Option<Step> {
    const RETURNS: [u32; 3] = [0xd65f_03c0, 0xd65f_0bff, 0xd65f_0fff];
    let mut words = bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
    let word = words.next()?;
    let is = |mask: u32, value: u32| word & mask == value;
    let signed =
        |lowest: u32, bits: u32| i64::from((word << (32 - lowest - bits)) as i32 >> (32 - bits));
    let target = |lowest, bits| Some(address.wrapping_add_signed(4 * signed(lowest, bits)));
    let offset = signed(5, 19) << 2 | i64::from(word >> 29 & 3);
    let mut step = Step { next: Some(address + 4), ..Step::default() };
    match word {
        // ret, brk, udf
        _ if RETURNS.contains(&word) || is(0xffe0_001f, 0xd420_0000) || is(0xffff_0000, 0) => {
            step.next = None;
        }
        // b
        _ if is(0xfc00_0000, 0x1400_0000) => (step.next, step.branch) = (None, target(0, 26)),
        // bl
        _ if is(0xfc00_0000, 0x9400_0000) => step.branch = target(0, 26),
        // b.cond, cbz, cbnz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => {
            step.branch = target(5, 19);
        }
        // tbz, tbnz
        _ if is(0x7e00_0000, 0x3600_0000) => step.branch = target(5, 14),
        // The rest of that group, but for system calls, hints and barriers.
        _ if is(0x1c00_0000, 0x1400_0000) && !is(0xfe00_0000, 0xd400_0000) => return None,
        // adr
        _ if is(0x9f00_0000, 0x1000_0000) => {
            step.mention = Some(address.wrapping_add_signed(offset))
        }
        // adrp
        _ if is(0x9f00_0000, 0x9000_0000) => {
            let (page, register) =
                ((address & !0xfff).wrapping_add_signed(offset << 12), word & 31);
            if let Some(offset) = rest_of_stub(words.clone()).filter(|_| register == 16) {
                return Some(Step { slot: Some(page.wrapping_add(offset)), ..Step::default() });
            }
            let adds_to_it = |word: &u32| word & 0xffc0_03e0 == 0x9100_0000 | register << 5;
            let add = words.take(FARTHEST_PARTNER).find(adds_to_it);
            step.mention = add.map(|add| page.wrapping_add((add >> 10 & 0xfff).into()));
        }
        _ => {}
    }
    Some(step)
}

/// The offset in `ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; br x17`, with which the linker's
/// stub for an import ends.
fn rest_of_stub(mut words: impl Iterator<Item = u32>) -> Option<u64> {
    let [load, add, jump] = [words.next()?, words.next()?, words.next()?];
    let is_stub =
        [load & 0xffc0_03ff, add & 0xffc0_03ff, jump] == [0xf940_0211, 0x9100_0210, 0xd61f_0220];
    is_stub.then_some(8 * u64::from(load >> 10 & 0xfff))
}

macro_rules! numbered_functions {
    ($name:ident, $count:expr, returning) => {
        $crate::base::processor::numbered_functions!(@ $name, $count, "w0", "ret",);
    };
    ($name:ident, $count:expr, first_argument_of $function:path) => {
        $crate::base::processor::numbered_functions!(@ $name, $count, "w0", "b {to}", to = sym $function,);
    };
    ($name:ident, $count:expr, second_argument_of $function:path) => {
        $crate::base::processor::numbered_functions!(@ $name, $count, "w1", "b {to}", to = sym $function,);
    };
    (@ $name:ident, $count:expr, $register:literal, $last:literal, $($operands:tt)*) => {
        #[unsafe(naked)]
        extern "C" fn $name() {
            std::arch::naked_asm!(
                ".set .Loffload_number, 0",
                ".rept {count}",
                "2: bti c",
                concat!("mov ", $register, ", #.Loffload_number"),
                $last,
                ".org 2b + {size}",
                ".set .Loffload_number, .Loffload_number + 1",
                ".endr",
                count = const $count,
                size = const $crate::base::processor::NUMBERED_FUNCTION_SIZE,
                $($operands)*
            )
        }
    };
}

macro_rules! forwarding_function {
    ($(#[$doc:meta])* $name:ident, $choose:path) => {
        $(#[$doc])*
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            std::arch::naked_asm!(
                ".cfi_startproc",
                "bti c",
                "stp x29, x30, [sp, -80]!",
                ".cfi_def_cfa_offset 80",
                ".cfi_offset x29, -80",
                ".cfi_offset x30, -72",
                "mov x29, sp",
                "stp x0, x1, [sp, 16]",
                "stp x2, x3, [sp, 32]",
                "stp x4, x5, [sp, 48]",
                "stp x6, x7, [sp, 64]",
                "add x0, sp, 16",
                "add x1, sp, 80",
                "bl {choose}",
                "mov x16, x0",
                "ldp x0, x1, [sp, 16]",
                "ldp x2, x3, [sp, 32]",
                "ldp x4, x5, [sp, 48]",
                "ldp x6, x7, [sp, 64]",
                "ldp x29, x30, [sp], 80",
                ".cfi_def_cfa_offset 0",
                ".cfi_restore x29",
                ".cfi_restore x30",
                "br x16",
                ".cfi_endproc",
                choose = sym $choose,
            )
        }
    };
}
pub(crate) use {forwarding_function, numbered_functions};
