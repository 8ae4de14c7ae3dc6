//! x86-64.

use goblin::elf::reloc::{R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT};

pub const SLOT_RELOCATIONS: [u32; 2] = [R_X86_64_GLOB_DAT, R_X86_64_JUMP_SLOT];

pub type ArgumentRegisters = [usize; 6];

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack)) };
    pointer
}

#[inline(always)]
pub fn prefetch(address: usize) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: it is only a hint, and never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address as *const i8) };
}

macro_rules! numbered_functions {
    ($name:ident, $count:expr, returning) => {
        $crate::base::processor::numbered_functions!(@ $name, $count, "eax", "ret",);
    };
    ($name:ident, $count:expr, first_argument_of $function:path) => {
        $crate::base::processor::numbered_functions!(@ $name, $count, "edi", "jmp {to}", to = sym $function,);
    };
    ($name:ident, $count:expr, second_argument_of $function:path) => {
        $crate::base::processor::numbered_functions!(@ $name, $count, "esi", "jmp {to}", to = sym $function,);
    };
    (@ $name:ident, $count:expr, $register:literal, $last:literal, $($operands:tt)*) => {
        #[unsafe(naked)]
        extern "C" fn $name() {
            std::arch::naked_asm!(
                ".set .Loffload_number, 0",
                ".rept {count}",
                "2: endbr64",
                concat!("movl $.Loffload_number, %", $register),
                $last,
                ".org 2b + {size}, 0xcc",
                ".set .Loffload_number, .Loffload_number + 1",
                ".endr",
                count = const $count,
                size = const $crate::base::processor::NUMBERED_FUNCTION_SIZE,
                $($operands)*
                options(att_syntax),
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
                "endbr64",
                ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                "push %\\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "mov %rsp, %rdi",
                "lea 64(%rsp), %rsi",
                "call {choose}",
                "mov %rax, %r11",
                ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                "pop %\\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp *%r11",
                ".cfi_endproc",
                choose = sym $choose,
                options(att_syntax),
            )
        }
    };
}
pub(crate) use {forwarding_function, numbered_functions};
