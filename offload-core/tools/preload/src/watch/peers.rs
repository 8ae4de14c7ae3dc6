//! Completes a copy to or from another process that has stopped at one of that process's closed pages.
//!
//! MPI libraries copy large messages between the ranks of one machine in this way. The other rank
//! cannot know of it, but its file `/proc/PID/mem` ignores the rights of pages.

use std::io::Write;

use rustix::fs::{Mode, OFlags};

use super::arguments::vectors;
use super::system_calls::Call;
use super::x86_64::system_call;

/// Returns what the call's result would have been without closed pages.
pub fn finish(call: &Call, result: isize) -> isize {
    let (transfer, access) = match call.number {
        libc::SYS_process_vm_readv => (libc::SYS_pread64, OFlags::RDONLY),
        libc::SYS_process_vm_writev => (libc::SYS_pwrite64, OFlags::WRONLY),
        _ => return result,
    };
    let [process, local, local_length, remote, remote_length, _] = call.arguments;
    let sides = || [vectors(call, local, local_length), vectors(call, remote, remote_length)];
    let size = sides().map(|side| side.map(|bytes| bytes.len()).fold(0, usize::saturating_add));
    let is_cut =
        result == -libc::EFAULT as isize || (0..size[0].min(size[1]) as isize).contains(&result);
    let is_own = process as libc::pid_t == rustix::process::getpid().as_raw_nonzero().get();
    let mut path = [0; 32];
    if !is_cut || is_own || write!(&mut path[..], "/proc/{}/mem", process as libc::pid_t).is_err() {
        return result;
    }
    let path = std::ffi::CStr::from_bytes_until_nul(&path).unwrap_or_default();
    let Ok(file) = rustix::fs::open(path, access | OFlags::CLOEXEC, Mode::empty()) else {
        return result;
    };
    let [mut locals, mut remotes] = sides();
    let (mut here, mut there, mut done) = (0..0, 0..0, 0);
    while let Some(local) =
        Some(here).filter(|it| !it.is_empty()).or_else(|| locals.find(|it| !it.is_empty()))
        && let Some(remote) =
            Some(there).filter(|it| !it.is_empty()).or_else(|| remotes.find(|it| !it.is_empty()))
    {
        let descriptor = rustix::fd::AsRawFd::as_raw_fd(&file) as usize;
        let arguments =
            [descriptor, local.start, local.len().min(remote.len()), remote.start, 0, 0];
        // SAFETY: it copies what the program has asked to be copied.
        let Ok(size @ 1..) = usize::try_from(unsafe { system_call(transfer, &arguments) }) else {
            break;
        };
        (here, there, done) =
            (local.start + size..local.end, remote.start + size..remote.end, done + size);
    }
    if done > 0 { result.max(done as isize) } else { result }
}
