//! Which memory a system call may use.
//!
//! A call that is not listed is taken to use all of it. That is safe, but slow, and nothing is watched
//! while it lasts. So the list has the calls that are frequent, that wait, or that transfer data.

use libc::*;
use plugin_abi::Address;

use super::Bytes;
use super::system_calls::Call;
use super::x86_64::ADDRESS_SPACE;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Data that the call reads. Its result says how much of it, counted in order.
    Sent,
    /// Data that it writes, likewise.
    Received,
    Other,
}

const PATH: usize = PATH_MAX as usize;
const TIME: usize = size_of::<timespec>();
const SIGNALS: usize = size_of::<u64>();
const INFO: usize = size_of::<siginfo_t>();
const USAGE: usize = size_of::<rusage>();
const STATUS: usize = size_of::<stat>();
const PEER: usize = size_of::<sockaddr_storage>();

pub fn visit(call: &Call, visit: &mut dyn FnMut(Bytes, Use)) {
    let argument = call.arguments;
    // The upper half of an `int` is not defined.
    let count = |index: usize, size: usize| argument[index] as u32 as usize * size;
    let mut area = |start: Address, size: usize, usage| {
        if start != 0 {
            visit(start..start.saturating_add(size), usage);
        }
    };
    let usage = match call.number {
        libc::SYS_write
        | libc::SYS_pwrite64
        | libc::SYS_sendto
        | libc::SYS_writev
        | libc::SYS_pwritev
        | libc::SYS_pwritev2
        | libc::SYS_sendmsg
        | libc::SYS_process_vm_writev => Use::Sent,
        _ => Use::Received,
    };
    let mut vectors = |start, length| {
        vectors(call, start, length).for_each(|bytes| area(bytes.start, bytes.len(), usage));
    };
    // Each of these is the index of an argument, and the size of what it points to.
    let others: &[(usize, usize)] = match call.number {
        libc::SYS_read | libc::SYS_pread64 | libc::SYS_write | libc::SYS_pwrite64 => {
            return area(argument[1], argument[2], usage);
        }
        libc::SYS_getrandom => return area(argument[0], argument[1], usage),
        libc::SYS_readv
        | libc::SYS_preadv
        | libc::SYS_preadv2
        | libc::SYS_writev
        | libc::SYS_pwritev
        | libc::SYS_pwritev2 => {
            return vectors(argument[1], count(2, 1));
        }
        libc::SYS_process_vm_readv | libc::SYS_process_vm_writev => {
            vectors(argument[1], argument[2]);
            let is_own = argument[0] as pid_t == rustix::process::getpid().as_raw_nonzero().get();
            let remote = self::vectors(call, argument[3], argument[4]);
            return remote.filter(|_| is_own).for_each(|bytes| visit(bytes, Use::Other));
        }
        libc::SYS_sendto | libc::SYS_recvfrom => {
            area(argument[1], argument[2], usage);
            &[(4, PEER), (5, size_of::<socklen_t>())]
        }
        libc::SYS_sendmsg | libc::SYS_recvmsg => {
            let Some(message) = call.read::<msghdr>(argument[1]) else { return };
            vectors(message.msg_iov as Address, message.msg_iovlen);
            area(message.msg_name as Address, PEER, Use::Other);
            area(message.msg_control as Address, message.msg_controllen, Use::Other);
            &[(1, size_of::<msghdr>())]
        }
        libc::SYS_futex => match argument[1] as c_int & FUTEX_CMD_MASK {
            FUTEX_WAKE | FUTEX_WAKE_BITSET => &[(0, 4)],
            FUTEX_WAIT | FUTEX_WAIT_BITSET => &[(0, 4), (3, TIME)],
            _ => &[(0, 4), (3, TIME), (4, 4)],
        },
        libc::SYS_poll => &[(0, count(1, size_of::<pollfd>()))],
        libc::SYS_ppoll => &[(0, count(1, size_of::<pollfd>())), (2, TIME), (3, SIGNALS)],
        libc::SYS_epoll_wait => &[(1, count(2, size_of::<epoll_event>()))],
        libc::SYS_epoll_pwait => &[(1, count(2, size_of::<epoll_event>())), (4, SIGNALS)],
        libc::SYS_epoll_pwait2 => {
            &[(1, count(2, size_of::<epoll_event>())), (3, TIME), (4, SIGNALS)]
        }
        libc::SYS_select | libc::SYS_pselect6
            if call.number == libc::SYS_select || argument[5] == 0 =>
        {
            let set = count(0, 1).div_ceil(64) * 8;
            &[(1, set), (2, set), (3, set), (4, TIME)]
        }
        libc::SYS_nanosleep => &[(0, TIME), (1, TIME)],
        libc::SYS_clock_nanosleep => &[(2, TIME), (3, TIME)],
        libc::SYS_wait4 => &[(1, size_of::<c_int>()), (3, USAGE)],
        libc::SYS_waitid => &[(2, INFO), (4, USAGE)],
        libc::SYS_rt_sigsuspend => &[(0, SIGNALS)],
        libc::SYS_rt_sigtimedwait => &[(0, SIGNALS), (1, INFO), (2, TIME)],
        libc::SYS_accept | libc::SYS_accept4 => &[(1, PEER), (2, size_of::<socklen_t>())],
        libc::SYS_epoll_ctl => &[(3, size_of::<epoll_event>())],
        libc::SYS_connect => &[(1, PEER)],
        libc::SYS_openat | libc::SYS_unlinkat => &[(1, PATH)],
        libc::SYS_open | libc::SYS_access | libc::SYS_unlink => &[(0, PATH)],
        libc::SYS_readlink => &[(0, PATH), (1, count(2, 1))],
        libc::SYS_stat | libc::SYS_lstat => &[(0, PATH), (1, STATUS)],
        libc::SYS_fstat => &[(1, STATUS)],
        libc::SYS_newfstatat => &[(1, PATH), (2, STATUS)],
        libc::SYS_statx => &[(1, PATH), (4, size_of::<statx>())],
        libc::SYS_fcntl => &[(2, size_of::<flock>())],
        libc::SYS_clock_gettime => &[(1, TIME)],
        libc::SYS_getrusage => &[(1, USAGE)],
        libc::SYS_sysinfo => &[(0, size_of::<sysinfo>())],
        libc::SYS_prlimit64 => &[(2, size_of::<rlimit64>()), (3, size_of::<rlimit64>())],
        libc::SYS_times => &[(0, size_of::<tms>())],
        libc::SYS_sched_getaffinity | libc::SYS_sched_setaffinity => &[(2, count(1, 1))],
        libc::SYS_madvise if argument[2] as c_int != MADV_DONTNEED => &[(0, argument[1])],
        libc::SYS_madvise
        | libc::SYS_brk
        | libc::SYS_msync
        | libc::SYS_close
        | libc::SYS_lseek
        | libc::SYS_fsync
        | libc::SYS_fdatasync
        | libc::SYS_ftruncate
        | libc::SYS_fallocate
        | libc::SYS_flock
        | libc::SYS_pause
        | libc::SYS_sched_yield
        | libc::SYS_getpid
        | libc::SYS_getppid
        | libc::SYS_gettid
        | libc::SYS_kill
        | libc::SYS_tgkill
        | libc::SYS_rseq
        | libc::SYS_set_robust_list => &[],
        _ => return visit(ADDRESS_SPACE, Use::Other),
    };
    others.iter().for_each(|&(index, size)| area(argument[index], size, Use::Other));
}

/// The areas that an array of `iovec` names.
pub fn vectors(call: &Call, start: Address, length: usize) -> impl Iterator<Item = Bytes> {
    (0..length.min(UIO_MAXIOV as usize)).map_while(move |index| {
        let [start, size] =
            call.read::<[usize; 2]>(start.wrapping_add(index * size_of::<iovec>()))?;
        Some(start..start.saturating_add(size))
    })
}
