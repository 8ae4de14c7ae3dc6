//! Runs a construct whose list items are in a thread's context.

use anyhow::{Context, Result, ensure};
use plugin_abi::Launch;
use plugin_abi::extension::Parameter;

use crate::base::config::CONFIG;
use crate::base::item::{ItemList, MapType};
use crate::code::cpu::Reach;
use crate::code::release::{Convention, Groupprivate, NO_ENVIRONMENT};
use crate::code::{cpu, flang, groupprivate};
use crate::device::gpu::{GpuKernel, Sizes};
use crate::device::open::{Kernel, KernelId, ThreadContext};
use crate::device::rpc;
use crate::mapping::{DataEnvironment, Rules};
use crate::memory::pool::Shape;
use crate::observe::{self, Construct, Event, Phase};

pub struct Region {
    pub id: KernelId,
    pub sizes: Sizes,
    pub trips: u64,
    pub convention: Convention,
    pub nowait: bool,
}

/// Runs one construct's `work`, and tells observers of it.
#[inline(always)]
pub fn run(
    context: &mut ThreadContext,
    kind: Construct,
    nowait: bool,
    work: impl FnOnce(&mut ThreadContext) -> Result<()>,
) -> Result<()> {
    let observed = observe::is_active();
    if observed {
        report(context, Phase::Begin, kind, nowait);
    }
    let result = work(context);
    if observed {
        report_end(context, kind, nowait, result.is_ok());
    }
    result
}

#[cold]
fn report(context: &ThreadContext, phase: Phase, kind: Construct, nowait: bool) {
    let event = Event::Construct { kind, nowait, list: &context.list };
    observe::dispatch(context.data.rules.device, phase, &event);
}

#[cold]
fn report_end(context: &mut ThreadContext, kind: Construct, nowait: bool, succeeded: bool) {
    if succeeded && kind == Construct::EnterData {
        report_entry(&context.list, context.data.rules);
    }
    if succeeded && observe::wants_tables() {
        let table = context.data.summaries();
        observe::note(context.data.rules.device, || Event::Table(context.list.location, &table));
    }
    report(context, Phase::End, kind, nowait);
}

#[cold]
fn report_entry(list: &ItemList, rules: Rules) {
    observe::note(rules.device, || Event::Entered { list, unified: rules.unified });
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
    context.data.enter_region(&mut context.list, region.nowait)?;
    run(context, kernel)?;
    context.data.exit_region(&context.list)
}

/// Runs a kernel on the context's items, which have their device addresses, and waits for it.
#[inline(always)]
pub fn execute(context: &mut ThreadContext, kernel: &Kernel, region: &Region) -> Result<()> {
    with_server(
        context,
        kernel,
        #[inline(always)]
        |context| match &kernel.gpu {
            None if region.sizes.shared_bytes > 0 => run_with_groupprivate(context, kernel, region),
            None => run_on_cpu(context, kernel, region),
            Some(gpu) => context.within_reach(|context| run_on_gpu(context, kernel, gpu, region)),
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
    ran.with_context(|| format!("kernel {} failed on {}", kernel.name, context.device.listing))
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
        launch(context, kernel, &sizes, Call { sizes, first: 0, padding })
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
    launch(context, kernel, &region.sizes, Call::on_cpu(first))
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
    context.data.queue.write(storage.memory(), &context.arguments)?;
    launch(context, kernel, &region.sizes, Call::on_cpu(first))?;
    context.data.memory.release(storage)
}

fn run_on_gpu(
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
    let (memory, queue) = (&mut context.data.memory, &mut context.data.queue);
    let environment =
        gpu.launch_environment(region.convention, sizes.blocks, groupprivate, memory, queue)?;
    let address = environment.as_ref().map_or(NO_ENVIRONMENT, |storage| storage.address().0 as u64);
    gather_arguments(context, region.convention, address);
    launch(context, kernel, &region.sizes, Call { sizes, first: 0, padding: 0 })?;
    environment.map_or(Ok(()), |storage| context.data.memory.release(storage))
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
    /// Where its arguments start, and how many bytes of the last it does not take.
    first: usize,
    padding: usize,
}

impl Call {
    #[inline(always)]
    fn on_cpu(first: usize) -> Self {
        Self {
            sizes: Sizes { blocks: [1; 3], threads: [1; 3], ..Sizes::default() },
            first,
            padding: 0,
        }
    }
}

/// Runs the kernel and waits for it.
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
    let (observed, data) = (observe::is_active(), &mut context.data);
    if observed {
        report_entry(&context.list, data.rules);
        observe::dispatch(data.rules.device, Phase::Begin, &event());
    }
    let launched = match kernel.cpu {
        None => queue_kernel(data, kernel, &launch),
        Some(_) => launch_prepared(data, &context.list, kernel, asked, &launch),
    };
    let result = launched.and_then(|()| data.wait_for_region());
    if observed {
        observe::dispatch(data.rules.device, Phase::End, &event());
    }
    result
}

#[inline(always)]
fn queue_kernel(data: &mut DataEnvironment, kernel: &Kernel, launch: &Launch) -> Result<()> {
    // SAFETY: the program's compiler made both the kernel and the list that the arguments came from.
    unsafe { data.queue.launch(&kernel.handle, launch) }
}

/// For a kernel that needs more than a call to the plugin.
#[inline(never)]
fn launch_prepared(
    data: &mut DataEnvironment,
    list: &ItemList,
    kernel: &Kernel,
    asked: &Sizes,
    launch: &Launch,
) -> Result<()> {
    match &kernel.duplicates {
        None => launch_on_initial_thread(data, kernel, asked, launch),
        Some(duplicates) => duplicates.around(data, &list.items, |data| {
            launch_on_initial_thread(data, kernel, asked, launch)
        }),
    }
}

#[inline(always)]
fn launch_on_initial_thread(
    data: &mut DataEnvironment,
    kernel: &Kernel,
    asked: &Sizes,
    launch: &Launch,
) -> Result<()> {
    let (device, teams, threads) =
        (data.rules.device, asked.blocks[0] as i32, asked.threads[0] as i32);
    let reach = kernel.cpu.map_or(Reach::Nowhere, |cpu| cpu.reach);
    cpu::run(
        reach,
        device,
        threads,
        #[inline(always)]
        || match kernel.cpu.is_some_and(|cpu| cpu.is_one_team) {
            true => flang::run_teams(device, teams, threads, || queue_kernel(data, kernel, launch)),
            false => queue_kernel(data, kernel, launch),
        },
    )
}
