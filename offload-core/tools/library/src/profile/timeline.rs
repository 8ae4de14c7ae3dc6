//! The timeline, in Chrome's trace format, with the summary on its last line.

use std::cell::Cell;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::time::{SystemTime, UNIX_EPOCH};

use offload_formats::profile::Summary;
use plugin_abi::extension::Interval;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::file::{ProfileFile, State};
use super::{Nanoseconds, Profiler};

/// About 70 MB, which viewers still open with ease. Later events are only counted.
const MAX_EVENTS: u64 = 500_000;
/// Copies this brief are most of a timeline's bytes and little of its time, so only the first are kept.
const BRIEF_COPY: Nanoseconds = 5000;
const MAX_BRIEF_COPIES: u64 = 10_000;
const BUFFER_SIZE: usize = 256 << 10;

pub struct Timeline {
    profiler: &'static Profiler,
    pub file: ProfileFile,
    /// The events that have yet to be written.
    pending: String,
    /// What follows the events in the file: the closing brackets and the latest summary.
    ending: String,
    process: u32,
    title: String,
    events: u64,
    events_written: u64,
    brief_copies: u64,
    devices: FxHashMap<usize, String>,
    tracks: usize,
    thread_tracks: FxHashMap<i32, usize>,
    /// By thread and device, each with the end of its last work. Work that overlaps needs several.
    device_tracks: FxHashMap<(i32, usize), Vec<(usize, Nanoseconds)>>,
}

impl Timeline {
    pub fn new(profiler: &'static Profiler) -> Self {
        let process = std::process::id();
        let program = std::env::current_exe().unwrap_or_default();
        let program = program.file_name().unwrap_or_default().to_string_lossy();
        let title = match offload_formats::job::rank() {
            Some(rank) => format!("{program}, rank {rank}"),
            None => format!("{program}, process {process}"),
        };
        let name =
            json!({"ph": "M", "name": "process_name", "pid": process, "args": {"name": title}});
        Self {
            profiler,
            file: ProfileFile::new(profiler.path.clone()),
            pending: format!("{{\"traceEvents\":[\n{name}"),
            ending: "],\n\"offloadProfiles\":[]}\n".into(),
            process,
            title,
            events: 0,
            events_written: 0,
            brief_copies: 0,
            devices: FxHashMap::default(),
            tracks: 0,
            thread_tracks: FxHashMap::default(),
            device_tracks: FxHashMap::default(),
        }
    }

    pub fn name_device(&mut self, device: usize, name: &str) {
        self.devices.insert(device, format!(" ({name})"));
    }

    pub fn this_thread(&self) -> i32 {
        thread_local! {
            /// This thread's id, with the process in which it was read: a fork changes it.
            static THREAD: Cell<(u32, i32)> = const { Cell::new((0, 0)) };
        }
        if THREAD.get().0 != self.process {
            // SAFETY: it only returns a number.
            THREAD.set((self.process, unsafe { libc::syscall(libc::SYS_gettid) as i32 }));
        }
        THREAD.get().1
    }

    pub fn thread_track(&mut self, thread: i32) -> usize {
        match self.thread_tracks.get(&thread) {
            Some(&track) => track,
            None if self.events >= MAX_EVENTS => 0,
            None => {
                let track = self.new_track(format!("thread {thread}"));
                *self.thread_tracks.entry(thread).or_insert(track)
            }
        }
    }

    /// One of the thread's tracks on the device that is free for `work`.
    pub fn device_track(&mut self, thread: i32, device: usize, work: Interval) -> usize {
        if self.events >= MAX_EVENTS {
            return 0;
        }
        let tracks = self.device_tracks.entry((thread, device)).or_default();
        let count = tracks.len();
        if let Some((track, end)) = tracks.iter_mut().find(|(_, end)| *end <= work.start) {
            *end = work.end;
            return *track;
        }
        let name = self.devices.get(&device).map_or("", String::as_str);
        let further = if count > 0 { format!(", track {}", count + 1) } else { String::new() };
        let track = self.new_track(format!("device {device}{name}, thread {thread}{further}"));
        self.device_tracks.entry((thread, device)).or_default().push((track, work.end));
        track
    }

    fn new_track(&mut self, name: String) -> usize {
        self.tracks += 1;
        self.events += 1;
        let event = json!({"ph": "M", "name": "thread_name", "pid": self.process, "tid": self.tracks, "args": {"name": name}});
        self.pending += &format!(",\n{event}");
        self.tracks
    }

    /// `name` and `place` are already JSON. This runs for every event, so it avoids `format!`.
    pub fn add(
        &mut self,
        track: usize,
        Interval { start, end }: Interval,
        category: &str,
        name: &str,
        place: &str,
        bytes: Option<u64>,
    ) {
        let duration = end - start;
        if duration < self.profiler.shortest_event {
            return;
        }
        if bytes.is_some() && duration < BRIEF_COPY {
            self.brief_copies += 1;
            if self.brief_copies > MAX_BRIEF_COPIES {
                return;
            }
        }
        self.events += 1;
        if self.events > MAX_EVENTS || self.file.state != State::Growing {
            return;
        }
        let text = &mut self.pending;
        let mut number = |before: &str, value: u64, skip: usize| {
            text.extend([before, &itoa::Buffer::new().format(value)[skip..]])
        };
        number(",\n{\"ph\":\"X\",\"pid\":", self.process.into(), 0);
        number(",\"tid\":", track as u64, 0);
        for (key, time) in [(",\"ts\":", start), (",\"dur\":", duration)] {
            number(key, time / 1000, 0);
            number(".", 1000 + time % 1000, 1);
        }
        text.extend([
            ",\"cat\":\"",
            category,
            "\",\"name\":",
            name,
            ",\"args\":{\"source\":",
            place,
        ]);
        if let Some(bytes) = bytes {
            text.extend([",\"bytes\":", itoa::Buffer::new().format(bytes)]);
        }
        text.push_str("}}");
        if text.len() >= BUFFER_SIZE.max(4 * self.ending.len()) {
            self.flush();
        }
    }

    /// Writes the pending events, and a new summary after them.
    pub fn save(&mut self, mut summary: Summary) {
        let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        summary.start_ns = (since_1970.as_nanos() as u64).saturating_sub(self.profiler.now());
        (summary.process, summary.pid) = (self.title.clone(), self.process);
        // If the events turn out not to fit, a second turn puts that into the summary.
        loop {
            let state = self.file.state;
            let kept = if state == State::Growing { MAX_EVENTS } else { self.events_written };
            summary.events_left_out = self.events.saturating_sub(kept)
                + self.brief_copies.saturating_sub(MAX_BRIEF_COPIES);
            self.ending = format!("],\n\"offloadProfiles\":[{}]}}\n", json!(summary));
            self.flush();
            if self.file.state == state {
                break;
            }
        }
        if let (State::Lost, Some(socket)) = (self.file.state, &self.profiler.socket) {
            // The user has been warned about the file. On another machine there is no socket.
            let _ = UnixStream::connect_addr(socket)
                .and_then(|mut stream| stream.write_all(json!(summary).to_string().as_bytes()));
        }
    }

    fn flush(&mut self) {
        self.file.append(&self.pending, &self.ending);
        self.pending.clear();
        if self.file.state == State::Growing {
            self.events_written = self.events.min(MAX_EVENTS);
        }
    }
}
