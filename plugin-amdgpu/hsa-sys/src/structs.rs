//! C structures, as they are on 64-bit machines.

use std::mem::offset_of;

pub type hsa_status_t = u32;

pub struct StructLayout {
    pub name: &'static str,
    pub size: usize,
    /// Each field's name, offset and size.
    pub fields: &'static [(&'static str, usize, usize)],
}

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[repr(C)]
            #[allow(non_snake_case, reason = "the headers name the fields")]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name { $(pub $field: $type),* }
        )*
        pub const STRUCTS: &[StructLayout] = &[$(StructLayout {
            name: stringify!($name),
            size: size_of::<$name>(),
            fields: &[$((stringify!($field), offset_of!($name, $field), size_of::<$type>())),*],
        }),*];
    };
}

structs! {
    hsa_agent_t { handle: u64 }
    hsa_isa_t { handle: u64 }
    hsa_signal_t { handle: u64 }
    hsa_amd_memory_pool_t { handle: u64 }
    hsa_code_object_reader_t { handle: u64 }
    hsa_executable_t { handle: u64 }
    hsa_executable_symbol_t { handle: u64 }
    hsa_amd_vmem_alloc_handle_t { handle: u64 }

    hsa_amd_memory_access_desc_t { permissions: u32, agent_handle: hsa_agent_t }
    hsa_amd_profiling_dispatch_time_t { start: u64, end: u64 }
    hsa_amd_profiling_async_copy_time_t { start: u64, end: u64 }
    hsa_dim3_t { x: u32, y: u32, z: u32 }
    hsa_pitched_ptr_t { base: usize, pitch: usize, slice: usize }

    hsa_amd_pointer_info_t {
        size: u32,
        r#type: u32,
        agentBaseAddress: usize,
        hostBaseAddress: usize,
        sizeInBytes: usize,
        userData: usize,
        agentOwner: hsa_agent_t,
        global_flags: u32,
    }

    hsa_queue_t {
        r#type: u32,
        features: u32,
        base_address: usize,
        doorbell_signal: hsa_signal_t,
        size: u32,
        reserved1: u32,
        id: u64,
    }

    hsa_kernel_dispatch_packet_t {
        header: u16,
        setup: u16,
        workgroup_size_x: u16,
        workgroup_size_y: u16,
        workgroup_size_z: u16,
        reserved0: u16,
        grid_size_x: u32,
        grid_size_y: u32,
        grid_size_z: u32,
        private_segment_size: u32,
        group_segment_size: u32,
        kernel_object: u64,
        kernarg_address: usize,
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }

    hsa_barrier_and_packet_t {
        header: u16,
        reserved0: u16,
        reserved1: u32,
        dep_signal: [hsa_signal_t; 5],
        reserved2: u64,
        completion_signal: hsa_signal_t,
    }

    hsa_amd_gpu_memory_fault_info_t {
        agent: hsa_agent_t,
        virtual_address: u64,
        fault_reason_mask: u32,
    }
    hsa_amd_gpu_hw_exception_info_t { agent: hsa_agent_t, reset_type: u32, reset_cause: u32 }
    // In C the second member is a union, which also holds the exception above.
    hsa_amd_event_t { event_type: u32, memory_fault: hsa_amd_gpu_memory_fault_info_t }
}
