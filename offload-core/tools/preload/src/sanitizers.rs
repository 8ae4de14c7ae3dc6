//! Stops a program that cannot be checked because of its sanitizer, before it does any work.

use std::ffi::CStr;

/// These keep their own data at the addresses where the checker puts device memory.
const UNSUITABLE: [(&CStr, &str); 2] =
    [(c"__tsan_init", "ThreadSanitizer"), (c"__msan_init", "MemorySanitizer")];

#[used]
#[unsafe(link_section = ".init_array")]
static REFUSE: extern "C" fn() = {
    extern "C" fn refuse() {
        let Some((_, name)) = UNSUITABLE.iter().find(|(symbol, _)| is_defined(symbol)) else {
            return;
        };
        if is_defined(c"__tgt_register_lib") {
            eprintln!(
                "offload: error: cannot check a program that uses {name}, which takes the addresses \
                 that the checker needs for device memory\n  \
                 help: build it without that sanitizer, or start it with `offload run`"
            );
            // SAFETY: nothing of the program's has run.
            unsafe { libc::_exit(2) };
        }
    }
    refuse
};

fn is_defined(name: &CStr) -> bool {
    crate::symbol(libc::RTLD_DEFAULT, name) != 0
}
