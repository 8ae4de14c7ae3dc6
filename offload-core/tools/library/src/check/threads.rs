//! Words the findings that only the checked virtual GPU can make: races, divergent barriers, and
//! the misuse of memory that kernels define or allocate themselves. `plugin_abi::threads` describes
//! its calls. Its use of buffers is judged in `accesses`, like that of any other device.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use offload_formats::findings::{Kind, Site};
use plugin_abi::Address;
use plugin_abi::strict::{Action, TD_Opaque};
use plugin_abi::threads::{
    Concurrency, Guard, Hazard, Object, Storage, ThreadAccess, ThreadMonitor, ThreadMonitorBox,
};
use rustc_hash::FxHashMap;

use super::accesses::{IN_KERNEL, bounds_note, is_certainly_used, side, verb};
use super::log::{FindingBuilder, site_of};
use super::{Checker, spelling, with};

/// The kernels of more launches than this are not kept, and a race with one names only its line.
const REMEMBERED_LAUNCHES: usize = 1 << 14;

pub extern "C" fn new_monitor() -> ThreadMonitorBox {
    ThreadMonitorBox::from_value(Monitor, TD_Opaque)
}

struct Monitor;

impl ThreadMonitor for Monitor {
    fn concurrency(&self, _device: usize) -> Concurrency {
        with(Checker::concurrency)
    }

    fn hazard(&self, device: usize, hazard: &Hazard) {
        with(|checker| checker.hazard(device, hazard));
    }
}

#[derive(Default)]
pub struct Threads {
    /// The constructs of the latest launches, by the numbers that the devices know them by.
    launches: BTreeMap<u64, Arc<Site>>,
    /// By an instruction's file and address, the variable that the source names there.
    spellings: FxHashMap<(String, Address), Option<String>>,
}

impl Checker {
    fn concurrency(&mut self) -> Concurrency {
        let (launch, unordered) = self.unordered_constructs();
        let site = self.site();
        self.threads.launches.insert(launch, site);
        if self.threads.launches.len() > REMEMBERED_LAUNCHES {
            self.threads.launches.pop_first();
        }
        Concurrency { launch, unordered: unordered.into() }
    }

    fn hazard(&mut self, device: usize, hazard: &Hazard) {
        let finding = match hazard {
            Hazard::Race { object, access, earlier, guard } => {
                let Some(finding) = self.race(device, object, [access, earlier], *guard) else {
                    return;
                };
                finding
            }
            Hazard::OutOfBounds { object, access } => {
                let (valid, bytes) = (object.bytes.range(), access.access.bytes.range());
                let what = format!("a kernel {} {}", verb(&access.access).0, side(&valid, &bytes));
                self.about(Kind::OutOfBounds, device, (object, &[access]), |it| {
                    format!("{what} of {it}")
                })
                .by(access)
                .note(bounds_note(&valid, &bytes))
                .help(match object.storage {
                    Storage::Heap => {
                        "check the index, and that a size given to `malloc` is in bytes"
                    }
                    _ => "check the index",
                })
            }
            Hazard::Unwritten { object, access, is_all_unwritten } => {
                self.unwritten(device, object, access, *is_all_unwritten)
            }
            Hazard::UseAfterFree { object, access } => {
                let what = verb(&access.access).0;
                let message = |it: &_| format!("a kernel {what} {it} after it was freed");
                self.about(Kind::UseAfterFree, device, (object, &[access]), message)
                    .by(access)
                    .help(
                        "free it, or let it go out of scope, only after its last use by any thread",
                    )
            }
            Hazard::InvalidFree { object, access } => match object.as_ref().into_option() {
                Some(object) => self
                    .about(Kind::InvalidFree, device, (object, &[]), |it| {
                        format!("a kernel frees {it} twice")
                    })
                    .help("let one thread free it, once"),
                None => {
                    let message = "a kernel frees memory that `malloc` did not give it".into();
                    FindingBuilder::new(Kind::InvalidFree, device, message)
                        .help("pass what `malloc` returned in device code")
                }
            }
            .kernel_access(&access.access, &format!("freed here by {}", Thread(access))),
            Hazard::Divergence { explanation, one, other } => {
                let waiting = [one, other].map(|access| access.as_ref().into_option());
                let finding = divergence(device, explanation, waiting);
                self.log.stop(finding.construct(&self.site(), IN_KERNEL))
            }
        };
        self.log.report(finding.construct(&self.site(), IN_KERNEL));
    }

    /// Starts a finding about an object. `message` is given the words for that.
    fn about(
        &mut self,
        kind: Kind,
        device: usize,
        (object, accesses): (&Object, &[&ThreadAccess]),
        message: impl Fn(&String) -> String,
    ) -> FindingBuilder {
        if object.storage == Storage::Granted
            && let Some((_, buffer)) = self.buffers.nearest(device, object.bytes.start)
        {
            return FindingBuilder::about(kind, buffer, message(&buffer.to_string()));
        }
        let spelling = |&ThreadAccess { access, .. }: &&ThreadAccess| {
            let known = self.threads.spellings.entry((access.file.to_string(), access.code));
            known.or_insert_with(|| spelling::variable_at(access)).clone()
        };
        let name = Some(object.name.to_string()).filter(|name| !name.is_empty());
        let name = name.or_else(|| accesses.iter().find_map(spelling));
        let size = object.bytes.range().len();
        let words = match (&name, object.storage) {
            (Some(name), _) => format!("`{name}`"),
            (None, Storage::Heap) => format!("a block of {size} bytes"),
            (None, _) => format!("a variable of {size} bytes"),
        };
        let mut finding = FindingBuilder::new(kind, device, message(&words));
        finding.0.variable = name;
        let sites = &mut finding.0.sites;
        sites.mapping = object.allocation.as_ref().map(|it| site_of(it, "allocated here")).into();
        sites.release = object.release.as_ref().map(|it| site_of(it, "freed here")).into();
        finding.note(match object.storage {
            Storage::Shared => format!("it has {size} bytes, in the memory that a team shares"),
            Storage::Local => format!("it has {size} bytes, on the thread's own stack"),
            Storage::Heap => format!("it has {size} bytes, in memory that the kernel allocated"),
            Storage::Global | Storage::Granted => {
                format!("it has {size} bytes, of which the device has one copy")
            }
        })
    }

    fn unwritten(
        &mut self,
        device: usize,
        object: &Object,
        access: &ThreadAccess,
        is_all: bool,
    ) -> FindingBuilder {
        let bytes = access.access.bytes.range();
        let message = |it: &_| match is_all {
            true => format!("a kernel reads {it}, which nothing has written"),
            false => format!("a kernel reads a part of {it} that nothing has written"),
        };
        self.about(Kind::Uninitialized, device, (object, &[access]), message)
            .warning_if(!is_certainly_used(access.access.action, &bytes, is_all))
            .by(access)
            .note(format!("the read is at byte {}", bytes.start - object.bytes.start))
            .help(match object.storage {
                Storage::Local => "give it a value first",
                _ => "give it a value first; if another thread does that, put a `barrier` between the two",
            })
    }

    /// `None` for a race in the runtime's own memory, such as a reduction's buffer.
    fn race(
        &mut self,
        device: usize,
        object: &Object,
        [later, earlier]: [&ThreadAccess; 2],
        guard: Guard,
    ) -> Option<FindingBuilder> {
        let address = later.access.bytes.start;
        let buffer =
            self.buffers.nearest(device, address).filter(|(_, it)| it.distance(address) == 0);
        if object.storage == Storage::Granted && buffer.is_none() {
            return None;
        }
        let is_one_launch = later.launch == earlier.launch;
        let who = if is_one_launch { "two threads" } else { "two kernels" };
        let message =
            |it: &_| format!("{who} use {it}, one of them writes, and nothing orders them");
        let is_moved = later.is_moved || earlier.is_moved;
        let mut finding = self
            .about(Kind::Race, device, (object, &[later, earlier]), message)
            .warning_if(is_moved || guard == Guard::CriticalAcrossTeams)
            .by(later)
            .note(format!("both use byte {}", address - object.bytes.start));
        finding.0.sites.other_access = Some(site_of(&earlier.access, &label(earlier)));
        if let Some(site) = self.threads.launches.get(&earlier.launch).filter(|_| !is_one_launch) {
            finding = finding.release(site, "the other kernel, which may still be running");
        }
        if is_moved {
            finding = finding.note(
                "the optimiser has moved the read, perhaps out of a condition; build with -O0 to be sure",
            );
        }
        Some(finding.help(cure(object, [later, earlier], guard)))
    }
}

/// The likeliest cure for a race.
fn cure(
    object: &Object,
    both @ [later, earlier]: [&ThreadAccess; 2],
    guard: Guard,
) -> &'static str {
    let writes = |access: &&ThreadAccess| access.access.action == Action::Write;
    let is_scalar = object.bytes.range().len() <= 16;
    if later.launch != earlier.launch {
        "give both constructs a `depend` clause on it, or put a `taskwait` between them"
    } else if guard == Guard::CriticalAcrossTeams {
        "`critical` keeps out only the threads of one team; across teams, use `atomic` or `reduction`"
    } else if both.iter().any(|access| access.is_atomic) {
        "only one of the two is atomic; make the other one `atomic` too, or let it run in an earlier or later kernel"
    } else if guard == Guard::OtherLock {
        "protect both with the same lock, or with `critical` constructs of the same name"
    } else if both.iter().all(|access| access.is_update) {
        "to combine the threads' updates, add a `reduction` clause, or put `#pragma omp atomic` before the update"
    } else if is_scalar && both.iter().all(writes) {
        "if each thread needs its own, make it `private` or declare it in the loop; if they set a flag, use `atomic write`"
    } else if both.iter().all(writes) {
        "let each thread write its own elements, or make it `private` if it is scratch space"
    } else if later.block == earlier.block {
        "put a `barrier` between the two, or drop a `nowait`; if one iteration needs what another writes, write to a second array"
    } else {
        "teams cannot wait for each other: split the region in two, or write to a second array"
    }
}

/// `explanation` is the engine's message for a launch that fails so.
fn divergence(
    device: usize,
    explanation: &str,
    [one, other]: [Option<&ThreadAccess>; 2],
) -> FindingBuilder {
    let (what, help) = explanation.split_once("\n  help: ").unwrap_or((explanation, ""));
    let (kind, detail) = what.split_once(": ").unwrap_or((what, ""));
    let message = format!("a kernel has a {kind}");
    let mut finding = FindingBuilder::new(Kind::DivergentBarrier, device, message);
    let site = |it: &ThreadAccess| site_of(&it.access, &format!("{} waits here", Thread(it)));
    (finding.0.sites.access, finding.0.sites.other_access) = (one.map(site), other.map(site));
    finding.note(detail).help(help)
}

struct Thread<'a>(&'a ThreadAccess);

impl fmt::Display for Thread<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "thread {} of team {}", self.0.thread, self.0.block)
    }
}

fn label(access: &ThreadAccess) -> String {
    let manner = if access.is_atomic { " atomically" } else { "" };
    format!("{}{manner} by {}", verb(&access.access).1, Thread(access))
}

impl FindingBuilder {
    fn by(self, access: &ThreadAccess) -> Self {
        self.kernel_access(&access.access, &label(access))
    }
}
