//! What depends on the host's processor.

pub use self::this::*;

#[cfg(target_arch = "x86_64")]
mod this {
    /// What code that the compiler took to be unreachable raises.
    pub const UNREACHABLE: libc::c_int = libc::SIGILL;

    /// As clang's `-march` names it. A GPU fuses each multiplication with its addition, and so does
    /// this processor if it can.
    pub fn name() -> &'static str {
        let can_fuse = is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi2");
        if can_fuse { "x86-64-v3" } else { "x86-64" }
    }

    /// The processor predicts a return from the last call that it saw, which after a switch is the
    /// engine's. As a tail call this returns for its caller with a jump, which is predicted well.
    #[unsafe(naked)]
    pub extern "C" fn return_by_jump() {
        std::arch::naked_asm!("pop rax", "jmp rax")
    }
}

#[cfg(target_arch = "aarch64")]
mod this {
    pub const UNREACHABLE: libc::c_int = libc::SIGTRAP;

    pub fn name() -> &'static str {
        "generic"
    }

    /// A jump may land only where the code is marked for one, so this is a plain return.
    pub fn return_by_jump() {}
}
