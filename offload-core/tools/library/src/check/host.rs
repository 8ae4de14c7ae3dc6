//! Reads the host's memory and stack.

use offload_formats::findings::{Site, StackFrame};
use plugin_abi::Address;
use plugin_abi::strict::{Extent, PAGE};

use super::contents::Bytes;
use super::preloaded::watcher;
use crate::runtime;

/// The checker and the runtime take up to half of these, in a debug build.
const FRAMES: usize = 160;

/// Copies host memory, and returns whether it could: the program may have unmapped it.
pub fn read(address: Address, bytes: &mut [u8]) -> bool {
    if let Some(watcher) = watcher() {
        return (watcher.read)(address, bytes.into());
    }
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let remote = libc::iovec { iov_base: address as *mut _, ..local };
    // SAFETY: the system checks the address, and writes only to the slice.
    unsafe {
        libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == bytes.len() as isize
    }
}

pub fn is_readable(address: Address) -> bool {
    read(address, &mut [0])
}

/// Whether a part of these bytes is not in the address space at all.
pub fn has_hole(bytes: &Bytes) -> bool {
    let pages = Extent::from(bytes.clone()).pages().range();
    // For a scalar, that is quicker than a system call.
    if pages.len() == PAGE && is_readable(bytes.start) {
        return false;
    }
    // SAFETY: with this flag, the system only checks the addresses.
    let result = unsafe { libc::msync(pages.start as *mut _, pages.len(), libc::MS_ASYNC) };
    result != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
}

/// This thread's stack. The frames have no files until [`locate`] finds them, as few are shown.
pub fn call_site() -> Site {
    let mut addresses = [0; FRAMES];
    // One byte before a return address is the call, and not the statement after it.
    let calls = runtime::call_stack(&mut addresses).iter().map(|address| address.saturating_sub(1));
    Site { frames: calls.map(frame_at).collect(), ..Site::default() }
}

/// This thread's stack from an instruction at which a signal has stopped it, or with zero, all of it.
pub fn access_site(code: Address) -> Site {
    let mut site = call_site();
    if code != 0 {
        let stopped = site.frames.iter().position(|frame| *frame == frame_at(code - 1));
        site.frames.splice(..stopped.map_or(0, |place| place + 1), [frame_at(code)]);
    }
    site
}

pub fn frame_at(address: Address) -> StackFrame {
    StackFrame { object: Default::default(), address: address as u64 }
}

/// Gives a frame of [`call_site`] its file, and its address in that file.
pub fn locate(frame: &mut StackFrame) {
    if frame.object.as_os_str().is_empty()
        && let Some((object, address)) = runtime::object_at(frame.address as Address)
    {
        *frame = StackFrame { object, address: address as u64 };
    }
}
