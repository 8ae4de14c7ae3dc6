//! The checks of order: within a queue, between queues, and among threads and processes.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Instant;
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use plugin_abi::{Direction, ErrorKind, MemoryKind, Transfer};

use super::fixture::{Fixture, TestQueue, compare, on_host, pattern};
use super::process;
use super::rules::Outcome;

const SIZE: usize = 1 << 20;
const IMMEDIATE: &str = "an immediate device needs none";

pub fn binding(fixture: &Fixture) -> Result<()> {
    ensure!(!fixture.facts.immediate, Outcome::Unchecked(IMMEDIATE.into()));
    fixture.bound(|| fixture.round_trip(1))?;
    if let Some(other) = fixture.neighbour()? {
        other.bound(|| other.round_trip(2)).context("on the next device")?;
    }
    fixture.round_trip(3).context("after an inner binding ended")
}

/// Memory on the device, and pinned memory into which a queue can copy it without waiting.
struct Relay {
    stages: [usize; 2],
    host: usize,
}

impl Relay {
    fn new(fixture: &Fixture) -> Result<Self> {
        let stage = || fixture.allocate(MemoryKind::Device, SIZE);
        Ok(Self { stages: [stage()?, stage()?], host: fixture.allocate(MemoryKind::Host, SIZE)? })
    }

    fn produce(&self, queue: &TestQueue, value: u8) -> Result<()> {
        let [first, second] = self.stages;
        queue.fill(first, value, SIZE)?;
        queue.copy(Transfer::linear(Direction::WithinDevice, second, first, SIZE))?;
        queue.fill(first, !value, SIZE)
    }

    fn deliver(&self, queue: &TestQueue) -> Result<()> {
        let transfer = Transfer::linear(Direction::ToHost, self.host, self.stages[1], SIZE);
        queue.copy(Transfer { host_is_pinned: true, ..transfer })
    }

    fn expect(&self, value: u8, after: &str) -> Result<()> {
        // SAFETY: the host can use this kind, and the plugin has said that the work is done.
        compare(unsafe { on_host(self.host, SIZE) }, &vec![value; SIZE], after)
    }
}

pub fn order(fixture: &Fixture) -> Result<()> {
    let (relay, queue) = (Relay::new(fixture)?, fixture.queue()?);
    for value in 1..=4 {
        relay.produce(&queue, value)?;
        relay.deliver(&queue)?;
        if value % 2 == 0 && queue.raw.poll().context("poll")? {
            relay.expect(value, "`poll` found the queue empty")?;
        }
        queue.finish()?;
        relay.expect(value, "a fill, a copy, another fill and a copy to the host")?;
        ensure!(queue.raw.poll().context("poll")?, "`poll` finds work on a finished queue");
    }
    Ok(())
}

pub fn events(fixture: &Fixture) -> Result<()> {
    ensure!(!fixture.facts.immediate, Outcome::Unchecked(IMMEDIATE.into()));
    let (relay, first, second) = (Relay::new(fixture)?, fixture.queue()?, fixture.queue()?);
    let event = fixture.device.create_event().context("create_event")?;
    for value in 1..=3 {
        relay.produce(&first, value)?;
        first.raw.record(&event).context("record")?;
        second.raw.order_after(&event).context("order_after")?;
        relay.deliver(&second)?;
        // The event is reused while the second queue still waits for its earlier meaning.
        second.raw.record(&event).context("record")?;
        event.wait().context("wait_event")?;
        relay.expect(value, "one queue waited for another, and the host for that")?;
    }
    first.finish().and(second.finish())
}

/// Times some work on one queue, and then more on another.
pub fn timing(fixture: &Fixture) -> Result<()> {
    let (relay, began, mut intervals) = (Relay::new(fixture)?, Instant::now(), Vec::new());
    for queue in [fixture.queue()?, fixture.queue()?] {
        for step in [|relay: &Relay, queue: &TestQueue| relay.produce(queue, 1), Relay::deliver] {
            match queue.raw.begin_timing() {
                Err(error) if error.kind() == ErrorKind::UNSUPPORTED => return Ok(()),
                begun => begun.context("begin_timing")?,
            }
            step(&relay, &queue)?;
            queue.raw.end_timing().context("end_timing")?;
        }
        queue.finish()?;
        let take = || queue.raw.take_timing().context("take_timing");
        for _ in 0..2 {
            intervals.push(take()?.context("`take_timing` has no time for finished work")?);
        }
        ensure!(take()?.is_none(), "`take_timing` gives more timings than were begun");
    }
    let times: Vec<_> = intervals.iter().flat_map(|one| [one.start, one.end]).collect();
    // Drivers round their times, to a microsecond at worst.
    let is_in_order = times.is_sorted_by(|&earlier, &later| earlier <= later.saturating_add(1000));
    let span = times[times.len() - 1].wrapping_sub(times[0]);
    ensure!(
        is_in_order && span > 0 && u128::from(span) <= began.elapsed().as_nanos(),
        "work that ran in turn within {:?} is timed as {intervals:?}",
        began.elapsed()
    );
    Ok(())
}

pub fn threads(fixture: &Fixture) -> Result<()> {
    let work = |thread: usize| {
        fixture.bound(|| (0..20).try_for_each(|turn| fixture.round_trip(thread * 20 + turn)))
    };
    let (queue, bytes) = (fixture.queue()?, pattern(1, 100));
    let address = fixture.allocate(MemoryKind::Device, bytes.len())?;
    thread::scope(|scope| {
        let workers = [0, 1, 2, 3].map(|thread| scope.spawn(move || work(thread)));
        let borrower = scope.spawn(|| fixture.bound(|| queue.write(address, &bytes)));
        let mut all = workers.into_iter().chain([borrower]);
        all.try_for_each(|thread| thread.join().expect("panics stop at the plugin's boundary"))
    })?;
    queue.expect(address, &bytes, "another thread used this one's queue")
}

pub fn fork(fixture: &Fixture) -> Result<()> {
    ensure!(fixture.facts.immediate && !fixture.is_gpu, Outcome::Unchecked("it is not one".into()));
    let (queue, bytes) = (fixture.queue()?, pattern(1, 5000));
    let address = fixture.holding(&queue, &bytes)?;
    let in_child = || {
        process::end_with_parent()?;
        queue.expect(address, &bytes, "fork")?;
        queue.fill(address, 0, bytes.len()).and_then(|()| fixture.round_trip(2))
    };
    let mut status = 0;
    // SAFETY: any other thread is the plugin's, which is what is being checked.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::_exit(in_child().inspect_err(|error| eprintln!("{error:#}")).is_err().into());
        }
        ensure!(child > 0, Outcome::Unchecked(format!("fork: {}", io::Error::last_os_error())));
        libc::waitpid(child, &raw mut status, 0);
    }
    ensure!(status == 0, "the child failed ({})", ExitStatus::from_raw(status));
    queue.expect(address, &bytes, "the child wrote to its own copy")
}
