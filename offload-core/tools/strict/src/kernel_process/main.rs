//! `offload-kernels`: runs one strict device's kernels, in an address space that holds none of the
//! program's data. The opening comment of the plugin's `lib.rs` tells how the two work together.
//!
//! The plugin starts it with a socket for standard input, on which it sends the other descriptors.
//! The main thread then runs device code, and a second thread answers queries.

#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, reason = "only CPU kernels need some parts")
)]

#[cfg_attr(not(target_arch = "x86_64"), path = "no_cpu.rs")]
mod cpu;
mod grids;
mod modules;
mod variables;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::sync::{Mutex, MutexGuard, PoisonError};

use plugin_abi::strict::{Access, Verdict};
use strict_plugin::shared::connection::{Connection, Descriptors};
use strict_plugin::shared::layout;
use strict_plugin::shared::mailbox::{Mailbox, Side};
use strict_plugin::shared::message::{Query, Reply, Work};
use virtual_gpu_sanitizer::Briefing;

/// The connection for work. The main thread uses it between kernels, and faulting threads during
/// them.
static PLUGIN: Mutex<Option<Connection>> = Mutex::new(None);

unsafe extern "C" {
    static stdout: *mut libc::FILE;
}

fn main() -> io::Result<()> {
    detach()?;
    let descriptors =
        Connection::new(io::stdin().as_fd().try_clone_to_owned()?).receive_descriptors()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    // SAFETY: nothing has been printed. Whole lines then survive a crash.
    unsafe { libc::setvbuf(stdout, std::ptr::null_mut(), libc::_IOLBF, 1 << 20) };
    cpu::start();
    let mut control = connect(descriptors, false)?;
    loop {
        let reply = match with_plugin(Connection::receive) {
            Work::Load { module, image, imports } => {
                modules::load(module, image, &imports).map_or_else(failed, |()| Reply::Done)
            }
            Work::Unload { module } => cpu::unload(module),
            Work::Launch { kernel, arguments, plan, freed, granted } => {
                cpu::launch(kernel, &arguments, &plan, &freed, &granted)
            }
            Work::LoadGpu { module, image } => {
                grids::load(module, &image).map_or_else(failed, |()| Reply::Done)
            }
            Work::UnloadGpu { module } => {
                grids::unload(module);
                modules::unload(module);
                Reply::Done
            }
            Work::LaunchGrid { grid, arguments, plan, freed, concurrency } => {
                let briefing = Briefing { plan: &plan, concurrency: &concurrency, freed: &freed };
                grids::launch(&grid, &arguments, &briefing).unwrap_or_else(failed)
            }
            Work::Fork => {
                control = fork(control)?;
                continue;
            }
            Work::Exit | Work::Resume(_) => std::process::exit(0),
        };
        // SAFETY: the stream is open.
        unsafe { libc::fflush(stdout) };
        with_plugin(|plugin| send(plugin, &reply));
    }
}

fn failed(error: plugin_abi::Error) -> Reply {
    Reply::Failed(error.to_string())
}

/// Becomes a daemon, so that the program's `wait` does not see this process, and the terminal's
/// signals do not reach it.
fn detach() -> io::Result<()> {
    // SAFETY: there is one thread, and it owns no descriptor but the standard ones.
    unsafe {
        // A debugger turns this off, and the program's addresses would then be ours too.
        let persona = libc::personality(0xffff_ffff);
        if persona & libc::ADDR_NO_RANDOMIZE != 0
            && libc::personality((persona & !libc::ADDR_NO_RANDOMIZE) as _) != -1
        {
            return Err(std::process::Command::new(std::env::current_exe()?).exec());
        }
        // We must not keep the program's pipes open.
        let inherited: Vec<_> = std::fs::read_dir("/proc/self/fd")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .collect();
        inherited.into_iter().filter(|&number| number > 2).for_each(|number| {
            libc::close(number);
        });
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
        if libc::daemon(1, 1) == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
    }
}

/// Starts to use the descriptors that the plugin sent, and starts the thread for queries. Returns
/// that thread's socket.
fn connect(descriptors: Descriptors<OwnedFd>, replace: bool) -> io::Result<libc::c_int> {
    let [memory, work, control, output, mailbox] = descriptors;
    layout::map(memory.as_fd(), replace)?;
    rustix::stdio::dup2_stdout(output)?;
    let mut plugin = Connection::new(work);
    plugin.mailbox = Some(Mailbox::open(mailbox, Side::KernelProcess)?);
    *lock(&PLUGIN) = Some(plugin);
    let number = std::os::fd::AsRawFd::as_raw_fd(&control);
    std::thread::Builder::new().spawn(|| answer_queries(Connection::new(control)))?;
    with_plugin(|plugin| plugin.send(&Reply::Done));
    Ok(number)
}

/// Copies this process for the child of the program's `fork`. Both copies return their socket for
/// queries.
fn fork(control: libc::c_int) -> io::Result<libc::c_int> {
    with_plugin(|plugin| plugin.send(&Reply::Done));
    let descriptors = with_plugin(|plugin| plugin.receive_descriptors());
    let second_threads_locks = (modules::lock_for_fork(), variables::lock_for_fork());
    // SAFETY: no kernel is running, and libomp restarts itself in the child.
    let is_child = unsafe { libc::fork() } == 0;
    drop(second_threads_locks);
    if !is_child {
        return Ok(control);
    }
    // SAFETY: its owner was the second thread, which the child does not have.
    unsafe { libc::close(control) };
    connect(descriptors, true)
}

/// When the socket closes the program has gone, and this ends the process, whatever a kernel is
/// doing.
fn answer_queries(mut plugin: Connection) {
    while let Ok(query) = plugin.receive() {
        let reply = match query {
            Query::Symbol { module, name } => Reply::Symbol(modules::symbol(module, &name)),
            Query::Read { address, size } => variables::read(address, size),
            Query::Write { address, mut bytes } => variables::write(address, &mut bytes),
        };
        if plugin.send(&reply).is_err() {
            break;
        }
    }
    quit()
}

/// Sends a reply after device code has run, and spares the plugin a look at the output if there is none.
fn send(plugin: &mut Connection, reply: &Reply) -> io::Result<()> {
    let has_output = rustix::fs::tell(rustix::stdio::stdout()) != Ok(0);
    plugin.mailbox.iter().for_each(|mailbox| mailbox.set_output(has_output));
    plugin.send(reply)
}

/// Takes an access to the monitor, and waits for its verdict.
fn ask(access: Access) -> Verdict {
    match with_plugin(|plugin| send(plugin, &Reply::Fault(access)).and_then(|()| plugin.receive()))
    {
        Work::Resume(verdict) => verdict,
        _ => quit(),
    }
}

/// Reports an access that cannot be made. The monitor normally ends the program, and otherwise this
/// process ends.
fn refuse(access: Access) -> ! {
    let address = access.bytes.start;
    ask(access);
    fail(format!("device code used {address:#x}, which is not in this device's memory"))
}

/// Tells the plugin why this process cannot go on.
fn fail(why: String) -> ! {
    with_plugin(|plugin| plugin.send(&Reply::Failed(why)));
    quit()
}

/// Ends the process if the exchange fails, since the program has then gone.
fn with_plugin<T>(exchange: impl FnOnce(&mut Connection) -> io::Result<T>) -> T {
    lock(&PLUGIN).as_mut().and_then(|plugin| exchange(plugin).ok()).unwrap_or_else(|| quit())
}

fn quit() -> ! {
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(1) }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
