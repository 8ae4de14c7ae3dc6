//! All that depends on the processor: registers, signal frames, and the code that must be assembly.

use std::arch::{asm, naked_asm};

use libc::{REG_EFL, REG_ERR, REG_RAX, REG_RCX, REG_RDI, REG_RIP, REG_RSI, REG_RSP, c_long};
use offload_instruction::Registers;
use offload_instruction::iced_x86::{Instruction, Mnemonic};
use plugin_abi::Address;

use super::Bytes;
use super::threads::Thread;

pub const ADDRESS_SPACE: Bytes = 0..1 << 56;

const TRAP_FLAG: i64 = 0x100;
const DIRECTION_FLAG: i64 = 0x400;
const ARCH_SET_GS: usize = 0x1001;

/// The system's `struct ucontext`: a thread's state at a signal, to which it returns afterwards.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Context {
    _flags_and_link: [usize; 2],
    pub signal_stack: libc::stack_t,
    general: [libc::greg_t; 23],
    vectors: *mut u8,
    _reserved: [u64; 8],
    pub blocked: u64,
}

impl Context {
    pub fn registers(&mut self) -> Registers<'_> {
        Registers(&mut self.general)
    }

    fn get(&self, register: libc::c_int) -> usize {
        self.general[register as usize] as usize
    }

    fn set(&mut self, register: libc::c_int, value: usize) {
        self.general[register as usize] = value as _;
    }

    pub fn code(&self) -> Address {
        self.get(REG_RIP)
    }

    pub fn was_fetching_code(&self) -> bool {
        self.get(REG_ERR) & 16 != 0
    }

    pub fn trap_after_each_instruction(&mut self, is_on: bool) {
        let flags = &mut self.general[REG_EFL as usize];
        *flags = *flags & !TRAP_FLAG | if is_on { TRAP_FLAG } else { 0 };
    }

    /// The number and the arguments of the system call that was turned into a signal.
    pub fn system_call(&self) -> (c_long, [usize; 6]) {
        use libc::{REG_R8, REG_R9, REG_R10, REG_RDX};
        let arguments = [REG_RDI, REG_RSI, REG_RDX, REG_R10, REG_R8, REG_R9];
        (self.get(REG_RAX) as c_long, arguments.map(|register| self.get(register)))
    }

    pub fn set_result(&mut self, result: isize) {
        self.set(REG_RAX, result as usize);
    }

    pub fn jump(&mut self, code: Address) {
        self.set(REG_RIP, code);
    }

    pub fn set_stack(&mut self, stack: Address) {
        self.set(REG_RSP, stack);
    }

    /// If the thread faulted in [`copy`], the bytes that it has yet to read.
    pub fn rest_of_copy(&self) -> Option<Bytes> {
        let source = self.get(REG_RSI);
        (self.code() == copy_bytes as *const () as Address)
            .then(|| source..source.saturating_add(self.get(REG_RCX)))
    }

    pub fn abandon_copy(&mut self) {
        self.jump(self.code() + 2);
    }

    /// Whether it is `rep movs` or `rep stos` going upwards, which would trap after each element.
    pub fn can_finish(&self, instruction: &Instruction) -> bool {
        use Mnemonic::*;
        instruction.has_rep_prefix()
            && self.general[REG_EFL as usize] & DIRECTION_FLAG == 0
            && matches!(
                instruction.mnemonic(),
                Movsb | Movsw | Movsd | Movsq | Stosb | Stosw | Stosd | Stosq
            )
    }

    /// Carries out an instruction that [`Self::can_finish`] accepts, and moves past it.
    ///
    /// # Safety
    /// It is the instruction at which the thread has stopped.
    pub unsafe fn finish(&mut self, instruction: &Instruction) {
        let [mut to, mut from, value, count] =
            [REG_RDI, REG_RSI, REG_RAX, REG_RCX].map(|register| self.get(register));
        macro_rules! run {
            ($($mnemonic:ident $text:literal)*) => {
                match instruction.mnemonic() {
                    // SAFETY: it is what the program asked for.
                    $(Mnemonic::$mnemonic => unsafe {
                        asm!($text, inout("rdi") to, inout("rsi") from, in("rax") value, inout("rcx") count => _)
                    },)*
                    _ => return,
                }
            };
        }
        run! {
            Movsb "rep movsb" Movsw "rep movsw" Movsd "rep movsd" Movsq "rep movsq"
            Stosb "rep stosb" Stosw "rep stosw" Stosd "rep stosd" Stosq "rep stosq"
        }
        for (register, value) in [(REG_RDI, to), (REG_RSI, from), (REG_RCX, 0)] {
            self.set(register, value);
        }
        self.jump(instruction.next_ip() as Address);
    }

    /// Copies the state, with its vector registers, to the memory below `top`.
    ///
    /// # Safety
    /// That memory is an unused stack.
    pub unsafe fn copy_below(&self, top: Address) -> &'static mut Self {
        const LEGACY_SIZE: usize = 512;
        const EXTENSION: usize = 464;
        const HAS_EXTENSION: u32 = 0x4650_5853;
        // SAFETY: the system saved the registers in the format of `struct _fpstate`.
        unsafe {
            let [magic, size] = self.vectors.add(EXTENSION).cast::<[u32; 2]>().read();
            let size = if magic == HAS_EXTENSION { size as usize } else { LEGACY_SIZE };
            let vectors = ((top - size) & !63) as *mut u8;
            vectors.copy_from_nonoverlapping(self.vectors, size);
            let copy = ((vectors as Address - size_of::<Self>()) & !15) as *mut Self;
            copy.write(Self { vectors, ..*self });
            &mut *copy
        }
    }

    /// Gives the calling thread this state.
    ///
    /// # Safety
    /// The thread is to go on there.
    pub unsafe fn resume(&self) -> ! {
        // SAFETY: the system reads the state from the top of the stack.
        unsafe {
            asm!("mov rsp, {}", "jmp {}", in(reg) self, in(reg) signal_return().start, options(noreturn))
        }
    }
}

/// The code to which signal handlers return. Its system call is never turned into a signal.
pub fn signal_return() -> Bytes {
    // Unwinders know a signal frame by these very bytes, if the byte before has no unwind table. gdb
    // looks at them only in a function that has `sigaction` in its name.
    #[unsafe(naked)]
    unsafe extern "C" fn sigaction_return() {
        naked_asm!("nop", ".byte 0x48, 0xc7, 0xc0, 15, 0, 0, 0", "syscall", "ud2")
    }
    let start = sigaction_return as *const () as Address + 1;
    start..start + 11
}

/// Makes a system call without touching `errno`. A thread that is cancelled unwinds through it.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn system_call(number: c_long, arguments: &[usize; 6]) -> isize {
    naked_asm!(
        ".cfi_startproc",
        "mov rax, rdi",
        "mov rdi, [rsi]",
        "mov rdx, [rsi + 16]",
        "mov r10, [rsi + 24]",
        "mov r8, [rsi + 32]",
        "mov r9, [rsi + 40]",
        "mov rsi, [rsi + 8]",
        "syscall",
        "ret",
        ".cfi_endproc",
    )
}

/// What a new thread runs first. `stack` is the one that it was given, or zero if it shares its
/// parent's.
pub type Start =
    unsafe extern "C" fn(thread: &'static Thread, context: &mut Context, stack: Address) -> !;

/// Makes a system call such as `clone`. The child calls `start`, on the stack below `context`.
#[unsafe(naked)]
pub unsafe extern "C" fn clone(
    number: c_long,
    arguments: &[usize; 6],
    thread: &'static Thread,
    context: &mut Context,
    start: Start,
) -> isize {
    naked_asm!(
        "push rbx",
        "push r12",
        "push r13",
        "push r14",
        "mov rbx, rdx",
        "mov r12, rcx",
        "mov r13, r8",
        "mov r14, rsp",
        "mov rax, rdi",
        "mov rdi, [rsi]",
        "mov rdx, [rsi + 16]",
        "mov r10, [rsi + 24]",
        "mov r8, [rsi + 32]",
        "mov r9, [rsi + 40]",
        "mov rsi, [rsi + 8]",
        "syscall",
        "test rax, rax",
        "jz 2f",
        "pop r14",
        "pop r13",
        "pop r12",
        "pop rbx",
        "ret",
        "2:",
        "xor edx, edx",
        "cmp rsp, r14",
        "cmovne rdx, rsp",
        "mov rdi, rbx",
        "mov rsi, r12",
        "mov rsp, r12",
        "call r13",
    )
}

#[unsafe(naked)]
unsafe extern "C" fn copy_bytes(to: Address, from: Address, _: usize, size: usize) -> usize {
    naked_asm!(".cfi_startproc", "rep movsb", "mov rax, rcx", "ret", ".cfi_endproc")
}

/// Copies memory, and returns false if an address is not valid.
///
/// # Safety
/// The destination may be overwritten.
pub unsafe fn copy(to: Address, from: Address, size: usize) -> bool {
    // SAFETY: the caller's promise. The fault handler ends the copy at a bad address.
    unsafe { copy_bytes(to, from, 0, size) == 0 }
}

/// The address of glibc's record of the calling thread.
pub fn thread_pointer() -> Address {
    const ARCH_GET_FS: usize = 0x1003;
    let mut address = 0;
    // SAFETY: it only stores the address. Reading that from the record itself might fault.
    unsafe { system_call(libc::SYS_arch_prctl, &[ARCH_GET_FS, &raw mut address as _, 0, 0, 0, 0]) };
    address
}

/// Keeps the calling thread's record in the GS register, which Linux programs leave unused.
/// Thread-local storage would need the dynamic loader, which allocates.
pub fn set_current_thread(thread: &'static Thread) {
    // SAFETY: it only sets the register.
    unsafe {
        system_call(libc::SYS_arch_prctl, &[ARCH_SET_GS, &raw const *thread as _, 0, 0, 0, 0])
    };
}

/// The library must be installed.
pub fn current_thread() -> &'static Thread {
    let thread: *const Thread;
    // SAFETY: each thread has a record from its start, whose first word is its own address.
    unsafe {
        asm!("mov {}, gs:0", out(reg) thread, options(nostack, readonly, preserves_flags));
        &*thread
    }
}
