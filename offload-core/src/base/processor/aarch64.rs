//! 64-bit Arm.

use goblin::elf::reloc::{R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT};

pub const SLOT_RELOCATIONS: [u32; 2] = [R_AARCH64_GLOB_DAT, R_AARCH64_JUMP_SLOT];

pub type ArgumentRegisters = [usize; 8];

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { std::arch::asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack)) };
    pointer
}

#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: it is only a hint, and never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags));
    }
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
