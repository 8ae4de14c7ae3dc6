//! Runs a construct whose list items are in a thread's context.

use anyhow::{Context, Result, ensure};
use plugin_abi::Launch;
use plugin_abi::extension::Parameter;

use super::{announce, completion};
use crate::base::config::CONFIG;
use crate::base::item::{ItemList, MapType};
use crate::code::release::{Convention, Groupprivate, NO_ENVIRONMENT};
use crate::code::{cpu, flang, groupprivate};
use crate::device::gpu::{GpuKernel, Sizes};
use crate::device::open::{Kernel, KernelId, Launched, ThreadContext};
use crate::device::rpc;
use crate::memory::pool::Shape;
use crate::memory::transfer::WorkQueue;
use crate::observe::{self, Construct, Event, Phase};

pub struct Region {
    pub id: KernelId,
    pub sizes: Sizes,
    pub trips: u64,
    pub convention: Convention,
    pub nowait: bool,
}

/// Runs one construct, and tells observers of it. `submit` maps its data and queues its work. On an
/// immediate device that does everything. On any other, [`completion`] then finishes the construct.
#[inline(always)]
pub fn run(
    context: &mut ThreadContext,
    kind: Construct,
    nowait: bool,
    submit: impl FnOnce(&mut ThreadContext) -> Result<()>,
) -> Result<()> {
    let ways = (!context.work.queue.is_immediate()).then(|| completion::prepare(context, nowait));
    let observed = observe::is_active();
    if observed {
        announce::begin(context, kind, nowait);
    }
    let result = submit(context);
    if let Some(ways) = ways {
        return completion::conclude(context, (kind, nowait), ways, result);
    }
    if observed {
        announce::end(context, kind, nowait, result.is_ok());
    }
    result
}

#[inline(always)]
pub fn target(context: &mut ThreadContext, region: &Region) -> Result<()> {
    target_with(
        context,
        region,
        #[inline(always)]
        |context, kernel| execute(context, kernel, region),
    )
}

/// Maps a region's data around `run`.
#[inline(always)]
pub fn target_with(
    context: &mut ThreadContext,
    region: &Region,
    run: impl FnOnce(&mut ThreadContext, &Kernel) -> Result<()>,
) -> Result<()> {
    let kernel = context.kernel(&region.id)?;
    context.data.enter_region(&mut context.list, &mut context.work, region.nowait)?;
    run(context, kernel)?;
    if context.work.queue.is_immediate() {
        return context.data.exit_referenced(&context.list, &mut context.work);
    }
    context.work.exits_later = true;
    Ok(())
}

/// Runs a kernel on the context's items, which have their device addresses. It waits for the kernel,
/// unless that is a GPU's and the work is asynchronous.
#[inline(always)]
pub fn execute(context: &mut ThreadContext, kernel: &Kernel, region: &Region) -> Result<()> {
    if let Some(gpu) = &kernel.gpu {
        return run_on_gpu(context, kernel, gpu, region);
    }
    with_server(
        context,
        kernel,
        #[inline(always)]
        |context| match region.sizes.shared_bytes {
            0 => run_on_cpu(context, kernel, region),
            _ => run_with_groupprivate(context, kernel, region),
        },
    )
}

/// Serves the kernel's calls to the host during `run`, and names the kernel if that fails.
#[inline(always)]
fn with_server(
    context: &mut ThreadContext,
    kernel: &Kernel,
    run: impl FnOnce(&mut ThreadContext) -> Result<()>,
) -> Result<()> {
    let ran = rpc::serving(
        kernel.server.as_deref(),
        #[inline(always)]
        || run(context),
    );
    ran.with_context(|| context.failure_of(kernel))
}

/// Runs a CUDA-style kernel, which maps nothing. `pack` fills in the arguments for the kernel's
/// parameters, and returns their size.
pub fn packed(
    context: &mut ThreadContext,
    id: &KernelId,
    sizes: Sizes,
    pack: impl FnOnce(Result<&[Parameter], &plugin_abi::Error>, &mut Vec<u64>) -> Result<usize>,
) -> Result<()> {
    let kernel = context.kernel(id)?;
    ensure!(
        context.device.listing.is_gpu() || [sizes.blocks, sizes.threads] == [[1; 3]; 2],
        "kernel {} needs a grid of threads, which {} does not have",
        kernel.name,
        context.device.listing
    );
    let parameters = kernel.parameters.get_or_load(|| kernel.handle.parameters());
    with_server(context, kernel, |context| {
        let size = pack(parameters.as_deref(), &mut context.arguments)?;
        let padding = size_of_val(&context.arguments[..]) - size;
        launch(context, kernel, &sizes, Call { sizes, padding, ..Call::on_cpu(0, 0) })
    })
}

#[cold]
#[inline(never)]
fn run_with_groupprivate(
    context: &mut ThreadContext,
    kernel: &Kernel,
    region: &Region,
) -> Result<()> {
    let Sizes { shared_bytes, fallback, .. } = region.sizes;
    let memory = groupprivate::place(shared_bytes, groupprivate::CPU_LIMIT, fallback)?;
    groupprivate::on_cpu(memory, || run_on_cpu(context, kernel, region))
}

#[inline(always)]
fn run_on_cpu(context: &mut ThreadContext, kernel: &Kernel, region: &Region) -> Result<()> {
    gather_arguments(context, region.convention, NO_ENVIRONMENT);
    let mut first = 0;
    if region.convention == Convention::EnvironmentLast {
        if !context.data.rules.reaches_host_memory {
            return run_with_arguments_on_device(context, kernel, region);
        }
        // The values must not move once they are pointed at.
        context.arguments.reserve(context.arguments.len() + 1);
        let start = context.arguments.as_ptr().addr();
        first = Convention::add_pointers(&mut context.arguments, start);
    }
    launch(context, kernel, &region.sizes, Call::on_cpu(first, region.trips))
}

/// For a CPU device that cannot follow a pointer to the context's own list.
#[cold]
fn run_with_arguments_on_device(
    context: &mut ThreadContext,
    kernel: &Kernel,
    region: &Region,
) -> Result<()> {
    let count = context.arguments.len();
    let storage = context.data.memory.allocate(Shape::of_size(8 * (2 * count + 1)))?;
    let first = Convention::add_pointers(&mut context.arguments, storage.address().0);
    context.work.queue.write(storage.memory(), &context.arguments)?;
    launch(context, kernel, &region.sizes, Call::on_cpu(first, region.trips))?;
    context.data.memory.release(storage)
}

#[inline(never)]
fn run_on_gpu(
    context: &mut ThreadContext,
    kernel: &Kernel,
    gpu: &GpuKernel,
    region: &Region,
) -> Result<()> {
    let launched = Launched::begin(context, kernel, &region.id)?;
    let result = launch_on_gpu(context, kernel, gpu, region);
    if context.work.is_asynchronous {
        context.launched = Some(launched);
        return result;
    }
    launched.end(context, result)?;
    context.work.release_spent(&mut context.data.memory)
}

fn launch_on_gpu(
    context: &mut ThreadContext,
    kernel: &Kernel,
    gpu: &GpuKernel,
    region: &Region,
) -> Result<()> {
    let mut sizes = gpu.geometry(region.sizes, region.trips, &context.device.facts, &CONFIG.gpu);
    gpu.check_coverage(&sizes, region.trips)?;
    let groupprivate = gpu.groupprivate(&sizes, region.convention)?;
    let shared_bytes = if let Groupprivate::Shared(bytes) = groupprivate { bytes } else { 0 };
    sizes.shared_bytes = shared_bytes.max(CONFIG.gpu.least_shared_bytes);
    let (memory, queue) = (&mut context.data.memory, &mut context.work.queue);
    let environment =
        gpu.launch_environment(region.convention, sizes.blocks, groupprivate, memory, queue)?;
    let address = environment.as_ref().map_or(NO_ENVIRONMENT, |storage| storage.address().0 as u64);
    gather_arguments(context, region.convention, address);
    context.work.spent.extend(environment);
    let waits = !context.work.is_asynchronous;
    launch(context, kernel, &region.sizes, Call { sizes, first: 0, padding: 0, waits, trips: 0 })
}

#[inline(always)]
fn gather_arguments(context: &mut ThreadContext, convention: Convention, environment: u64) {
    let items = context.list.items.iter().filter(|item| item.is(MapType::PARAMETER));
    convention.arrange(
        items.map(|item| item.device_base.0 as u64),
        environment,
        &mut context.arguments,
    );
}

/// How a kernel is called with the context's arguments.
struct Call {
    sizes: Sizes,
    /// The index of the kernel's first argument, and the unused bytes at the end of its last.
    first: usize,
    padding: usize,
    waits: bool,
    /// For a CPU kernel: how many iterations its `distribute` loop has, or zero.
    trips: u64,
}

impl Call {
    #[inline(always)]
    fn on_cpu(first: usize, trips: u64) -> Self {
        Self {
            sizes: Sizes { blocks: [1; 3], threads: [1; 3], ..Sizes::default() },
            first,
            padding: 0,
            waits: true,
            trips,
        }
    }
}

/// Queues the kernel, and behind it the copies of its likely results.
#[inline(always)]
fn launch(context: &mut ThreadContext, kernel: &Kernel, asked: &Sizes, call: Call) -> Result<()> {
    let arguments = &context.arguments[call.first..];
    let launch = Launch {
        blocks: call.sizes.blocks,
        threads: call.sizes.threads,
        dynamic_shared_bytes: call.sizes.shared_bytes,
        arguments: arguments.into(),
        argument_bytes: size_of_val(arguments) - call.padding,
    };
    let event = || {
        let mode = kernel.gpu.map_or("Generic", |gpu| gpu.mode_name());
        let (teams, on) = (asked.blocks[0], context.device.listing.identity);
        Event::Launch { kernel: &kernel.name, mode, teams, on, launch: &launch }
    };
    let (observed, rules, work) = (observe::is_active(), &context.data.rules, &mut context.work);
    if observed {
        announce::entry(&context.list, *rules);
        observe::dispatch(rules.device, Phase::Begin, &event());
    }
    let launched = match kernel.cpu {
        None => queue_kernel(&mut work.queue, kernel, &launch),
        Some(_) => {
            let (queue, list) = (&mut work.queue, &context.list);
            launch_prepared(queue, rules.device, list, kernel, asked, call.trips, &launch)
        }
    };
    let result = launched.and_then(
        #[inline(always)]
        |()| {
            work.prefetch_results();
            if call.waits { work.wait() } else { work.queue.flush().map(drop) }
        },
    );
    if observed {
        observe::dispatch(rules.device, Phase::End, &event());
    }
    result
}

#[inline(always)]
fn queue_kernel(queue: &mut WorkQueue, kernel: &Kernel, launch: &Launch) -> Result<()> {
    // SAFETY: the program's compiler made both the kernel and the list that the arguments came from.
    unsafe { queue.launch(&kernel.handle, launch) }
}

/// Launches a kernel that needs more than a call to the plugin: an initial thread of its own, a loop
/// over flang's teams, or the copying of duplicated variables.
#[inline(never)]
fn launch_prepared(
    queue: &mut WorkQueue,
    device: usize,
    list: &ItemList,
    kernel: &Kernel,
    asked: &Sizes,
    trips: u64,
    launch: &Launch,
) -> Result<()> {
    match &kernel.duplicates {
        None => launch_on_initial_thread(queue, device, kernel, asked, trips, launch),
        Some(duplicates) => duplicates.around(queue, &list.items, |queue| {
            launch_on_initial_thread(queue, device, kernel, asked, trips, launch)
        }),
    }
}

#[inline(always)]
fn launch_on_initial_thread(
    queue: &mut WorkQueue,
    device: usize,
    kernel: &Kernel,
    asked: &Sizes,
    trips: u64,
    launch: &Launch,
) -> Result<()> {
    let (teams, threads) = (asked.blocks[0] as i32, asked.threads[0] as i32);
    let Some(cpu) = &kernel.cpu else { return queue_kernel(queue, kernel, launch) };
    let mut call_team = || {
        if cpu.reach == cpu::Reach::OtherProcess {
            observe::tools::save_context(device, trips);
        }
        queue_kernel(queue, kernel, launch)
    };
    let mut call = || match cpu.is_one_team {
        true => flang::run_teams(device, teams, threads, &mut call_team),
        false => call_team(),
    };
    // Clauses that name teams or threads are followed, however short the loop.
    match cpu.short_loop.allows(device, trips) && (teams, threads) == (0, 0) {
        true => cpu.short_loop.run(device, trips, &mut call),
        false => cpu::run(cpu.reach, device, threads, call),
    }
}
