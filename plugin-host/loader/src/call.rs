//! Calls a function with any number of integer arguments. Each architecture needs its own.

use plugin_abi::Address;

#[cfg(not(target_arch = "x86_64"))]
compile_error!("the CPU device supports only x86-64");

pub const MACHINE: u16 = goblin::elf::header::EM_X86_64;
pub const ARCHITECTURE: &str = "x86_64";

/// # Safety
/// `function` takes these arguments.
#[inline]
pub unsafe fn call(function: Address, arguments: &[u64]) {
    // SAFETY: the caller's promise; the trampoline reads only the slice.
    unsafe { trampoline(function, arguments.as_ptr(), arguments.len()) }
}

/// The CFI directives let debuggers and profilers walk from a kernel back to its caller.
#[unsafe(naked)]
unsafe extern "C" fn trampoline(function: Address, arguments: *const u64, count: usize) {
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

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    thread_local! {
        static COUNT: Cell<usize> = const { Cell::new(0) };
        static RECEIVED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
        static STACK: Cell<usize> = const { Cell::new(0) };
    }

    /// Takes any number of arguments, and shows `receive` those in registers and on the stack.
    #[unsafe(naked)]
    unsafe extern "C" fn kernel() {
        std::arch::naked_asm!(
            "push rax", "push r9", "push r8", "push rcx", "push rdx", "push rsi", "push rdi",
            "mov rdi, rsp",
            "lea rsi, [rsp + 64]",
            "call {}",
            "add rsp, 56",
            "ret",
            sym receive,
        )
    }

    unsafe extern "C" fn receive(registers: &[u64; 6], stack: *const u64) {
        let count = COUNT.get();
        // SAFETY: the test passes `count` arguments, all but six of them on the stack.
        let on_stack = unsafe { std::slice::from_raw_parts(stack, count.saturating_sub(6)) };
        RECEIVED.set([&registers[..count.min(6)], on_stack].concat());
        STACK.set(stack as usize);
    }

    #[test]
    fn every_argument_arrives_in_order_on_an_aligned_stack() {
        for count in (0..=20).chain([300, 301, 4096]) {
            let arguments: Vec<u64> = (0..count).map(|index| !(3 * index)).collect();
            COUNT.set(arguments.len());
            STACK.set(1);
            // SAFETY: the kernel takes any arguments.
            unsafe { call(kernel as *const () as Address, &arguments) };
            assert_eq!(RECEIVED.take(), arguments);
            assert_eq!(STACK.get() % 16, 0, "with {count} arguments");
        }
    }
}
