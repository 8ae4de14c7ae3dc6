//! The connection to a tool. libomp finds and starts it, and keeps its callbacks.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use plugin_abi::Address;

use super::OBSERVER;
use crate::base::libomp;
use crate::base::sync::{Mutex, Rank};

/// An `ompt_data_t` or an `ompt_id_t`, which a tool may write.
pub type Data = *mut u64;
type Lookup = unsafe extern "C" fn(name: *const c_char) -> *const c_void;
type Finalise = unsafe extern "C" fn(Data);

/// `ompt_start_tool_result_t`: a library that wants the tool's callbacks.
#[repr(C)]
pub struct Client {
    initialise: Option<unsafe extern "C" fn(Lookup, initial_device: c_int, Data) -> c_int>,
    finalise: Option<Finalise>,
    data: u64,
}

libomp::import! {
    /// Initialises the client only if there is a tool.
    safe fn ompt_libomp_connect(client: &'static Client);
}

pub struct Tool {
    lookup: Lookup,
    get_callback: unsafe extern "C" fn(id: c_int, callback: *mut c_void) -> c_int,
    pub task_data: extern "C" fn() -> Data,
    pub target_task_data: extern "C" fn() -> Data,
}

pub static TOOL: OnceLock<Tool> = OnceLock::new();
/// Those of the libraries that have connected through this one.
static FINALISERS: Mutex<Vec<Finalise>> = Mutex::new(Rank::Leaf, Vec::new());

/// Not for use when devices are counted: libomp counts them before it starts the tool.
pub fn connect() {
    static RUNTIME: Client =
        Client { initialise: Some(initialise), finalise: Some(finalise), data: 0 };
    if TOOL.get().is_none() && libomp::is_loaded() && !libomp::dormant::is_dormant() {
        ompt_libomp_connect(&RUNTIME);
    }
}

unsafe extern "C" fn initialise(lookup: Lookup, _initial_device: c_int, _data: Data) -> c_int {
    unsafe fn find<F: Copy>(lookup: Lookup, name: &CStr) -> Option<F> {
        // SAFETY: the caller names a function of type `F`.
        unsafe { std::mem::transmute_copy(&lookup(name.as_ptr())) }
    }
    // SAFETY: each field has the type of libomp's function of that name.
    let found = || unsafe {
        Some(Tool {
            lookup,
            get_callback: find(lookup, c"ompt_get_callback")?,
            task_data: find(lookup, c"ompt_get_task_data")?,
            target_task_data: find(lookup, c"ompt_get_target_task_data")?,
        })
    };
    let Some(tool) = found() else { return 0 };
    TOOL.get_or_init(|| tool);
    // A checked kernel runs in another process, where no tool would see it.
    if crate::observe::tools::needs().monitor.is_none() {
        crate::code::cpu::routines::keep_visible_to_tool();
    }
    OBSERVER.listen(true);
    1
}

unsafe extern "C" fn finalise(data: Data) {
    OBSERVER.listen(false);
    let finalisers = std::mem::take(&mut *FINALISERS.lock());
    // SAFETY: each came from a client, for this purpose.
    finalisers.into_iter().for_each(|finalise| unsafe { finalise(data) });
}

/// Passes the tool on to another library, as libomp did to this one.
///
/// # Safety
/// The client's functions stay loaded.
pub unsafe fn admit(client: &mut Client, host_number: impl FnOnce() -> usize) {
    connect();
    let Some(tool) = TOOL.get() else { return };
    FINALISERS.lock().extend(client.finalise);
    if let Some(initialise) = client.initialise {
        // SAFETY: the caller's promise.
        unsafe { initialise(tool.lookup, host_number() as c_int, &raw mut client.data) };
    }
}

/// A tool may change its callbacks at any time, so each is fetched when it is due.
macro_rules! callbacks {
    ($($name:ident = $id:literal ($($parameter:ident: $type:ty),*);)*) => {
        impl Tool {$(
            pub fn $name(&self) -> Option<extern "C" fn($($parameter: $type),*)> {
                let mut callback = None;
                // SAFETY: `omp-tools.h` gives the callback with this id this type.
                unsafe { (self.get_callback)($id, (&raw mut callback).cast()) };
                callback
            }
        )*}
    };
}

impl Tool {
    /// Finding a construct's caller takes a microsecond, which a tool for host code alone is spared.
    /// A trace can be started only from `device_initialize`.
    pub fn wants_callers(&self) -> bool {
        self.target().is_some()
            || self.target_emi().is_some()
            || self.data_op().is_some()
            || self.data_op_emi().is_some()
            || self.map().is_some()
            || self.map_emi().is_some()
            || self.device_initialize().is_some()
    }
}

callbacks! {
    target = 8 (kind: c_int, endpoint: c_int, device: c_int, task: Data, id: u64, caller: Address);
    target_emi = 33 (
        kind: c_int, endpoint: c_int, device: c_int, task: Data, target_task: Data, target: Data,
        caller: Address
    );
    data_op = 9 (
        target: u64, id: u64, kind: c_int, source: Address, source_device: c_int,
        destination: Address, destination_device: c_int, bytes: usize, caller: Address
    );
    data_op_emi = 34 (
        endpoint: c_int, target_task: Data, target: Data, id: Data, kind: c_int, source: Address,
        source_device: c_int, destination: Address, destination_device: c_int, bytes: usize,
        caller: Address
    );
    submit = 10 (target: u64, id: u64, teams: c_uint);
    submit_emi = 35 (endpoint: c_int, target: Data, id: Data, teams: c_uint);
    map = 22 (
        target: u64, count: c_uint, hosts: *mut Address, devices: *mut Address, sizes: *mut usize,
        flags: *mut c_uint, caller: Address
    );
    map_emi = 36 (
        target: Data, count: c_uint, hosts: *mut Address, devices: *mut Address, sizes: *mut usize,
        flags: *mut c_uint, caller: Address
    );
    device_initialize = 12 (
        device: c_int, kind: *const c_char, handle: Address, lookup: Option<Lookup>,
        documentation: *const c_char
    );
    device_finalize = 13 (device: c_int);
    device_load = 14 (
        device: c_int, file: *const c_char, offset_in_file: i64, address_in_file: Address,
        bytes: usize, host: Address, on_device: Address, module: u64
    );
    device_unload = 15 (device: c_int, module: u64);
}
