//! Starts a kernel process, and talks to it. `shared::message` describes what is said.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Mutex;

use host_loader::module::memory_file;
use plugin_abi::strict::{Access, Verdict};
use plugin_abi::threads::Hazard;
use plugin_abi::{Error, Result};
use rustix::io::fcntl_dupfd_cloexec;

use crate::shared::connection::Connection;
use crate::shared::mailbox::{Mailbox, Side};
use crate::shared::message::{Query, Reply, Work};
use crate::{imports, lock};

/// A kernel process must not inherit these, or it would run a second checker and repeat messages.
const HIDDEN_VARIABLES: [&str; 6] =
    ["LD_PRELOAD", "OFFLOAD_CHECK", "OMP_DISPLAY_ENV", "KMP_SETTINGS", "KMP_VERSION", "LD_DEBUG"];

/// The connection to the process's thread that runs device code.
pub struct Worker {
    connection: Connection,
    /// The process's standard output.
    output: File,
    /// How much of `output` has been passed on.
    printed: u64,
}

/// The connection to the process's thread that answers queries.
pub struct Control {
    connection: Mutex<Connection>,
    /// The connection's descriptor, which the child of a fork must close even if the lock is held.
    pub socket: RawFd,
}

pub fn spawn(executable: &Path, memory: &File) -> Result<(Worker, Control)> {
    let start = || {
        let (ours, theirs) = socket_pair()?;
        let mut command = Command::new(executable);
        HIDDEN_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        // The images are linked against it too, and it works only if it is there from the start.
        if let Some(sanitizer) = imports::address_sanitizer() {
            command.env("LD_PRELOAD", sanitizer).env("LSAN_OPTIONS", "detect_leaks=0");
        }
        let mut child =
            command.env("OMP_TOOL", "disabled").stdin(theirs).stdout(Stdio::null()).spawn()?;
        drop(command);
        // It detaches at once. The program's own handler may reap it first.
        let _ = child.wait();
        connect(&Connection::new(ours), memory)
    };
    start().map_err(|error| {
        Error::failed(format_args!("cannot start {}: {error}", executable.display()))
    })
}

/// Sends a new process its descriptors, and waits until it is ready.
fn connect(through: &Connection, memory: &File) -> io::Result<(Worker, Control)> {
    let ((work, their_work), (control, their_control)) = (socket_pair()?, socket_pair()?);
    let (output, mailbox) = (memory_file("offload-output")?, Mailbox::file()?);
    through.send_descriptors([
        memory.as_fd(),
        their_work.as_fd(),
        their_control.as_fd(),
        output.as_fd(),
        mailbox.as_fd(),
    ])?;
    drop((their_work, their_control));
    let mut connection = Connection::new(work);
    connection.mailbox = Some(Mailbox::open(mailbox, Side::Plugin)?);
    connection.receive::<Reply>()?;
    let socket = control.as_raw_fd();
    Ok((
        Worker { connection, output, printed: 0 },
        Control { connection: Mutex::new(Connection::new(control)), socket },
    ))
}

/// The descriptors are above 2, so that a program which closed its standard streams cannot print
/// into them.
fn socket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    let (one, other) = UnixStream::pair()?;
    Ok((fcntl_dupfd_cloexec(&one, 3)?, fcntl_dupfd_cloexec(&other, 3)?))
}

impl Worker {
    /// Sends work, and answers each fault with the verdict of `judge`, until the work is done.
    pub fn run(
        &mut self,
        work: &Work,
        judge: impl Fn(&Access) -> Verdict,
        hear: impl Fn(&Hazard),
    ) -> Result<Reply> {
        let mut reply = exchange(&mut self.connection, work);
        loop {
            // The monitor may end the program.
            let is_done = !matches!(reply, Ok(Reply::Fault(_) | Reply::Hazard(_)));
            let mailbox = self.connection.mailbox.as_ref().filter(|_| reply.is_ok());
            if mailbox.is_none_or(Mailbox::has_output) {
                self.pass_on_output(is_done).map_err(Error::failed)?;
            }
            let verdict = match &reply {
                Ok(Reply::Fault(access)) => judge(access),
                Ok(Reply::Hazard(hazard)) => {
                    hear(hazard);
                    Verdict::Proceed
                }
                _ => return reply,
            };
            reply = exchange(&mut self.connection, &Work::Resume(verdict));
        }
    }

    /// Prints what device code has printed through the program's own stream, as a GPU's runtime
    /// does.
    fn pass_on_output(&mut self, is_idle: bool) -> io::Result<()> {
        unsafe extern "C" {
            static stdout: *mut libc::FILE;
        }
        let mut text = vec![0; self.output.metadata()?.len().saturating_sub(self.printed) as usize];
        if !text.is_empty() {
            self.output.read_exact_at(&mut text, self.printed)?;
            self.printed += text.len() as u64;
            // SAFETY: glibc's standard streams live for the whole process.
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), stdout) };
        }
        // Both processes share the file's position.
        if is_idle && std::mem::take(&mut self.printed) > 0 {
            self.output.set_len(0)?;
            self.output.rewind()?;
        }
        Ok(())
    }

    /// Makes a copy of the process, which uses `memory` as its device memory.
    pub fn fork(&mut self, memory: &File) -> Result<(Self, Control)> {
        exchange(&mut self.connection, &Work::Fork)?;
        connect(&self.connection, memory).map_err(Error::failed)
    }
}

impl Control {
    pub fn ask(&self, query: &Query) -> Result<Reply> {
        let mut connection = lock(&self.connection);
        check(connection.send(query).and_then(|()| connection.receive()))
    }
}

fn exchange(connection: &mut Connection, work: &Work) -> Result<Reply> {
    check(connection.send(work).and_then(|()| connection.receive()))
}

fn check(reply: io::Result<Reply>) -> Result<Reply> {
    match reply {
        Ok(Reply::Failed(why)) => Err(Error::failed(why)),
        Ok(reply) => Ok(reply),
        Err(_) => Err(Error::failed(
            "the device's process has ended: device code overflowed its stack or called `exit`, \
             or the process was killed",
        )),
    }
}
