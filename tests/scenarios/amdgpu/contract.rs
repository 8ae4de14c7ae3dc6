//! The plugin alone, driven through its interface harder than the runtime drives it.
//!
//! The stand-in must be on the library path from the start, so each test runs itself again as a
//! child, and the parent reads the stand-in's log.

use std::env;
use std::ffi::CString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use goblin::elf::Elf;
use offload_tests::stand_in::{GpuProgram, Log};
use offload_toolchain::Target;
use offload_toolchain::dist::Profile;
use offload_toolchain::process::Tool;
use plugin_abi::client::{Device, Kernel, Module, Plugin, Queue};
use plugin_abi::{Address, Direction, ErrorKind, Launch, MemoryKind, Transfer};

use crate::on_stand_in;

const PLUGIN: &str = "CONTRACT_PLUGIN";
const PROGRAM: &str = "CONTRACT_PROGRAM";
const SMALL_QUEUES: (&str, &str) = ("LIBOMPTARGET_AMDGPU_HSA_QUEUE_SIZE", "64");

struct Rig {
    devices: [Device; 2],
    kernel: Kernel,
    module: Module,
}

fn drive(settings: &[(&str, &str)], child: fn(&Rig) -> Result<()>, parent: fn(&Log)) -> Result<()> {
    if let Some(plugin) = env::var_os(PLUGIN) {
        return child(&Rig::new(plugin.as_ref())?);
    }
    on_stand_in(|stand_in| {
        let runtime = stand_in.runtime()?;
        let GpuProgram { executable, twin } =
            stand_in.build("tests/scenarios/amdgpu/step.c", &[])?;
        let test =
            std::thread::current().name().context("a test's thread has its name")?.to_owned();
        let run = stand_in.run(&runtime, &GpuProgram { executable: this_suite()?, twin });
        let run = run.env(PLUGIN, runtime.plugin_path("amdgpu")).env(PROGRAM, executable);
        let (outcome, log) = Log::of(run.envs(settings.iter().copied()).args(["--exact", &test]))?;
        outcome.succeeds()?.stdout_has("1 passed")?;
        parent(&log);
        Ok(())
    })
}

/// This test's own executable, or one like it for the processor that the plugin is built for.
fn this_suite() -> Result<PathBuf> {
    if !Target::current().is_emulated() {
        return Ok(env::current_exe()?);
    }
    let mut build = Profile::Debug.cargo_build(["offload-tests"])?;
    let messages = build.args(["--test=amdgpu", "--message-format=json"]).read()?;
    let mut messages = messages.lines().flat_map(serde_json::from_str::<serde_json::Value>);
    let built = messages.find_map(|message| message["executable"].as_str().map(PathBuf::from));
    built.context("cargo named no executable")
}

fn program_image() -> Result<Vec<u8>> {
    let mut file = std::fs::read(env::var(PROGRAM)?)?;
    let start = file.windows(8).position(|bytes| bytes == b"\x7fELF\x02\x01\x01\x40");
    Ok(file.split_off(start.context("no code object")?))
}

impl Rig {
    fn new(plugin: &Path) -> Result<Self> {
        // SAFETY: the plugin under test.
        let driver = unsafe { Plugin::open(plugin) }?.load()?;
        assert_eq!(driver.devices()?.len(), 2);
        let devices = [driver.open(0, &Default::default())?, driver.open(1, &Default::default())?];
        let image = program_image()?;
        let names = Elf::parse(&image)?.dynstrtab.to_vec()?;
        let name = names.iter().find_map(|name| name.strip_suffix(".kd")).context("no kernel")?;
        let module = devices[0].load_module(&image)?;
        let kernel = module.kernel(&CString::new(name)?)?.context("the kernel was not found")?;
        Ok(Self { devices, kernel, module })
    }

    fn queues(&self, count: usize) -> Result<Vec<Queue>> {
        Ok((0..count).map(|_| self.devices[0].create_queue()).collect::<Result<_, _>>()?)
    }

    /// Zeroed words that both the host and kernels can reach.
    fn cells(&self, count: usize) -> Result<&'static mut [u64]> {
        let start = self.devices[0].allocate(MemoryKind::Host, 8 * count)?;
        // SAFETY: a new allocation, which is never freed.
        let cells = unsafe { std::slice::from_raw_parts_mut(start as *mut u64, count) };
        cells.fill(0);
        Ok(cells)
    }

    fn launch(&self, queue: &Queue, arguments: &[u64]) -> plugin_abi::Result<()> {
        let launch = Launch {
            blocks: [1; 3],
            threads: [1; 3],
            dynamic_shared_bytes: 0,
            arguments: arguments.into(),
            argument_bytes: size_of_val(arguments),
        };
        // SAFETY: the arguments are the kernel's, or too few, which is refused.
        unsafe { queue.launch(&self.kernel, &launch) }
    }

    fn step(&self, queue: &Queue, cell: Address, salt: usize) -> Result<()> {
        Ok(self.launch(queue, &[u64::MAX, cell as u64, salt as u64])?)
    }
}

/// What the kernel leaves in a zeroed cell after this many steps in order.
fn after_steps(count: usize) -> u64 {
    (0..count as u64).fold(0, |cell, salt| cell.wrapping_mul(31).wrapping_add(salt))
}

fn address<T>(values: &mut [T]) -> Address {
    values.as_mut_ptr() as Address
}

fn copy(
    queue: &Queue,
    direction: Direction,
    to: Address,
    from: Address,
    size: usize,
) -> Result<()> {
    // SAFETY: every test keeps its memory until it has waited.
    Ok(unsafe { queue.copy(&Transfer::linear(direction, to, from, size)) }?)
}

#[test]
fn events_order_hundreds_of_queues_on_full_hardware_queues() -> Result<()> {
    let child = |rig: &Rig| {
        let (queues, event) = (rig.queues(200)?, rig.devices[0].create_event()?);
        let (cell, spare) = (rig.cells(1)?, rig.devices[0].allocate(MemoryKind::Device, 8)?);
        for salt in 0..400 {
            let queue = &queues[salt * 7 % queues.len()];
            queue.order_after(&event)?;
            rig.step(queue, address(cell), salt)?;
            if salt % 5 == 0 {
                copy(queue, Direction::ToDevice, spare, address(cell), 8)?;
                copy(queue, Direction::ToHost, address(cell), spare, 8)?;
            }
            queue.record(&event)?;
        }
        event.wait()?;
        assert_eq!(cell[0], after_steps(400));
        Ok(())
    };
    drive(&[SMALL_QUEUES], child, |log| {
        assert_eq!(log.count_calls("hsa_queue_create"), 4);
        assert!(!log.lines("full-queue").is_empty());
    })
}

#[test]
fn one_kernel_waits_for_more_events_than_a_hardware_queue_holds() -> Result<()> {
    let child = |rig: &Rig| {
        let (queues, last) = (rig.queues(350)?, rig.devices[0].create_queue()?);
        let (cells, event) = (rig.cells(queues.len() + 1)?, rig.devices[0].create_event()?);
        let source = rig.devices[0].allocate(MemoryKind::Device, 8)?;
        // SAFETY: the allocation above.
        unsafe { last.fill(source, 1, 8) }?;
        last.wait()?;
        for (index, queue) in queues.iter().enumerate() {
            copy(queue, Direction::ToHost, address(&mut cells[index + 1..]), source, 8)?;
            queue.record(&event)?;
            last.order_after(&event)?;
        }
        rig.step(&last, address(cells), 0x0101_0101_0101_0101)?;
        while !last.poll()? {}
        assert!(cells.iter().all(|&cell| cell == 0x0101_0101_0101_0101));
        Ok(())
    };
    drive(&[SMALL_QUEUES], child, |log| assert!(!log.lines("full-queue").is_empty()))
}

#[test]
fn a_queue_that_is_never_waited_for_takes_few_signals() -> Result<()> {
    let child = |rig: &Rig| {
        let (queue, cell) = (rig.devices[0].create_queue()?, rig.cells(1)?);
        (0..600).try_for_each(|salt| rig.step(&queue, address(cell), salt))?;
        assert!(!queue.poll()?);
        drop(queue);
        assert_eq!(cell[0], after_steps(600));
        Ok(())
    };
    drive(&[], child, |log| assert!(log.count_calls("hsa_signal_create") <= 257))
}

#[test]
fn any_thread_may_record_while_the_owner_submits_and_waits() -> Result<()> {
    let child = |rig: &Rig| {
        let (queues, cells) = (rig.queues(4)?, address(rig.cells(4)?));
        let work = |own: usize| -> Result<()> {
            let (queue, event) = (&queues[own], rig.devices[0].create_event()?);
            for salt in 0..150 {
                queues[(own + 1 + salt % 3) % 4].record(&event)?;
                queue.order_after(&event)?;
                rig.step(queue, cells + 8 * own, salt)?;
                match salt % 7 {
                    0 => queue.wait()?,
                    3 => event.wait()?,
                    _ => {}
                }
            }
            queue.wait()?;
            // SAFETY: this thread's cell, which no work uses any more.
            assert_eq!(unsafe { *((cells + 8 * own) as *const u64) }, after_steps(150));
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads = [0, 1, 2, 3].map(|own| scope.spawn(move || work(own)));
            threads.into_iter().try_for_each(|thread| thread.join().expect("no panic"))
        })
    };
    drive(&[("LIBOMPTARGET_AMDGPU_NUM_HSA_QUEUES", "2")], child, |log| {
        assert!(log.count_calls("hsa_queue_create") <= 2);
    })
}

/// Sends rectangles of many shapes to the device and back, from pageable and from pinned memory.
fn rectangles(rig: &Rig) -> Result<()> {
    const SIZE: usize = 5 << 20;
    let (gpu, queue) = (&rig.devices[0], rig.devices[0].create_queue()?);
    let device = gpu.allocate(MemoryKind::Device, SIZE)?;
    let mut source: Vec<u8> = (0..251).collect::<Vec<_>>().repeat(SIZE / 251);
    // Offset, width, rows and pitch.
    let shapes = [
        (1, 3, 1, 3),
        (0, 5, 9, 8),
        (3, 6, 7, 11),
        (0, 4000, 600, 4096),
        (2, 2_200_001, 2, 2_300_000),
    ];
    for pinned in [false, true] {
        for (offset, width, rows, pitch) in shapes {
            let mut result = vec![0u8; source.len()];
            let (from, to) = (address(&mut source), address(&mut result));
            let locked = if pinned { &[from, to][..] } else { &[] };
            let plane = |direction, destination, source| Transfer {
                rows,
                source_pitch: pitch,
                destination_pitch: pitch,
                ..Transfer::linear(direction, destination + offset, source + offset, width)
            };
            // SAFETY: the shapes fit all three buffers, which outlive the wait.
            unsafe {
                locked.iter().try_for_each(|&host| gpu.pin(host, result.len()).map(drop))?;
                assert_eq!(gpu.is_pinned(to + 1)?, pinned);
                queue.fill(device, 0xff, offset + rows * pitch)?;
                queue.copy(&plane(Direction::ToDevice, device, from))?;
                queue.copy(&plane(Direction::ToHost, to, device))?;
                queue.wait()?;
                locked.iter().try_for_each(|&host| gpu.unpin(host))?;
            }
            let mut expected = vec![0u8; source.len()];
            for start in (0..rows).map(|row| offset + row * pitch) {
                expected[start..][..width].copy_from_slice(&source[start..][..width]);
            }
            assert!(result == expected, "{rows} rows of {width} bytes, pinned: {pinned}");
        }
    }
    Ok(())
}

#[test]
fn rectangles_arrive_whole() -> Result<()> {
    drive(&[], rectangles, |log| assert!(log.count_calls("hsa_amd_memory_async_copy") < 100))
}

#[test]
fn rectangles_arrive_whole_without_the_dma_engines() -> Result<()> {
    drive(&[("STAND_IN_SDMA", "false")], rectangles, |log| assert!(log.lines("copy").len() > 2400))
}

#[test]
fn fills_of_any_size_keep_their_place_in_the_queue() -> Result<()> {
    const SIZE: usize = 400_000;
    let child = |rig: &Rig| {
        let (queue, zeros) = (rig.devices[0].create_queue()?, rig.cells(SIZE / 8)?);
        let device = rig.devices[0].allocate(MemoryKind::Device, SIZE)?;
        for (start, size) in [(0, 1), (3, 6), (0, 65_536), (1, 65_537), (5, SIZE - 6)] {
            let (mut found, mut expected) = (vec![9u8; SIZE], vec![0u8; SIZE]);
            expected[start..][..size].fill(0xab);
            copy(&queue, Direction::ToDevice, device, address(zeros), SIZE)?;
            // SAFETY: the range lies in the allocation.
            unsafe { queue.fill(device + start, 0xab, size) }?;
            copy(&queue, Direction::ToHost, address(&mut found), device, SIZE)?;
            queue.wait()?;
            assert!(found == expected, "{size} bytes at {start}");
        }
        Ok(())
    };
    drive(&[], child, |log| assert!(log.lines("copy").len() < 20))
}

#[test]
fn what_the_gpu_would_fault_on_is_refused() -> Result<()> {
    let child = |rig: &Rig| {
        let queue = rig.devices[0].create_queue()?;
        let error = rig.launch(&queue, &[0]).unwrap_err().to_string();
        assert!(error.ends_with("takes 24 bytes of arguments and was given 8"), "{error}");

        // Other GPUs have no access to a module's variables.
        let variable =
            rig.module.global(c"__omp_rtl_device_environment")?.context("no variable")?;
        let source = rig.devices[1].allocate(MemoryKind::Device, 8)?;
        // SAFETY: both sides are valid.
        let copied = unsafe { queue.copy_from_peer(variable.address, &rig.devices[1], source, 8) };
        assert_eq!(copied.unwrap_err().kind(), ErrorKind::UNSUPPORTED);
        Ok(())
    };
    drive(&[], child, |log| {
        assert_eq!((log.lines("copy").len(), log.lines("launch").len()), (0, 0))
    })
}

#[test]
fn a_fault_blames_the_running_kernel_and_ends_every_wait() -> Result<()> {
    let child = |rig: &Rig| {
        let (queues, cell) = (rig.queues(2)?, rig.cells(1)?);
        let event = rig.devices[0].create_event()?;
        rig.step(&queues[0], address(cell), 1)?;
        queues[0].record(&event)?;
        queues[1].order_after(&event)?;
        for error in [queues[1].wait(), event.wait(), queues[0].poll().map(drop)] {
            let error = error.unwrap_err().to_string();
            assert!(
                error.starts_with("in kernel __omp") && error.contains("_step_l3: "),
                "{error}"
            );
        }
        Ok(())
    };
    drive(&[("STAND_IN_FAULT", "step")], child, |log| assert_eq!(log.lines("launch").len(), 1))
}

#[test]
fn damaged_code_objects_are_refused_without_a_panic() -> Result<()> {
    let child = |_: &Rig| {
        // SAFETY: the plugin under test.
        let driver = unsafe { Plugin::open(env::var(PLUGIN)?.as_ref()) }?.load()?;
        driver.devices()?;
        let mut image = program_image()?;
        let headers = Elf::parse(&image)?.program_headers;
        let note = headers.iter().find(|h| h.p_type == goblin::elf::program_header::PT_NOTE);
        let mut refused = 0;
        // The ELF headers come first, and then the metadata.
        for position in 0..note.context("no note")?.file_range().end {
            let damaged = [0xff, 0x91, 0xdd][position % 3];
            let intact = std::mem::replace(&mut image[position], damaged);
            for bytes in [&image[..], &image[..position]] {
                if let Err(error) = driver.rank(0, bytes) {
                    assert_ne!(error.kind(), ErrorKind::PANICKED, "byte {position}: {error}");
                    refused += 1;
                }
            }
            image[position] = intact;
        }
        assert!(refused > 1000 && driver.rank(0, &image).is_ok());
        Ok(())
    };
    drive(&[], child, |log| assert_eq!(log.lines("module").len(), 1))
}
