//! `offload info`.

use std::fmt::{self, Formatter};
use std::process::ExitCode;

use anyhow::Result;
use offload_formats::observer::ROption::{RNone, RSome};
use offload_formats::request::{Device, Info};

use crate::style::{self, BAD, DOUBTFUL, HEADING, bytes, count};
use crate::{runtime, virtual_gpu};

/// List the plugins and their devices, and why a plugin offers none
///
/// A program's device numbers depend on its images: it sees only the devices that can run one of
/// them, GPUs first.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Options {
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// List the virtual GPU's devices instead
    #[arg(long)]
    virtual_gpu: bool,
}

pub fn run(options: &Options) -> Result<ExitCode> {
    if options.virtual_gpu {
        virtual_gpu::use_here()?;
    }
    let info = (runtime::load()?.info)();
    match options.json {
        true => style::print_json(&info)?,
        false => style::print(fmt::from_fn(|f| show(f, &info)))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn show(f: &mut Formatter, info: &Info) -> fmt::Result {
    let none = if info.plugins.is_empty() { "no " } else { "" };
    writeln!(
        f,
        "offload-rs {}, with {none}plugins in {}",
        info.version,
        info.plugin_folders.join(", ")
    )?;
    for plugin in &info.plugins {
        write!(f, "\n{HEADING}{}{HEADING:#}: ", plugin.name)?;
        match &plugin.problem {
            RSome(problem) => writeln!(f, "{DOUBTFUL}no devices{DOUBTFUL:#}\n  {problem}")?,
            RNone => writeln!(f, "{}", count(plugin.devices.len(), "device"))?,
        }
        for (index, device) in plugin.devices.iter().enumerate() {
            write!(f, "  {index}: {} ({}), uid {}", device.name, device.architecture, device.uid)?;
            show_properties(f, device)?;
        }
    }
    info.skipped.iter().try_for_each(|why| writeln!(f, "\n{DOUBTFUL}{why}{DOUBTFUL:#}"))
}

fn show_properties(f: &mut Formatter, device: &Device) -> fmt::Result {
    let RSome(it) = &device.properties else {
        let problem = device.problem.clone().unwrap_or_default();
        return writeln!(f, "\n     {BAD}cannot be opened:{BAD:#} {problem}");
    };
    let reach = if it.reaches_host_memory { ", unified shared memory" } else { "" };
    writeln!(f, ", {}{reach}", bytes(it.memory_bytes))?;
    if device.is_gpu {
        let [x, y, z] = it.max_blocks;
        writeln!(f, "     {} compute units, warps of {}", it.compute_units, it.warp_size)?;
        writeln!(
            f,
            "     up to {x} x {y} x {z} blocks, each with {} threads and {} of shared memory",
            it.max_threads_per_block,
            bytes(it.max_shared_bytes as usize)
        )?;
    }
    Ok(())
}
