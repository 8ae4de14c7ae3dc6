//! The table of functions. Addresses that the host does not dereference are `usize`.

use std::ffi::{c_char, c_void};

use libloading::Library;

use crate::structs::*;

/// Called for each item of an iteration, with the caller's pointer.
pub type Visitor<T> = unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t;
pub type QueueErrorCallback = unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void);

pub struct Signature {
    pub name: &'static str,
    /// The size of each parameter.
    pub parameters: &'static [usize],
    /// The size of the result; zero for `void`.
    pub result: usize,
}

macro_rules! functions {
    (
        $(fn $name:ident($($parameter:ident: $type:ty),* $(,)?) -> $result:ty;)*
        $(#[optional] fn $newer:ident($($_parameter:ident: $its_type:ty),* $(,)?);)*
    ) => {
        pub struct Functions {
            $(pub $name: unsafe extern "C" fn($($parameter: $type),*) -> $result,)*
            $(pub $newer: Option<unsafe extern "C" fn($($its_type),*) -> hsa_status_t>,)*
            _library: Library,
        }

        impl Functions {
            /// Looks up every function, so that none needs the dynamic loader later.
            ///
            /// # Safety
            /// `library` is an HSA runtime.
            pub unsafe fn resolve(library: Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the headers, and the table keeps the library.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name))?,)*
                        $($newer: library.get(stringify!($newer)).ok().map(|symbol| *symbol),)*
                        _library: library,
                    })
                }
            }
        }

        pub const FUNCTIONS: &[Signature] = &[$(Signature {
            name: stringify!($name),
            parameters: &[$(size_of::<$type>()),*],
            result: size_of::<$result>(),
        },)* $(Signature {
            name: stringify!($newer),
            parameters: &[$(size_of::<$its_type>()),*],
            result: size_of::<hsa_status_t>(),
        }),*];
    };
}

functions! {
    fn hsa_init() -> hsa_status_t;
    fn hsa_status_string(status: hsa_status_t, text: *mut *const c_char) -> hsa_status_t;
    fn hsa_system_get_info(attribute: u32, value: *mut c_void) -> hsa_status_t;
    fn hsa_amd_register_system_event_handler(
        callback: Visitor<*const hsa_amd_event_t>, data: *mut c_void,
    ) -> hsa_status_t;

    fn hsa_iterate_agents(callback: Visitor<hsa_agent_t>, data: *mut c_void) -> hsa_status_t;
    fn hsa_agent_get_info(agent: hsa_agent_t, attribute: u32, value: *mut c_void) -> hsa_status_t;
    fn hsa_agent_iterate_isas(
        agent: hsa_agent_t, callback: Visitor<hsa_isa_t>, data: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_isa_get_info_alt(isa: hsa_isa_t, attribute: u32, value: *mut c_void) -> hsa_status_t;

    fn hsa_amd_agent_iterate_memory_pools(
        agent: hsa_agent_t, callback: Visitor<hsa_amd_memory_pool_t>, data: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_get_info(
        pool: hsa_amd_memory_pool_t, attribute: u32, value: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_agent_memory_pool_get_info(
        agent: hsa_agent_t, pool: hsa_amd_memory_pool_t, attribute: u32, value: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_allocate(
        pool: hsa_amd_memory_pool_t, size: usize, flags: u32, address: *mut usize,
    ) -> hsa_status_t;
    fn hsa_amd_memory_pool_free(address: usize) -> hsa_status_t;
    fn hsa_amd_agents_allow_access(
        count: u32, agents: *const hsa_agent_t, flags: *const u32, address: usize,
    ) -> hsa_status_t;
    fn hsa_amd_memory_lock(
        host: usize, size: usize, agents: *mut hsa_agent_t, count: i32, agent_address: *mut usize,
    ) -> hsa_status_t;
    fn hsa_amd_memory_unlock(host: usize) -> hsa_status_t;
    fn hsa_amd_pointer_info(
        address: usize, info: *mut hsa_amd_pointer_info_t, allocate: *const c_void,
        agent_count: *mut u32, agents: *mut *mut hsa_agent_t,
    ) -> hsa_status_t;
    fn hsa_amd_memory_async_copy(
        destination: usize, destination_agent: hsa_agent_t,
        source: usize, source_agent: hsa_agent_t, size: usize,
        dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t,
    ) -> hsa_status_t;
    fn hsa_amd_memory_async_copy_rect(
        destination: *const hsa_pitched_ptr_t, destination_offset: *const hsa_dim3_t,
        source: *const hsa_pitched_ptr_t, source_offset: *const hsa_dim3_t,
        range: *const hsa_dim3_t, agent: hsa_agent_t, direction: u32,
        dependency_count: u32, dependencies: *const hsa_signal_t, completion: hsa_signal_t,
    ) -> hsa_status_t;

    fn hsa_signal_create(
        value: i64, consumer_count: u32, consumers: *const hsa_agent_t, signal: *mut hsa_signal_t,
    ) -> hsa_status_t;
    fn hsa_signal_load_scacquire(signal: hsa_signal_t) -> i64;
    fn hsa_signal_store_screlease(signal: hsa_signal_t, value: i64) -> ();
    fn hsa_signal_wait_scacquire(
        signal: hsa_signal_t, condition: u32, value: i64, timeout: u64, state: u32,
    ) -> i64;

    fn hsa_queue_create(
        agent: hsa_agent_t, size: u32, kind: u32, callback: QueueErrorCallback, data: *mut c_void,
        private_segment_size: u32, group_segment_size: u32, queue: *mut *mut hsa_queue_t,
    ) -> hsa_status_t;
    fn hsa_queue_destroy(queue: *mut hsa_queue_t) -> hsa_status_t;
    fn hsa_queue_add_write_index_relaxed(queue: *const hsa_queue_t, count: u64) -> u64;
    fn hsa_queue_load_write_index_relaxed(queue: *const hsa_queue_t) -> u64;
    fn hsa_queue_load_read_index_scacquire(queue: *const hsa_queue_t) -> u64;

    fn hsa_amd_profiling_set_profiler_enabled(queue: *mut hsa_queue_t, enable: i32) -> hsa_status_t;
    fn hsa_amd_profiling_async_copy_enable(enable: bool) -> hsa_status_t;
    fn hsa_amd_profiling_get_dispatch_time(
        agent: hsa_agent_t, signal: hsa_signal_t, time: *mut hsa_amd_profiling_dispatch_time_t,
    ) -> hsa_status_t;
    fn hsa_amd_profiling_get_async_copy_time(
        signal: hsa_signal_t, time: *mut hsa_amd_profiling_async_copy_time_t,
    ) -> hsa_status_t;

    fn hsa_code_object_reader_create_from_memory(
        bytes: *const u8, size: usize, reader: *mut hsa_code_object_reader_t,
    ) -> hsa_status_t;
    fn hsa_code_object_reader_destroy(reader: hsa_code_object_reader_t) -> hsa_status_t;
    fn hsa_executable_create_alt(
        profile: u32, rounding: u32, options: *const c_char, executable: *mut hsa_executable_t,
    ) -> hsa_status_t;
    fn hsa_executable_load_agent_code_object(
        executable: hsa_executable_t, agent: hsa_agent_t, reader: hsa_code_object_reader_t,
        options: *const c_char, loaded: *mut c_void,
    ) -> hsa_status_t;
    fn hsa_executable_freeze(executable: hsa_executable_t, options: *const c_char) -> hsa_status_t;
    fn hsa_executable_destroy(executable: hsa_executable_t) -> hsa_status_t;
    fn hsa_executable_get_symbol_by_name(
        executable: hsa_executable_t, name: *const c_char, agent: *const hsa_agent_t,
        symbol: *mut hsa_executable_symbol_t,
    ) -> hsa_status_t;
    fn hsa_executable_symbol_get_info(
        symbol: hsa_executable_symbol_t, attribute: u32, value: *mut c_void,
    ) -> hsa_status_t;

    // These came with ROCm 6.
    #[optional]
    fn hsa_amd_vmem_address_reserve(address: *mut usize, size: usize, wanted: u64, flags: u64);
    #[optional]
    fn hsa_amd_vmem_address_free(address: usize, size: usize);
    #[optional]
    fn hsa_amd_vmem_handle_create(
        pool: hsa_amd_memory_pool_t, size: usize, kind: u32, flags: u64,
        memory: *mut hsa_amd_vmem_alloc_handle_t,
    );
    #[optional]
    fn hsa_amd_vmem_map(
        address: usize, size: usize, offset: usize, memory: hsa_amd_vmem_alloc_handle_t, flags: u64,
    );
    #[optional]
    fn hsa_amd_vmem_set_access(
        address: usize, size: usize, access: *const hsa_amd_memory_access_desc_t, count: usize,
    );
}
