//! Loads the tools library, which holds the checker, the profiler and the recorder, when one of them
//! is asked for. `offload_formats::observer` describes the interface from start to end.

mod events;
mod kernel_process;
pub mod names;
mod services;

use anyhow::{Context, Result, anyhow, ensure};
use offload_formats::observer::{
    CHECK_VARIABLE, Event, LIBRARY, Needs, PROFILE_VARIABLE, Phase, TOOLS_SYMBOL, Tools, VERSION,
    VERSION_SYMBOL,
};
use plugin_abi::client;

pub use self::kernel_process::save_context;
use super::Observer;
use crate::base::libomp::target_tasks::RUN_AT_ONCE;
use crate::base::sync::{self, Once};
use crate::base::{config, loader, report};
use crate::memory::transfer;

pub static OBSERVER: Observer = Observer {
    start: || OBSERVER.listen(load().is_some()),
    handle: events::forward,
    awaits_copies: false,
    needs_completion: |_| needs().synchronous_copies,
};

struct Library {
    tools: &'static Tools,
    needs: Needs,
}

static LOADED: Once<Option<Library>> = Once::new();

fn loaded() -> Option<&'static Library> {
    LOADED.get()?.as_ref()
}

/// Loads the library if it is asked for. The caller must hold no lock.
fn load() -> Option<&'static Library> {
    let load = || {
        let is_set = |variable| config::read_paths(variable).is_some();
        let is_checking = is_set(CHECK_VARIABLE);
        let is_profiling = is_set(PROFILE_VARIABLE);
        if !is_checking && !is_profiling && !config::CONFIG.records {
            return None;
        }
        let failed = |error: anyhow::Error| match is_checking {
            // A run that nothing checked must not pass for one without findings.
            true => report::abort(None, &error.context("cannot check this program")),
            false if is_profiling => {
                report::warn(format_args!("{PROFILE_VARIABLE} is ignored: {error:#}"))
            }
            // The first launch that is to be recorded gives the warning.
            false => {}
        };
        sync::while_loading(start).map_err(failed).ok()
    };
    LOADED.get_or_load(load).as_ref()
}

/// A program can turn recording on by a call, long after [`load`] has found no need for the library.
/// The caller must hold no lock.
pub fn recorder() -> Option<&'static Tools> {
    static LATE: Once<Option<Library>> = Once::new();
    let failed = |error| report::warn(format_args!("nothing is recorded: {error:#}"));
    let late = || LATE.get_or_load(|| sync::while_loading(start).map_err(failed).ok()).as_ref();
    load().or_else(late).map(|library| library.tools)
}

/// A target task is made before its construct has loaded the library, so it has to do that.
pub fn steer_target_tasks() {
    RUN_AT_ONCE.get_or_init(|| || load().is_some_and(|library| library.needs.tasks_at_once));
}

fn start() -> Result<Library> {
    steer_target_tasks();
    let path = loader::runtime_folder()?.join(LIBRARY);
    let tools = open(&path).map_err(|error| {
        anyhow!(
            "cannot load {}: {error}\n  help: install all of lib/, from one build of offload-rs",
            path.display()
        )
    })?;
    let needs = (tools.start)(&services::RUNTIME);
    if needs.synchronous_copies {
        transfer::never_share_copies();
    }
    report::FAILURE_HOOK.get_or_init(|| events::forward_failure);
    Ok(Library { tools, needs })
}

fn open(path: &std::path::Path) -> Result<&'static Tools> {
    // SAFETY: a file beside the runtime is trusted as much as the runtime. The version has the same
    // type in every release, and the table is read only if the version is ours.
    unsafe {
        let library = plugin_abi::library::open(path)?;
        let version = library.get::<&u64>(VERSION_SYMBOL).context("it is some other library")?;
        ensure!(**version == VERSION, "it was built for another version of the runtime");
        Ok(*library.get::<&Tools>(TOOLS_SYMBOL)?)
    }
}

/// The only plugin to load, if the tools need a certain one. The caller must hold no lock.
#[cfg_attr(all(test, feature = "model-check"), expect(dead_code))]
pub fn required_plugin() -> Option<&'static str> {
    load()?.needs.plugin.into_option().map(Into::into)
}

/// What the tools ask of the runtime. It is final before the first device is opened.
pub fn needs() -> Needs {
    loaded().map(|library| library.needs).unwrap_or_default()
}

/// Runs `work` as the tools' [`Event::Setup`].
pub fn during_setup<T>(work: impl FnOnce() -> T) -> T {
    let tools = loaded().map(|library| library.tools);
    tools.inspect(|tools| (tools.observe)(0, Phase::Begin, &Event::Setup));
    let result = work();
    tools.inspect(|tools| (tools.observe)(0, Phase::End, &Event::Setup));
    result
}

/// Offers the tools' monitor to a device that has just been opened. Only a strict one accepts.
pub fn attach(number: usize, driver: &client::Device) {
    if let Some(monitoring) = needs().monitor.into_option()
        && let Ok(inspector) = driver.attach_monitor(number, (monitoring.new_monitor)())
    {
        (monitoring.attached)(number, inspector);
        // Only a checked virtual GPU takes this one too.
        let _ = driver.attach_thread_monitor((monitoring.new_thread_monitor)());
    }
}
