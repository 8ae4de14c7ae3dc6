//! All that a launch could use: its image, and every live run of memory on its device.

use anyhow::{Context, Result};
use offload_formats::recording::{Anchor, HostFunction, Library, Piece, Region};
use plugin_abi::{Address, MemoryKind};

use super::variables::Variables;
use crate::base::address::HostAddress;
use crate::base::item::{Item, MapType};
use crate::base::memory::{DeviceMemory, HostMemory};
use crate::base::report;
use crate::base::sort;
use crate::base::span::Span;
use crate::base::summary::Lifetime;
use crate::code::image::EntryKind;
use crate::device::open::{Kernel, Program, ThreadContext};
use crate::observe::tools::names::variable_of;

pub struct Contents {
    /// The kernel's, and then those of the libraries.
    pub image: Vec<u8>,
    pub libraries: Vec<Library>,
    pub anchors: Vec<Anchor>,
    pub host_functions: Vec<HostFunction>,
    /// In order of address, and disjoint.
    runs: Vec<Run>,
}

struct Run {
    span: Span,
    name: Option<String>,
    /// The driver may not know it, and the host reads it in place.
    on_host: bool,
}

impl Run {
    fn on_device(address: Address, size: usize, name: Option<String>) -> Self {
        Self { span: Span::new(address, size), name, on_host: false }
    }
}

impl Contents {
    /// The region's data has been mapped, and no other thread is using a device.
    pub fn gather(context: &mut ThreadContext, kernel: &Kernel, id: Address) -> Result<Self> {
        let (mut own, mut runs) = (None, Vec::new());
        for program in context.device.programs() {
            match program.contents()?.kernels.contains_key(&id) && own.is_none() {
                true => own = Some(program),
                false => runs.extend(exported_variables(&program)?),
            }
        }
        let program = own.context("its library has been closed")?;
        let mut image = Vec::new();
        let mut add = |program: &Program| -> Result<Library> {
            let bytes =
                program.linked_image(context.device)?.context("its library has been closed")?;
            let Variables { anchors, writable } = Variables::find(&bytes, program, kernel)?;
            let run = |(name, at): (_, Span)| Run::on_device(at.start, at.size(), Some(name));
            runs.extend(writable.into_iter().map(run));
            image.extend_from_slice(&bytes);
            Ok(Library {
                image_size: bytes.len(),
                host_functions: host_functions(program)?,
                anchors,
            })
        };
        let Library { host_functions, anchors, .. } = add(&program)?;
        let linked = program.linked_programs(context.device);
        let libraries = linked.iter().map(|library| add(library)).collect::<Result<_>>()?;

        let mappings = context.data.summaries().into_iter();
        runs.extend(mappings.filter(|mapping| mapping.lifetime != Lifetime::Declared).map(
            |mapping| {
                Run::on_device(
                    mapping.device.0,
                    mapping.host.size(),
                    variable_of(mapping.name).expression(),
                )
            },
        ));
        runs.extend(context.device.lent().map(|(kind, span)| Run {
            span,
            name: None,
            on_host: kind != MemoryKind::Device,
        }));
        let unified = context.data.rules.unified;
        runs.extend(context.list.items.iter().filter_map(|item| outside_the_table(item, unified)));

        let this = Self { image, libraries, anchors, host_functions, runs: disjoint(runs) };
        this.warn_of_host_pointers(context, kernel);
        Ok(this)
    }

    pub fn regions(&self) -> Vec<Region> {
        let region = |Run { span, name, .. }: &Run| Region {
            name: name.clone(),
            address: span.start,
            size: span.size(),
        };
        self.runs.iter().map(region).collect()
    }

    pub fn read(&self, context: &mut ThreadContext, piece: Piece, bytes: &mut [u8]) -> Result<()> {
        let (run, size) = (&self.runs[piece.region], bytes.len());
        assert!(run.span.contains(Span::new(piece.address, size)));
        // SAFETY: a run is live memory, and no other thread is using a device.
        unsafe {
            if !run.on_host {
                return context.work.queue.read(DeviceMemory::at(piece.address, size), bytes);
            }
            HostMemory::new(Span::new(HostAddress(piece.address), size)).read(bytes);
        }
        Ok(())
    }

    /// Nothing says how much memory lies behind a pointer that matched no mapping.
    fn warn_of_host_pointers(&self, context: &ThreadContext, kernel: &Kernel) {
        let is_stray = |item: &&Item| {
            item.is(MapType::PARAMETER)
                && item.is(MapType::LOOKUP)
                && !item.is_mapped()
                && !item.device_base.is_null()
                && !self.runs.iter().any(|run| run.span.contains(Span::new(item.device_base.0, 1)))
        };
        for item in context.list.items.iter().filter(is_stray) {
            let name =
                item.name.expression().map_or("a pointer".into(), |name| format!("`{name}`"));
            report::warn(format_args!(
                "the recording of {} lacks the host memory that {name} points to\n  \
                 help: name that memory in a `map` clause of the region",
                kernel.name
            ));
        }
    }
}

/// A private copy, or host memory that the kernel uses in place.
fn outside_the_table(item: &Item, unified: bool) -> Option<Run> {
    let name = item.name.expression();
    if item.is(MapType::PRIVATE) && !item.is(MapType::LITERAL) {
        let offset = if item.is(MapType::ATTACH) { 0 } else { item.host.start - item.base };
        return Some(Run::on_device((item.device_base + offset).0, item.host.size(), name));
    }
    (unified && item.has_storage() && !item.is_mapped()).then_some(Run {
        span: item.host.plain(),
        name,
        on_host: true,
    })
}

/// Another library's variables, which the kernel may have been given pointers to.
fn exported_variables(program: &Program) -> Result<Vec<Run>> {
    let mut runs = Vec::new();
    for entry in
        program.contents()?.globals.iter().filter(|entry| entry.kind == EntryKind::Variable)
    {
        let name = entry.name.to_string_lossy().into_owned();
        let found = program.global(&entry.name)?;
        runs.extend(found.map(|global| Run::on_device(global.address, global.size, Some(name))));
    }
    Ok(runs)
}

fn host_functions(program: &Program) -> Result<Vec<HostFunction>> {
    let entries =
        program.contents()?.globals.iter().filter(|entry| entry.kind != EntryKind::Variable);
    let functions = entries.map(|entry| HostFunction {
        symbol: entry.name.to_string_lossy().into_owned(),
        is_table: entry.kind == EntryKind::VirtualTable,
        address: entry.address,
        size: entry.size,
    });
    Ok(functions.collect())
}

fn disjoint(mut runs: Vec<Run>) -> Vec<Run> {
    sort::by_numbers(&mut runs, |run| [run.span.start, Address::MAX - run.span.end]);
    let mut covered = 0;
    runs.retain_mut(|run| {
        run.span = run.span.within(Span { start: covered, end: Address::MAX });
        covered = covered.max(run.span.end);
        !run.span.is_empty()
    });
    runs
}
