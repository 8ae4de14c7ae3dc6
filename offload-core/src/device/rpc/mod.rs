//! Serves calls from device code to the host, in the protocol of LLVM's GPU C library.
//!
//! Each image that has a client gets mailboxes of its own, since the locks on the ports are in the
//! image. It also gets a thread, awake only while one of its kernels runs. The launching thread
//! cannot serve: a CPU kernel runs on it, and so does the wait in a launch that a profiler or
//! `CUDA_LAUNCH_BLOCKING` has made synchronous.

mod callbacks;
mod calls;
mod format;
mod heap;
mod port;
mod stream;
#[cfg(test)]
mod tests;
mod thread;

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use anyhow::{Context, Result, anyhow, ensure};
use plugin_abi::{DeviceFacts, MemoryKind, client};

pub use self::callbacks::register as register_callback;
pub use self::heap::Heap;
use self::port::{Abandoned, Mailboxes};
use crate::base::memory::DeviceMemory;
use crate::base::sync::{Backoff, process};
use crate::base::{report, shutdown};
use crate::code::image::Contents;
use crate::code::release::calls::{CLIENT, CLIENT_POINTER, Client};
use crate::memory::transfer::WorkQueue;

/// More callers than this take turns.
const CPU_PORTS: usize = 256;
/// Set in the count of running kernels when the image is unloaded.
const CLOSED: u32 = 1 << 31;

/// Serves while `launch` runs kernels of the server's image and waits for them.
#[inline(always)]
pub fn serving(server: Option<&Server>, launch: impl FnOnce() -> Result<()>) -> Result<()> {
    match server {
        None => launch(),
        Some(server) => server.begin().and_then(|()| server.end(launch())),
    }
}

/// What a server needs of the device that it belongs to.
pub struct Owner {
    pub name: &'static (dyn Display + Sync),
    pub driver: &'static client::Device,
    pub facts: &'static DeviceFacts,
    pub heap: &'static Heap,
}

/// Dropped with its image, on a thread that is bound to the device.
pub struct Server {
    shared: Arc<Shared>,
    /// The layout of the image's client, and where it is on the device.
    client: (Client, DeviceMemory),
    size: usize,
    /// The processes in which the client was filled in, and a thread was started. The child of a
    /// fork needs both again.
    connected_in: AtomicU32,
    started_in: AtomicU32,
}

struct Shared {
    device: Owner,
    mailboxes: Mailboxes,
    running: AtomicU32,
    /// The thread that serves, or zero.
    thread: AtomicU64,
    /// That thread is reading the mailboxes.
    is_looking: AtomicBool,
    is_in_call: AtomicBool,
    /// A kernel has called `exit` or `abort`.
    is_ending: AtomicBool,
    /// A launch has failed, which explains a call that was left unfinished.
    has_failed: AtomicBool,
}

impl Server {
    /// `None` if the image has no client.
    pub fn for_module(
        device: Owner,
        module: &client::Module,
        contents: &Contents,
        queue: &mut WorkQueue,
    ) -> Result<Option<Self>> {
        let Some(client) = find_client(module, queue)? else { return Ok(None) };
        let (ports, lanes) = dimensions(device.facts, module, contents)?;
        let ports = ports.min(client.0.max_ports());
        device.heap.prepare()?;
        let size = Mailboxes::size(ports, lanes);
        let start = device.driver.allocate(MemoryKind::Host, size)?;
        let shared = Shared {
            device,
            // SAFETY: `drop` frees the memory, once the thread has stopped looking at it.
            mailboxes: unsafe { Mailboxes::at(start, ports, lanes) },
            running: 0.into(),
            thread: 0.into(),
            is_looking: false.into(),
            is_in_call: false.into(),
            is_ending: false.into(),
            has_failed: false.into(),
        };
        let (connected_in, started_in) = Default::default();
        Ok(Some(Self { shared: Arc::new(shared), client, size, connected_in, started_in }))
    }

    /// Tells the client of the mailboxes, once in each process. One thread at a time calls this.
    pub fn connect(&self, queue: &mut WorkQueue) -> Result<()> {
        let shared = &self.shared;
        if self.connected_in.load(SeqCst) != process() {
            // Kernels that ran in the parent of a fork have left their calls behind.
            shared.mailboxes.clear();
            shared.running.store(0, SeqCst);
            shared.thread.store(0, SeqCst);
            shared.is_looking.store(false, SeqCst);
            shared.is_in_call.store(false, SeqCst);
            let (client, memory) = self.client;
            queue.write(memory, &client.words(&shared.mailboxes.places))?;
            self.connected_in.store(process(), SeqCst);
        }
        Ok(())
    }

    /// Follows [`Self::connect`], under no lock. Threads that race each start one, and one stays.
    pub fn start(&self) -> Result<()> {
        if self.started_in.load(SeqCst) != process() {
            let shared = self.shared.clone();
            let started = thread::spawn(c"offload-calls", move || shared.run());
            ensure!(started, "cannot start a thread to serve calls from the device");
            self.started_in.store(process(), SeqCst);
        }
        Ok(())
    }

    /// Called before a kernel of the image is queued. [`Self::end`] must follow if it succeeds.
    #[cold]
    #[inline(never)]
    pub fn begin(&self) -> Result<()> {
        let shared = &self.shared;
        ensure!(
            shared.thread.load(SeqCst) != thread::current(),
            "a host function that a kernel has called cannot launch a kernel of the same image"
        );
        if shared.running.fetch_add(1, SeqCst) == 0 {
            thread::wake(&shared.running);
        }
        Ok(())
    }

    /// Called when the kernel has been waited for, with its result.
    #[cold]
    #[inline(never)]
    pub fn end(&self, result: Result<()>) -> Result<()> {
        let shared = &self.shared;
        shared.has_failed.fetch_or(result.is_err(), SeqCst);
        shared.await_last_calls();
        result?;
        if shutdown::is_exiting() { Ok(()) } else { shared.device.heap.trim() }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let shared = &self.shared;
        shared.running.store(CLOSED, SeqCst);
        thread::wake(&shared.running);
        let mut poll = Backoff::without_yielding();
        while self.connected_in.load(SeqCst) == process() && shared.is_looking.load(SeqCst) {
            poll.pause();
        }
        let (driver, start) = (shared.device.driver, shared.mailboxes.places.doorbell);
        // SAFETY: no kernel of the image runs, and the thread will not look again.
        if let Err(error) = unsafe { driver.free(MemoryKind::Host, start, self.size) } {
            report::warn(format_args!("cannot free memory of {}: {error}", shared.device.name));
        }
    }
}

impl Shared {
    /// Counts a kernel out. It does not wait for the answer to `free` or `exit`, so the last
    /// kernel's thread does.
    fn await_last_calls(&self) {
        self.running.fetch_sub(1, SeqCst);
        let is_unfinished = || {
            self.running.load(SeqCst) == 0
                && (self.mailboxes.waiting().next().is_some() || self.is_in_call.load(SeqCst))
        };
        let mut poll = Backoff::without_yielding();
        while (is_unfinished() || self.is_ending.load(SeqCst)) && !self.has_failed.load(SeqCst) {
            thread::wake(&self.running);
            poll.pause();
        }
    }

    fn run(&self) {
        if self.thread.compare_exchange(0, thread::current(), SeqCst, SeqCst).is_err() {
            return;
        }
        let panicked = |_| Err(anyhow!("the runtime panicked, which is a bug in offload-rs"));
        let outcome = catch_unwind(AssertUnwindSafe(|| self.serve())).unwrap_or_else(panicked);
        // The kernel is waiting for an answer, perhaps in an exit handler, and cannot be told.
        if let Err(error) = outcome {
            shutdown::give_way_to_exit();
            report::abort(None, &error);
        }
    }

    fn serve(&self) -> Result<()> {
        let mut poll = Backoff::without_yielding();
        let mut is_bound = self.device.facts.immediate;
        loop {
            self.is_looking.store(true, SeqCst);
            let running = self.running.load(SeqCst);
            if running & CLOSED != 0 {
                self.is_looking.store(false, SeqCst);
                return Ok(());
            }
            let mut was_busy = false;
            for index in self.mailboxes.waiting() {
                if !std::mem::replace(&mut is_bound, true) {
                    self.device.driver.bind_thread()?;
                }
                self.serve_port(index)?;
                was_busy = true;
            }
            self.is_looking.store(false, SeqCst);
            if running == 0 {
                thread::sleep_while_zero(&self.running);
            }
            if running == 0 || was_busy {
                poll = Backoff::without_yielding();
            } else {
                poll.pause();
            }
        }
    }

    fn serve_port(&self, index: usize) -> Result<()> {
        let has_clients = || self.running.load(SeqCst) & !CLOSED != 0;
        let failed = || format!("cannot serve a call from {} to the host", self.device.name);
        self.is_in_call.store(true, SeqCst);
        let mut port = self.mailboxes.open(index, &has_clients).with_context(failed)?;
        match calls::serve(&mut port, self.device.heap, || self.is_ending.store(true, SeqCst)) {
            Ok(()) => port.close(),
            Err(error) if error.is::<Abandoned>() && self.has_failed.load(SeqCst) => {}
            Err(error) => {
                return Err(error.context(format!("{}, opcode {:#x}", failed(), port.opcode())));
            }
        }
        self.is_in_call.store(false, SeqCst);
        Ok(())
    }
}

fn find_client(
    module: &client::Module,
    queue: &mut WorkQueue,
) -> Result<Option<(Client, DeviceMemory)>> {
    if let Some(client) = DeviceMemory::variable(module, CLIENT)? {
        return Ok(Some((Client::of_size(client.size())?, client)));
    }
    let Some(pointer) = DeviceMemory::variable(module, CLIENT_POINTER)? else { return Ok(None) };
    let client = queue.read_pointer(pointer)?;
    ensure!(!client.is_null(), "its pointer to the client for calls to the host is null");
    // SAFETY: the image points at its own client.
    Ok(Some((Client::Plain, unsafe { DeviceMemory::at(client.0, Client::PLAIN_SIZE) })))
}

/// The number of ports that the device can use at once, and of lanes in each.
fn dimensions(
    facts: &DeviceFacts,
    module: &client::Module,
    contents: &Contents,
) -> Result<(usize, usize)> {
    if facts.warp_size == 0 {
        return Ok((CPU_PORTS, 1));
    }
    // Some AMD GPUs run code of either warp size.
    let kernel = contents.kernels.values().next().map(|name| module.kernel(name)).transpose()?;
    let compiled_for = kernel.flatten().map(|kernel| kernel.facts().warp_size);
    let lanes = compiled_for.filter(|&size| size != 0).unwrap_or(facts.warp_size);
    let resident_warps = facts.compute_units * (facts.max_threads_per_unit / lanes);
    Ok((resident_warps.max(1) as usize, lanes as usize))
}
