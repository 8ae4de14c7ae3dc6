//! Calls a function with any number of integer arguments.

use plugin_abi::Address;

pub use crate::processor::MACHINE;
use crate::processor::trampoline;

pub const ARCHITECTURE: &str = std::env::consts::ARCH;

/// # Safety
/// `function` takes these arguments.
#[inline]
pub unsafe fn call(function: Address, arguments: &[u64]) {
    // SAFETY: the caller's promise; the trampoline reads only the slice.
    unsafe { trampoline(function, arguments.as_ptr(), arguments.len()) }
}

// On aarch64 the programs with many arguments test this.
#[cfg(all(test, target_arch = "x86_64"))]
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
