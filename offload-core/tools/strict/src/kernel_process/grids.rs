//! Runs a virtual GPU's kernels under the sanitizer. Only the main thread comes here.

use plugin_abi::threads::Hazard;
use plugin_abi::{Error, Launch, Result};
use strict_plugin::shared::layout::{self, ARENA};
use strict_plugin::shared::message::{Grid, Reply, Work};
use virtual_gpu_engine::Kernel;
use virtual_gpu_sanitizer::{Briefing, Link};

use crate::{ask, modules, with_plugin};

const LINK: Link = Link { ask, report, locate: modules::locate, refuse: crate::refuse };

pub fn load(id: u64, image: &[u8]) -> Result<()> {
    modules::start(id, image)?;
    // SAFETY: this is the main thread, and `unload` comes before the image is closed.
    modules::with(id, |module| unsafe {
        virtual_gpu_sanitizer::load(LINK, id, |name| module.symbol(name))
    })
    .expect("it has just started")
}

pub fn unload(id: u64) {
    // SAFETY: this is the main thread.
    unsafe { virtual_gpu_sanitizer::unload(id) };
}

pub fn launch(grid: &Grid, arguments: &[u64], briefing: &Briefing) -> Result<Reply> {
    let kernel = modules::with(grid.module, |module| Kernel::find(module, &grid.kernel));
    let kernel = kernel.flatten().ok_or_else(|| Error::failed("its image is not loaded"))?;
    // Each access is checked before it is made. A fork closes the pages again.
    layout::protect(ARENA, true).map_err(Error::failed)?;
    let &Grid { blocks, threads, dynamic_shared_bytes, argument_bytes, .. } = grid;
    let arguments = arguments.into();
    let launch = Launch { blocks, threads, dynamic_shared_bytes, arguments, argument_bytes };
    // SAFETY: this is the main thread, and the plugin's caller vouched for the arguments.
    unsafe { virtual_gpu_sanitizer::run(grid.module, &kernel, &launch, briefing) }
        .map(Reply::Launched)
}

fn report(hazard: Hazard) {
    with_plugin(|plugin| {
        crate::send(plugin, &Reply::Hazard(hazard.into())).and_then(|()| plugin.receive::<Work>())
    });
}
