//! What depends on the processor, for 64-bit Arm.

use plugin_abi::Address;

pub const MACHINE: u16 = goblin::elf::header::EM_AARCH64;

/// The CFI directives let debuggers and profilers walk from a kernel back to its caller.
#[unsafe(naked)]
pub unsafe extern "C" fn trampoline(function: Address, arguments: *const u64, count: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov x16, x0",
        "mov x9, x1",
        "mov x10, x2",
        // Arguments past the eighth go on the stack, which stays 16-byte aligned.
        "subs x11, x10, 8",
        "b.ls 3f",
        "add x12, x11, 1",
        "and x12, x12, -2",
        "sub sp, sp, x12, lsl 3",
        "add x12, x9, 64",
        "2:",
        "subs x11, x11, 1",
        "ldr x13, [x12, x11, lsl 3]",
        "str x13, [sp, x11, lsl 3]",
        "b.ne 2b",
        "3:",
        ".irp number, 0, 1, 2, 3, 4, 5, 6, 7",
        "cmp x10, \\number",
        "b.eq 4f",
        "ldr x\\number, [x9, 8 * \\number]",
        ".endr",
        "4:",
        "blr x16",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}
