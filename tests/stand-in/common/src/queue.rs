//! In-order queues whose work runs only when somebody waits for it, on the thread that waits.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, LazyLock, Mutex};
use std::time::Duration;

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    pending: VecDeque<Work>,
    submitted: u64,
    finished: u64,
    running: bool,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    progress: Condvar,
}

/// The work that a queue held at some moment.
#[derive(Clone)]
pub struct Mark {
    queue: Arc<Queue>,
    position: u64,
}

impl Queue {
    /// To wait for another queue, push work that finishes one of its marks.
    pub fn push(&self, work: impl FnOnce() + Send + 'static) {
        let mut state = self.state.lock().unwrap();
        state.pending.push_back(Box::new(work));
        state.submitted += 1;
    }

    pub fn mark(self: &Arc<Self>) -> Mark {
        Mark { queue: Arc::clone(self), position: self.state.lock().unwrap().submitted }
    }
}

impl Mark {
    pub fn is_finished(&self) -> bool {
        self.queue.state.lock().unwrap().finished >= self.position
    }

    /// Runs the marked work and nothing later. No lock is held meanwhile, so queues overlap.
    pub fn finish(&self) {
        delay_main_thread();
        let Queue { state: lock, progress } = &*self.queue;
        loop {
            let busy = |state: &mut State| state.running && state.finished < self.position;
            let mut state = progress.wait_while(lock.lock().unwrap(), busy).unwrap();
            if state.finished >= self.position {
                return;
            }
            let work = state.pending.pop_front().expect("unfinished work is pending");
            state.running = true;
            drop(state);
            work();
            let mut state = lock.lock().unwrap();
            state.running = false;
            state.finished += 1;
            progress.notify_all();
        }
    }
}

/// Leaves the main thread's work queued for a while, so that other threads can overtake it.
fn delay_main_thread() {
    static MILLISECONDS: LazyLock<Option<u64>> = LazyLock::new(|| crate::setting("MAIN_DELAY"));
    // SAFETY: the call has no arguments and cannot fail.
    let is_main = || unsafe { libc::syscall(libc::SYS_gettid) } as u32 == std::process::id();
    if let Some(milliseconds) = MILLISECONDS.filter(|_| is_main()) {
        std::thread::sleep(Duration::from_millis(milliseconds));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_runs_only_what_it_depends_on() {
        let (sender, ran) = std::sync::mpsc::channel();
        let push = |queue: &Queue, name| {
            let sender = sender.clone();
            queue.push(move || sender.send(name).unwrap());
        };
        let (first, second) = (Arc::<Queue>::default(), Arc::<Queue>::default());
        push(&first, "marked");
        let mark = first.mark();
        push(&first, "later");
        second.push(move || mark.finish());
        push(&second, "dependent");
        assert_eq!(ran.try_iter().count(), 0);
        second.mark().finish();
        assert_eq!(ran.try_iter().collect::<Vec<_>>(), ["marked", "dependent"]);
        assert!(!first.mark().is_finished());
    }
}
