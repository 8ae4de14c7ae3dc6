//! All that the runtime knows of the host's processor. Each architecture has a file with these items:
//!
//! | Item | What it is |
//! |---|---|
//! | `SLOT_RELOCATIONS` | The relocations that fill in the address through which an import is called |
//! | `ArgumentRegisters` | The registers that hold a function's first integer arguments |
//! | `stack_pointer` | The calling function's |
//! | `prefetch` | Starts to load memory that will be needed soon. Any address will do |
//! | `numbered_functions!` | Defines functions in a row, each of which returns its number or passes it on |
//! | `forwarding_function!` | Defines a function that shows its arguments to another, which chooses a third to call with them |

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod this;

pub(crate) use self::this::*;

/// How far apart the functions of `numbered_functions!` are.
pub const NUMBERED_FUNCTION_SIZE: usize = 16;

pub fn page_size() -> usize {
    // SAFETY: any number may be asked for.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}
