//! Receives the summaries of processes that cannot write their profiles. The socket has no file, so
//! a full disk or a limit on the size of files does not affect it.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::{self, JoinHandle};
use std::time::{Duration, UNIX_EPOCH};
use std::{io, mem, ptr};

use offload_formats::profile::Summary;

/// A process may be stopped in the middle of its message.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Receiver {
    pub name: String,
    thread: JoinHandle<Vec<Summary>>,
}

impl Receiver {
    pub fn start() -> io::Result<Self> {
        let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let name = format!("offload-profile-{}-{now}", std::process::id());
        let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        // SAFETY: signal sets are plain data. The thread inherits a full one, so that every signal
        // still goes to the thread that passes it on to the program.
        let thread = unsafe {
            let (mut all, mut before) = mem::zeroed();
            libc::sigfillset(&raw mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const all, &raw mut before);
            let thread = thread::Builder::new().spawn(move || receive(&listener));
            libc::pthread_sigmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
            thread
        }?;
        Ok(Self { name, thread })
    }

    /// The last summary that each process sent.
    pub fn finish(self) -> io::Result<Vec<Summary>> {
        UnixStream::connect_addr(&SocketAddr::from_abstract_name(&self.name)?)?;
        Ok(self.thread.join().unwrap_or_default())
    }
}

/// Each connection brings one summary, until this process itself connects.
fn receive(listener: &UnixListener) -> Vec<Summary> {
    let mut summaries: Vec<Summary> = Vec::new();
    for mut stream in listener.incoming().map_while(Result::ok) {
        // Any user of the machine can connect.
        // SAFETY: it only returns a number.
        let Some(peer) = peer_of(&stream).filter(|peer| peer.uid == unsafe { libc::geteuid() })
        else {
            continue;
        };
        if peer.pid as u32 == std::process::id() {
            break;
        }
        let mut text = Vec::new();
        let _ =
            stream.set_read_timeout(Some(PATIENCE)).and_then(|()| stream.read_to_end(&mut text));
        if let Ok(summary) = serde_json::from_slice::<Summary>(&text) {
            summaries.retain(|earlier| !earlier.is_of_same_process(&summary));
            summaries.push(summary);
        }
    }
    summaries
}

fn peer_of(stream: &UnixStream) -> Option<libc::ucred> {
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (place, mut size) = ((&raw mut peer).cast(), size_of_val(&peer) as libc::socklen_t);
    let socket = stream.as_raw_fd();
    // SAFETY: the option is a `ucred`, whose size is passed with it.
    let status = unsafe {
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, place, &raw mut size)
    };
    (status == 0).then_some(peer)
}
