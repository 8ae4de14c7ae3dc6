//! Binaries coming and going.

use super::or_abort;
use crate::image::{Descriptor, RawDescriptor};
use crate::{libomp, lifecycle, mapping, observe, platform, registry, report};

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_register_lib(raw: Option<&'static RawDescriptor>) {
    let Some(raw) = raw else { return };
    or_abort(None, || {
        // SAFETY: the compiler's code unregisters it before its library is unloaded.
        let descriptor = unsafe { Descriptor::new(raw) };
        let is_main = lifecycle::is_in_executable(descriptor.address());
        registry::register(descriptor, is_main);
        crate::transfer::remember_processors();
        if is_main {
            // libomp takes the loader's lock while it starts, under a lock of its own. Now, while
            // there is one thread, that cannot deadlock with a library that offloads in `dlopen`.
            libomp::offload_policy();
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn __tgt_unregister_lib(raw: *const RawDescriptor) {
    or_abort(None, || {
        let Some(binary) = registry::find(raw.addr()) else { return Ok(()) };
        if binary.is_main || lifecycle::is_exiting() {
            // The driver may have shut down first, and the program's status must stand.
            platform::open_devices().for_each(|device| drop(device.finalise(&binary)));
            // This comes before a tool's own destructors, but a library may offload later still.
            if registry::BINARIES.lock().len() == 1 {
                observe::finish();
            }
            return Ok(());
        }
        registry::unregister(&binary);
        mapping::forget_labels();
        for device in platform::open_devices() {
            if let Err(error) = device.unload(&binary) {
                report::warn(format_args!(
                    "cannot unload a library from {}: {error:#}",
                    device.port
                ));
            }
        }
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn __tgt_register_requires(flags: i64) {
    const UNIFIED_SHARED_MEMORY: i64 = 0x8;
    if flags & UNIFIED_SHARED_MEMORY != 0 {
        registry::request_unified_memory();
    }
}
