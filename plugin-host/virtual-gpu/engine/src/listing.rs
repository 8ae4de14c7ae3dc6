//! What a plugin tells the runtime about virtual GPUs, whether they are plain or checked.

use std::ffi::OsString;
use std::path::Path;

use goblin::elf::{Elf, header};
use host_loader::machine;
use plugin_abi::extension::LaunchContract;
use plugin_abi::{DeviceClass, DeviceFacts, DeviceIdentity, Error, Result};

use crate::{COMPUTE_UNITS, MAX_THREADS_PER_BLOCK, Model, THREADS_PER_UNIT};

const TRANSLATOR: &str = "offload-retarget";
const COUNT_VARIABLE: &str = "OFFLOAD_VIRTUAL_GPUS";

/// The devices take the models in turn. Only those that can run the program get a number.
pub fn model_of(index: u32) -> Model {
    Model::ALL[index as usize % Model::ALL.len()]
}

/// Bitcode is offered as the machine code that it would become, so that is refused only later.
pub fn accepts(image: &[u8]) -> Result<()> {
    let is_for_gpu =
        |elf: header::Header| [header::EM_CUDA, header::EM_AMDGPU].contains(&elf.e_machine);
    if Model::of(image).is_some() || Elf::parse_header(image).is_ok_and(is_for_gpu) {
        return Ok(());
    }
    Err(Error::unsupported(
        "it runs only a GPU's bitcode; build with --offload-arch=sm_90 (or gfx90a) and -fopenmp-target-jit",
    ))
}

pub fn devices() -> Result<Vec<DeviceIdentity>> {
    let identity = |index: u32| {
        let (name, architecture) = match model_of(index) {
            Model::Nvidia => ("Virtual NVIDIA GPU", "nvptx64"),
            Model::AmdWave64 => ("Virtual AMD GPU", "amdgcn:wavefrontsize64"),
            Model::AmdWave32 => ("Virtual AMD GPU", "amdgcn:wavefrontsize32"),
        };
        DeviceIdentity {
            class: DeviceClass::Gpu,
            name: name.into(),
            architecture: architecture.into(),
            uid: index.to_string().into(),
        }
    };
    let count = machine::device_count(COUNT_VARIABLE, 1)? * Model::ALL.len() as u32;
    Ok((0..count).map(identity).collect())
}

pub fn rank(index: u32, image: &[u8]) -> Result<u32> {
    match Model::of(image) {
        Some(model) if model == model_of(index) => Ok(0),
        Some(_) => Err(Error::unsupported("it is for another kind of virtual GPU")),
        None => Err(Error::unsupported(
            "it is machine code, and the virtual GPU needs bitcode; add -fopenmp-target-jit \
             when you compile and link",
        )),
    }
}

pub fn launch_contract(image: &[u8]) -> LaunchContract {
    match Model::of(image) {
        Some(Model::Nvidia) => LaunchContract::LLVM_NVPTX,
        _ => LaunchContract::LLVM_AMDGPU,
    }
}

/// The command that makes images, if it is installed in `folder`.
pub fn translator(folder: &Path) -> Vec<OsString> {
    vec![folder.join(TRANSLATOR).into(), format!("--cpu={}", crate::processor::name()).into()]
}

pub fn facts(model: Model) -> DeviceFacts {
    let is_nvidia = model == Model::Nvidia;
    DeviceFacts {
        immediate: true,
        reaches_host_memory: true,
        prefers_host_memory: false,
        total_memory: machine::total_memory(),
        warp_size: model.lanes(),
        compute_units: COMPUTE_UNITS,
        max_threads_per_unit: THREADS_PER_UNIT,
        max_threads_per_block: MAX_THREADS_PER_BLOCK,
        // AMD's code reads the number of threads in a grid from 32 bits.
        max_blocks: [
            if is_nvidia { i32::MAX as u32 } else { u32::MAX / MAX_THREADS_PER_BLOCK },
            65535,
            65535,
        ],
        max_shared_bytes: 64 << 10,
        clock_frequency: 1_000_000_000,
    }
}
