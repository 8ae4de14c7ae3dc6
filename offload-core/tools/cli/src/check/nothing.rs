//! Says why a run checked nothing, and what to do about it.

use std::ffi::OsString;

use super::report::Report;
use crate::compilers::{self, Foreign};
use crate::style::plain;
use crate::{binaries, inspect};

/// The reason and the cure, unless a finding says it all. `words` are the program and its arguments.
pub fn explain(report: &Report, words: &[OsString], is_virtual_gpu: bool) -> Option<String> {
    let policy = std::env::var("OMP_TARGET_OFFLOAD").unwrap_or_default();
    if policy.trim().eq_ignore_ascii_case("disabled") {
        return Some(
            "OMP_TARGET_OFFLOAD=disabled keeps the target regions on the host\n  help: unset it"
                .into(),
        );
    }
    // The program may be an argument of a launcher.
    let files: Vec<_> =
        binaries::among(words).flat_map(|file| binaries::with_libraries(&file)).collect();
    if let Some(foreign) = files.iter().find_map(|file| Foreign::of(file)) {
        return Some(foreign.to_string());
    }
    let files = inspect::files::inspect(&files).map_or(Vec::new(), |found| found.files);
    let images = files.iter().flat_map(|file| &file.images);
    let (for_cpu, for_gpu): (Vec<_>, Vec<_>) = images
        .map(|image| image.architecture.as_str())
        .partition(|architecture| architecture.to_lowercase().contains(std::env::consts::ARCH));

    if let Some(architecture) = for_gpu.first().filter(|_| for_cpu.is_empty() && !is_virtual_gpu) {
        return Some(only_for_gpu(&plain(architecture)));
    }
    Some(match report.exit_code {
        _ if report.findings.iter().any(|folded| folded.finding.is_fatal) => return None,
        Some(code @ 1..) => {
            format!("the program exited with status {code} before it used a device")
        }
        None => "the program was killed before it used a device".into(),
        _ if files.is_empty() => {
            let flags = match is_virtual_gpu {
                true => "--offload-arch=sm_90 -fopenmp-target-jit".into(),
                false => format!("-fopenmp-targets={}", cpu_target()),
            };
            format!(
                "no program in the command has offload code\n  \
                 help: compile and link it with {}: -g -fopenmp {flags}\n  \
                 help: if a script starts the program, `offload inspect PROGRAM` says what it lacks",
                compilers::SERVED
            )
        }
        _ => "the program has offload code, but used no device\n  \
              help: give it an input that reaches a target region, and check its `if` and `device` \
              clauses and OMP_DEFAULT_DEVICE"
            .into(),
    })
}

fn cpu_target() -> &'static str {
    if cfg!(target_arch = "x86_64") { "x86_64-pc-linux-gnu" } else { "aarch64-unknown-linux-gnu" }
}

fn only_for_gpu(architecture: &str) -> String {
    let words = || architecture.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let named = |start| words().find(|word| word.starts_with(start));
    let (triple, name) = match named("gfx") {
        Some(name) => ("amdgcn-amd-amdhsa", name),
        None => ("nvptx64-nvidia-cuda", named("sm_").unwrap_or("sm_90")),
    };
    format!(
        "the program has code only for a GPU ({architecture})\n  \
         help: add the CPU as a second target: in place of --offload-arch, compile and link with \
         `-fopenmp-targets={triple},{} -Xopenmp-target={triple} -march={name}`\n  \
         help: or check the GPU's code itself: build with -fopenmp-target-jit, and add --virtual-gpu",
        cpu_target()
    )
}
