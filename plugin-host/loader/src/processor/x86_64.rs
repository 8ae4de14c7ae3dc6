//! What depends on the processor, for x86-64.

use plugin_abi::Address;

pub const MACHINE: u16 = goblin::elf::header::EM_X86_64;

/// The CFI directives let debuggers and profilers walk from a kernel back to its caller.
#[unsafe(naked)]
pub unsafe extern "C" fn trampoline(function: Address, arguments: *const u64, count: usize) {
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov r11, rdi",
        "mov r10, rsi",
        "mov rax, rdx",
        // Arguments past the sixth go on the stack, last first, ending 16-byte aligned.
        "cmp rax, 6",
        "jbe 3f",
        "test al, 1",
        "jz 2f",
        "push rax",
        "2:",
        "push qword ptr [r10 + 8 * rax - 8]",
        "dec rax",
        "cmp rax, 6",
        "ja 2b",
        "3:",
        "test eax, eax",
        "jz 4f",
        "mov rdi, [r10]",
        "cmp eax, 1",
        "je 4f",
        "mov rsi, [r10 + 8]",
        "cmp eax, 2",
        "je 4f",
        "mov rdx, [r10 + 16]",
        "cmp eax, 3",
        "je 4f",
        "mov rcx, [r10 + 24]",
        "cmp eax, 4",
        "je 4f",
        "mov r8, [r10 + 32]",
        "cmp eax, 5",
        "je 4f",
        "mov r9, [r10 + 40]",
        "4:",
        "call r11",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
