//! The callbacks for a construct as a whole: target, map and submit.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{c_int, c_uint};
use std::mem::ManuallyDrop;
use std::rc::Rc;
use std::sync::Arc;

use plugin_abi::Address;

use super::tool::{Data, Tool};
use super::trace::{Details, Kernel, Pending, Subject, Target};
use super::{caller, endpoint, new_id};
use crate::base::item::{Item, ItemList, MapType};
use crate::base::libomp;
use crate::base::summary::Summary;
use crate::base::sync::{Mutex, Rank};
use crate::observe::{Construct, Phase};

/// A construct that this thread is running.
pub struct Region {
    kind: Construct,
    pub caller: Address,
    task: Data,
    pub target_task: Data,
    /// The tool's own value if it has the EMI target callback, and otherwise the region's id.
    pub data: Cell<u64>,
    submission: Cell<u64>,
    /// Those that it has counted, by host address.
    mappings: RefCell<BTreeMap<Address, Summary>>,
    /// While the device is traced: the records of its end, and of its running launch.
    end_record: RefCell<Option<Arc<Pending>>>,
    launch_record: RefCell<Option<Arc<Pending>>>,
    outer: Option<Rc<Region>>,
}

thread_local! {
    /// Has no destructor, because registering one takes the loader's lock.
    static CURRENT: ManuallyDrop<RefCell<Option<Rc<Region>>>> =
        const { ManuallyDrop::new(RefCell::new(None)) };
}

pub fn current() -> Option<Rc<Region>> {
    CURRENT.with(|current| current.borrow().clone())
}

pub fn begin(tool: &Tool, device: c_int, kind: Construct, nowait: bool) {
    // libomp runs a `nowait` construct in its target task, but keeps one `target_task_data` for each
    // thread, which is no task's.
    let running = (tool.task_data)();
    // SAFETY: it is the running task's data.
    let generating = nowait.then(|| unsafe { libomp::parent_data(running) }).flatten();
    let region = Rc::new(Region {
        kind,
        caller: if tool.wants_callers() { caller::caller() } else { 0 },
        task: generating.unwrap_or(running),
        target_task: generating.map_or_else(|| (tool.target_task_data)(), |_| running),
        data: Cell::new(if tool.target_emi().is_some() { 0 } else { new_id() }),
        submission: Cell::new(0),
        mappings: RefCell::default(),
        end_record: RefCell::default(),
        launch_record: RefCell::default(),
        outer: current(),
    });
    CURRENT.with(|current| current.replace(Some(region.clone())));
    region.report(tool, Phase::Begin, device, nowait);
}

pub fn end(tool: &Tool, device: c_int, nowait: bool, list: &ItemList) {
    let Some(region) = current() else { return };
    if region.kind == Construct::ExitData {
        region.report_maps(tool, list);
    }
    region.report(tool, Phase::End, device, nowait);
    CURRENT.with(|current| current.replace(region.outer.clone()));
}

/// A construct whose work is in flight, with its token.
struct Suspended(usize, Region);

// SAFETY: it has no outer region, and its tasks stay alive until it has ended.
unsafe impl Send for Suspended {}

static SUSPENDED: Mutex<VecDeque<Suspended>> = Mutex::new(Rank::Leaf, VecDeque::new());

pub fn suspend(region: Rc<Region>, token: usize) {
    CURRENT.with(|current| current.replace(region.outer.clone()));
    if let Some(region) = Rc::into_inner(region) {
        SUSPENDED.lock().push_back(Suspended(token, Region { outer: None, ..region }));
    }
}

pub fn resume(token: usize) {
    let mut all = SUSPENDED.lock();
    // They mostly end in the order in which they began.
    let found = all.iter().position(|one| one.0 == token).and_then(|index| all.remove(index));
    if let Some(Suspended(_, region)) = found {
        let region = Rc::new(Region { outer: current(), ..region });
        CURRENT.with(|current| current.replace(Some(region)));
    }
}

impl Region {
    fn report(&self, tool: &Tool, phase: Phase, device: c_int, nowait: bool) {
        const NOWAIT: c_int = 8;
        let kind = match self.kind {
            Construct::Target => 1,
            Construct::EnterData => 2,
            Construct::ExitData => 3,
            Construct::Update => 4,
        } + if nowait { NOWAIT } else { 0 };
        let Self { task, target_task, caller, .. } = *self;
        if let Some(callback) = tool.target_emi() {
            callback(kind, endpoint(phase), device, task, target_task, self.data.as_ptr(), caller);
        } else if let Some(callback) = tool.target() {
            callback(kind, endpoint(phase), device, task, self.data.get(), caller);
        }

        if phase == Phase::End {
            self.end_record.take().inspect(|record| record.end());
            return;
        }
        // SAFETY: libomp gave the data of a task that is still alive, or null.
        let (task, id) = (unsafe { task.as_ref() }.copied().unwrap_or(0), self.data.get());
        let record = |phase| {
            let target =
                Target { kind, endpoint: endpoint(phase), device, task, target: id, caller };
            Pending::begin(device, Subject::Target, (id, Details { target }), None)
        };
        // The first is complete as it is.
        drop(record(Phase::Begin));
        self.end_record.replace(record(Phase::End));
    }

    pub fn end_record(&self) -> Option<Arc<Pending>> {
        self.end_record.borrow().clone()
    }

    pub fn open_record(&self) -> Option<Arc<Pending>> {
        self.launch_record.borrow().clone()
    }

    pub fn report_submission(&self, tool: &Tool, phase: Phase, device: c_int, teams: [u32; 2]) {
        let [requested_teams, granted_teams] = teams;
        // It is dropped last, so that the tool reads it only after its callback.
        let _ended = self.launch_record.take().inspect(|record| record.end());
        if let Some(callback) = tool.submit_emi() {
            callback(
                endpoint(phase),
                self.data.as_ptr(),
                self.submission.as_ptr(),
                requested_teams,
            );
        } else if phase == Phase::Begin {
            self.submission.set(new_id());
            if let Some(callback) = tool.submit() {
                callback(self.data.get(), self.submission.get(), requested_teams);
            }
        }
        if phase == Phase::Begin {
            let id = self.submission.get();
            let kernel = Kernel { id, requested_teams, granted_teams, end_time: 0 };
            let contents = (self.data.get(), Details { kernel });
            let record = Pending::begin(device, Subject::Kernel, contents, self.end_record());
            self.launch_record.replace(record);
        }
    }

    pub fn remember(&self, mapping: Summary) {
        self.mappings.borrow_mut().insert(mapping.host.start.0, mapping);
    }

    /// Reports, in one call, every item that has a copy on the device.
    pub fn report_maps(&self, tool: &Tool, list: &ItemList) {
        let mappings = self.mappings.take();
        let (mut hosts, mut devices, mut sizes, mut flags) = (vec![], vec![], vec![], vec![]);
        for item in list.items.iter().filter(|item| item.has_storage()) {
            let nearest = mappings.range(..item.host.end.0).next_back().map(|(_, mapping)| mapping);
            if let Some(mapping) = nearest.filter(|mapping| mapping.host.overlaps(*item.host)) {
                let host = item.host.within(mapping.host);
                hosts.push(host.start.0);
                devices.push(mapping.device.0 + (host.start - mapping.host.start));
                sizes.push(host.size());
                flags.push(self.map_flags(item));
            }
        }
        let count = hosts.len() as c_uint;
        if count == 0 {
            return;
        }
        let (hosts, devices) = (hosts.as_mut_ptr(), devices.as_mut_ptr());
        let (sizes, flags) = (sizes.as_mut_ptr(), flags.as_mut_ptr());
        if let Some(callback) = tool.map_emi() {
            callback(self.data.as_ptr(), count, hosts, devices, sizes, flags, self.caller);
        } else if let Some(callback) = tool.map() {
            callback(self.data.get(), count, hosts, devices, sizes, flags, self.caller);
        }
    }

    /// The item's `ompt_target_map_flag_t` bits.
    fn map_flags(&self, item: &Item) -> c_uint {
        const ALLOC: c_uint = 0x4;
        const RELEASE: c_uint = 0x8;
        let flag = |kind, flag| if item.is(kind) { flag } else { 0 };
        let map_type =
            match flag(MapType::TO, 0x1) | flag(MapType::FROM, 0x2) | flag(MapType::DELETE, 0x10) {
                0 if self.kind == Construct::ExitData => RELEASE,
                0 => ALLOC,
                named => named,
            };
        map_type | flag(MapType::IMPLICIT, 0x20)
    }
}
