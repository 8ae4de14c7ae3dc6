//! In-order queues. HSA has none that takes both copies and kernels, so each operation is made to
//! wait for the completion signal of the one before it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use hsa_sys::{hsa_agent_t, hsa_kernel_dispatch_packet_t, hsa_signal_t};
use plugin_abi::Result;

use crate::lock;
use crate::memory::Buffer;
use crate::operation::{KernelRun, Operation, Operations};
use crate::ring::{Packet, Ring, Rings};
use crate::timing::Timings;

/// A stream with this much unfinished work waits for half of it. That bounds its signals, of which
/// a process has only 4096 that can raise an interrupt.
const MAX_PENDING: usize = 256;

pub struct Stream {
    operations: &'static Operations,
    rings: &'static Rings,
    agent: hsa_agent_t,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    pending: VecDeque<Pending>,
    /// What the next operation waits for: the last one, and the events ordered before it since.
    frontier: Vec<Arc<Operation>>,
    exposed: Option<Exposed>,
    timings: Timings,
}

/// An operation that has not been seen to finish, and what the GPU needs until it has.
struct Pending {
    operation: Arc<Operation>,
    ring: Option<Arc<Ring>>,
    _arguments: Option<Buffer>,
}

/// A ring of the stream's own, to which the program adds packets too.
struct Exposed {
    ring: Arc<Ring>,
    /// The ring's write index after the last marker.
    marked: u64,
}

/// The operations that were at a stream's frontier.
#[derive(Default)]
pub struct Event(Mutex<Vec<Arc<Operation>>>);

impl Event {
    pub fn wait(&self) -> Result<()> {
        let operations = lock(&self.0).clone();
        operations.iter().try_for_each(|operation| operation.wait())
    }
}

impl Stream {
    pub fn new(operations: &'static Operations, rings: &'static Rings, agent: hsa_agent_t) -> Self {
        Self { operations, rings, agent, state: Mutex::default() }
    }

    /// Queues what `submit` starts, given the signals to wait for and the one to complete.
    pub fn copy(
        &self,
        submit: impl FnOnce(&[hsa_signal_t], hsa_signal_t) -> Result<()>,
    ) -> Result<()> {
        self.change(|state| {
            let (operation, after) = self.begin(state, None)?;
            submit(&after, operation.signal)?;
            state.timings.add(&operation);
            state.push(Pending { operation, ring: None, _arguments: None });
            Ok(())
        })
    }

    /// # Safety
    /// `packet` describes a loaded kernel, whose arguments are in `arguments`.
    pub unsafe fn launch(
        &self,
        name: &Arc<str>,
        packet: hsa_kernel_dispatch_packet_t,
        arguments: Buffer,
    ) -> Result<()> {
        self.change(|state| {
            // A busy stream keeps to one ring, so that its barriers hold up no others.
            let busy = state.pending.iter().rev().find_map(|pending| pending.ring.clone());
            let busy = busy.filter(|ring| self.rings.is_current(ring));
            let ring = busy.map_or_else(|| self.rings.least_busy(), Ok)?;
            let run = KernelRun { name: name.clone(), ring: ring.address() };
            let (operation, after) = self.begin(state, Some(run))?;
            let completion_signal = operation.signal;
            let last =
                Packet::dispatch(hsa_kernel_dispatch_packet_t { completion_signal, ..packet });
            state.timings.add(&operation);
            state.push(Pending {
                operation,
                ring: Some(ring.clone()),
                _arguments: Some(arguments),
            });
            // SAFETY: the pending entry keeps the signals and the arguments.
            unsafe { submit_after(&ring, &after, last) }.map(drop)
        })
    }

    pub fn with_timings<T>(&self, work: impl FnOnce(&mut Timings) -> T) -> T {
        work(&mut lock(&self.state).timings)
    }

    pub fn record(&self, event: &Event) -> Result<()> {
        *lock(&event.0) = self.frontier()?;
        Ok(())
    }

    pub fn order_after(&self, event: &Event) -> Result<()> {
        let operations = lock(&event.0).clone();
        self.change(|state| {
            for operation in operations {
                if !state.frontier.iter().any(|known| Arc::ptr_eq(known, &operation)) {
                    state.frontier.push(operation);
                }
            }
            state.frontier.retain(|operation| !operation.is_retired());
            Ok(())
        })
    }

    /// Holds no lock while it waits, so that other threads can still record.
    pub fn wait(&self) -> Result<()> {
        let frontier = self.frontier()?;
        frontier.iter().try_for_each(|operation| operation.wait())?;
        lock(&self.state).retire_through(&frontier);
        Ok(())
    }

    pub fn poll(&self) -> Result<bool> {
        let frontier = self.frontier()?;
        for operation in &frontier {
            if !operation.is_done()? {
                // Whatever comes after a failed copy waits for ever.
                let state = lock(&self.state);
                let mut outcomes = state.pending.iter().map(|pending| pending.operation.is_done());
                return outcomes.find(|done| !matches!(done, Ok(true))).transpose().map(|_| false);
            }
        }
        lock(&self.state).retire_through(&frontier);
        Ok(true)
    }

    /// Gives the stream a hardware queue of its own and returns its address. From then on the
    /// packets that others add to it take their place in the stream's order.
    pub fn expose(&self) -> Result<usize> {
        let mut state = lock(&self.state);
        let ring = match &state.exposed {
            Some(exposed) => exposed.ring.clone(),
            None => self.rings.create()?,
        };
        state.exposed.get_or_insert(Exposed { ring: ring.clone(), marked: 0 });
        self.mark(&mut state)?;
        Ok(ring.address())
    }

    fn frontier(&self) -> Result<Vec<Arc<Operation>>> {
        let mut state = lock(&self.state);
        self.take_in_foreign_packets(&mut state)?;
        Ok(state.frontier.clone())
    }

    fn change(&self, change: impl FnOnce(&mut State) -> Result<()>) -> Result<()> {
        let mut state = lock(&self.state);
        if state.pending.len() >= MAX_PENDING {
            let middle = state.pending[MAX_PENDING / 2].operation.clone();
            drop(state);
            middle.wait()?;
            state = lock(&self.state);
            state.retire_through(&[middle]);
        }
        self.take_in_foreign_packets(&mut state)?;
        change(&mut state)?;
        self.mark(&mut state)
    }

    fn take_in_foreign_packets(&self, state: &mut State) -> Result<()> {
        match &state.exposed {
            Some(exposed) if exposed.ring.write_index() != exposed.marked => self.mark(state),
            _ => Ok(()),
        }
    }

    /// Joins an exposed ring and the frontier: what follows on either waits for both.
    fn mark(&self, state: &mut State) -> Result<()> {
        let Some(ring) = state.exposed.as_ref().map(|exposed| exposed.ring.clone()) else {
            return Ok(());
        };
        let (operation, after) = self.begin(state, None)?;
        let marker = Packet::marker(operation.signal);
        state.push(Pending { operation, ring: Some(ring.clone()), _arguments: None });
        // SAFETY: the pending entry keeps the signals.
        let marked = unsafe { submit_after(&ring, &after, marker) }?;
        state.exposed = Some(Exposed { ring, marked });
        Ok(())
    }

    /// The next operation, and the signals that it has to wait for.
    fn begin(
        &self,
        state: &State,
        kernel: Option<KernelRun>,
    ) -> Result<(Arc<Operation>, Vec<hsa_signal_t>)> {
        let after = state.frontier.iter().map(|operation| operation.signal).collect();
        Ok((self.operations.begin(self.agent, kernel, state.frontier.clone())?, after))
    }
}

/// Streams that share a ring cannot deadlock: a barrier only ever waits for earlier submissions.
///
/// # Safety
/// As for [`Ring::submit`].
unsafe fn submit_after(ring: &Ring, after: &[hsa_signal_t], last: Packet) -> Result<u64> {
    let barriers = after.chunks(Packet::BARRIER_CAPACITY).map(Packet::barrier);
    // SAFETY: the caller's promise.
    unsafe { ring.submit(&barriers.chain([last]).collect::<Vec<_>>()) }
}

impl State {
    fn push(&mut self, pending: Pending) {
        self.frontier.clear();
        self.frontier.push(pending.operation.clone());
        self.pending.push_back(pending);
    }

    /// Releases the `finished` operations, and with them all that came before.
    fn retire_through(&mut self, finished: &[Arc<Operation>]) {
        let is_finished =
            |operation: &Arc<Operation>| finished.iter().any(|each| Arc::ptr_eq(each, operation));
        let last = self.pending.iter().rposition(|pending| is_finished(&pending.operation));
        for pending in self.pending.drain(..last.map_or(0, |last| last + 1)) {
            pending.operation.retire();
        }
        self.frontier.retain(|operation| !is_finished(operation));
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.wait().is_err() {
            // The GPU may still read the signals, arguments and ring.
            std::mem::forget(std::mem::take(&mut *lock(&self.state)));
        }
    }
}
