//! Binaries coming and going.

use super::or_abort;
use crate::base::{libomp, loader, report, shutdown};
use crate::code::image::{Descriptor, RawDescriptor};
use crate::code::registry;
use crate::device::platform;
use crate::openmp::run_ahead;
use crate::{mapping, observe};

#[unsafe(no_mangle)]
unsafe extern "C" fn __tgt_register_lib(raw: Option<&'static RawDescriptor>) {
    let Some(raw) = raw else { return };
    or_abort(None, || {
        // SAFETY: the compiler's code unregisters it before its library is unloaded.
        let descriptor = unsafe { Descriptor::new(raw) };
        let object = loader::object_at(descriptor.address()).unwrap_or_default();
        let is_starting = object.is_permanent;
        // Its device constructors may use what earlier kernels have written.
        run_ahead::wait_for_all();
        registry::register(descriptor, object);
        // Before libomp can bind this thread.
        plugin_abi::processors::of_process();
        // SAFETY: the library is being loaded.
        let descriptor = unsafe { Descriptor::new(raw) };
        let for_gpus: Vec<_> = descriptor.gpu_images().collect();
        // Looking for libomp takes the loader's lock too, which a `dlopen` holds already.
        if libomp::is_loaded() && is_starting {
            // A GPU's driver opens libraries and starts threads of its own.
            match for_gpus.is_empty() {
                true => libomp::dormant::allow(),
                false => libomp::dormant::end(),
            }
            // libomp takes the loader's lock while it starts, under a lock of its own. Now, while
            // there is one thread, that cannot deadlock with a library that offloads in `dlopen`.
            libomp::offload_policy();
        }
        if !for_gpus.is_empty() {
            platform::load_drivers_for(&for_gpus);
        }
        observe::tools::steer_target_tasks();
        libomp::keep_helpers_if_used(descriptor.address(), is_starting);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "C" fn __tgt_unregister_lib(raw: *const RawDescriptor) {
    or_abort(None, || {
        let Some(binary) = registry::find(raw.addr()) else { return Ok(()) };
        run_ahead::wait_for_all();
        // A library that offloaded before `main` is unregistered by the loader, even at exit.
        if binary.is_permanent || loader::is_called_by_exit() {
            shutdown::begin();
            if !binary.is_permanent {
                // It stays registered, and a later handler's `dlclose` would give no notice.
                loader::keep_loaded(binary.address);
            }
            // The driver may have shut down first, and the program's status must stand.
            platform::open_devices().for_each(|device| drop(device.finalise(&binary)));
            // This comes before a tool's own destructors, but a library may offload later still.
            if registry::snapshot().1.len() == 1 {
                observe::finish();
            }
            return Ok(());
        }
        registry::unregister(&binary);
        mapping::forget_labels();
        for device in platform::open_devices() {
            if let Err(error) = device.unload(&binary)
                && !shutdown::is_exiting()
            {
                report::warn(format_args!(
                    "cannot unload a library from {}: {error:#}",
                    device.listing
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
