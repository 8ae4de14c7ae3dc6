//! The process's standard streams. Nothing here takes a lock of the runtime's.

use std::fs::File;
use std::io::Write;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;

/// Writes whole lines to standard error in one call, so that threads do not interleave.
pub fn print(text: &str) {
    // SAFETY: the descriptor is only borrowed. If it is closed the write fails, which is harmless.
    let mut stream = ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDERR_FILENO) });
    let _ = stream.write_all(text.as_bytes());
}

/// Uses C's standard output, to keep in order with what the program prints.
pub fn answer(text: &str) {
    // SAFETY: the precision keeps the read inside the text.
    unsafe { libc::printf(c"%.*s".as_ptr(), text.len() as libc::c_int, text.as_ptr()) };
}

/// Called before `abort`, which would lose what the program has printed so far.
pub fn flush_standard_output() {
    unsafe extern "C" {
        static stdout: *mut libc::FILE;
        fn ftrylockfile(stream: *mut libc::FILE) -> libc::c_int;
    }
    // SAFETY: glibc's standard stream objects live for the whole process, even once closed.
    unsafe {
        if ftrylockfile(stdout) == 0 {
            libc::fflush(stdout);
        }
    }
}
