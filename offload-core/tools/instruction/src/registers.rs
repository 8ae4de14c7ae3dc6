//! The registers that the system saves for a signal handler.

use iced_x86::Register;
use plugin_abi::Address;

/// The registers of a thread that faulted.
pub struct Registers<'a>(pub &'a mut [libc::greg_t; 23]);

impl Registers<'_> {
    pub fn code(&self) -> Address {
        self.0[libc::REG_RIP as usize] as Address
    }

    pub fn jump(&mut self, code: Address) {
        self.0[libc::REG_RIP as usize] = code as _;
    }

    /// Whether the processor said that the access was a write.
    pub fn was_writing(&self) -> bool {
        self.0[libc::REG_ERR as usize] & 2 != 0
    }

    /// Only general registers, and the segments whose base is zero.
    pub fn get(&self, register: Register) -> Option<u64> {
        use libc::*;
        const PLACES: [c_int; 16] = [
            REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI, REG_R8, REG_R9,
            REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15,
        ];
        match register {
            Register::ES | Register::CS | Register::SS | Register::DS => Some(0),
            _ if register.is_gpr() => {
                Some(self.0[PLACES[register.full_register().number()] as usize] as u64)
            }
            _ => None,
        }
    }
}
