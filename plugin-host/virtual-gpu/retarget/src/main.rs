//! Compiles a GPU's bitcode into an image for the virtual GPU: a shared object for this processor.
//!
//! The bitcode already holds LLVM's device runtime and the vendor's math library, and those run as
//! they are. Only what the hardware itself would do is replaced, by the C library in `library/`.

mod checks;
mod debug_info;
mod ir;
mod kernels;
mod library;
mod llvm;
mod memory;
mod ordering;
mod prepare;
mod stack;
mod waiting;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use virtual_gpu_sanitizer::interface::GAP;

use self::ir::{Editor, NO_NAME, checked};
use self::library::Library;
use self::llvm::*;
use self::prepare::Gpu;

/// The bitcode has been optimised, so this only folds the library into it.
const PASSES: &str = "globaldce,function(sroa),cgscc(inline,function(sroa,early-cse<memssa>,simplifycfg,\
                      instcombine<no-verify-fixpoint>)),function(loop-mssa(licm),dse,simplifycfg),globaldce";

/// Compile a GPU's bitcode for the virtual GPU. The runtime runs this; there is no need to call it.
#[derive(Parser)]
struct Options {
    /// The compiler whose LLVM does the work, of the bitcode's release or a later one
    #[arg(long)]
    clang: PathBuf,
    /// The processor to compile for, as clang's -march names it
    #[arg(long, default_value = "")]
    cpu: String,
    /// Its architecture
    #[arg(long, default_value = std::env::consts::ARCH, value_parser = ["x86_64", "aarch64"])]
    architecture: String,
    /// Make an image for `offload check`, which sees each of its memory accesses
    #[arg(long)]
    check: bool,
    input: PathBuf,
    #[arg(short)]
    output: PathBuf,
}

fn main() -> ExitCode {
    let Err(error) = retarget(&Options::parse()) else { return ExitCode::SUCCESS };
    eprintln!("{error:#}");
    ExitCode::FAILURE
}

fn retarget(options: &Options) -> Result<()> {
    let Options { clang, cpu, architecture, check, input, output } = options;
    let (triple, back_end, usual_cpu) = match &**architecture {
        "aarch64" => ("aarch64-unknown-linux-gnu", "AArch64", "generic"),
        _ => ("x86_64-pc-linux-gnu", "X86", "x86-64"),
    };
    let cpu = if cpu.is_empty() { usual_cpu } else { cpu };
    let compiler = || compiler(clang, triple);
    let scratch = tempfile::tempdir()?;
    let version = run(compiler().arg("-dumpversion"))?;
    let release = version.split('.').next().and_then(|major| major.parse().ok());
    llvm::load(
        clang,
        release.with_context(|| format!("{version:?} is no version of clang"))?,
        back_end,
    )?;
    let settings = ["offload-retarget", "-expand-variadics-override=lowering", "-trap-unreachable"];
    LLVMParseCommandLineOptions(settings.len() as i32, settings.map(text).as_ptr(), NO_NAME);

    let context = LLVMContextCreate();
    let editor = Editor::new(context, Module::read(context, input)?);
    let gpu = Gpu::of(editor.module)?;
    let library = library::compile(compiler(), gpu, *check, scratch.path())?;
    let library = Module::read(context, &library)?;
    let machine = target_machine(LLVMGetTarget(library), cpu)?;
    rewrite(editor, gpu, *check, library, machine)?;

    const OBJECT_FILE: u32 = 1;
    let object = scratch.path().join("image.o");
    let name = text(&object.to_string_lossy());
    checked(|error| LLVMTargetMachineEmitToFile(machine, editor.module, name, OBJECT_FILE, error))?;
    let linked = scratch.path().join("image.so");
    run(compiler()
        .args(["-shared", "-nostdlib", "-Wl,-Bsymbolic,-z,defs,-z,now,--as-needed,--eh-frame-hdr"])
        .args([&object, Path::new("-o"), &linked])
        .args(["-l:libm.so.6", "-l:libc.so.6", "-l:libgcc_s.so.1"]))?;
    let mut image = fs::read(linked)?;
    gpu.model.mark(&mut image);
    fs::write(output, image).with_context(|| format!("cannot write {}", output.display()))
}

fn rewrite(
    editor: Editor,
    gpu: Gpu,
    is_checked: bool,
    library: Module,
    machine: Machine,
) -> Result<()> {
    let module = editor.module;
    prepare::lower_variadic_functions(module)?;
    let kernels = kernels::find(editor, gpu);
    let functions = prepare::for_host(editor, library)?;
    debug_info::keep_line_tables(editor, &functions);
    let variables = module.variables();
    let library = Library::link(editor, library)?;

    if is_checked {
        checks::add(&library, gpu, &functions, &variables);
    }
    library.replace_calls(&functions);
    let gap = if is_checked { GAP as u64 } else { 0 };
    let shared_bytes = memory::place_shared_variables(&library, gpu, &functions, gap)?;
    waiting::notice_spinning(&library, gpu, &functions);
    waiting::number_calls(&library, &functions);
    kernels::add_entries(&library, gpu, &kernels, shared_bytes);
    library.define_missing_functions();
    verify(module)?;

    library.hide(&[stack::CHECK]);
    module.run_passes(PASSES, machine)?;
    stack::add_checks(&library);
    library.hide(&[]);
    prepare::finish(editor);
    verify(module)
}

fn verify(module: Module) -> Result<()> {
    const RETURN_STATUS: u32 = 2;
    checked(|error| LLVMVerifyModule(module, RETURN_STATUS, error))
        .context("the retargeted module is not valid")
}

fn target_machine(triple: *const std::ffi::c_char, cpu: &str) -> Result<Machine> {
    const LEVEL: u32 = 2;
    const POSITION_INDEPENDENT: u32 = 2;
    let mut target = Opaque::default();
    checked(|error| LLVMGetTargetFromTriple(triple, &raw mut target, error))?;
    Ok(LLVMCreateTargetMachine(target, triple, text(cpu), NO_NAME, LEVEL, POSITION_INDEPENDENT, 0))
}

fn compiler(clang: &Path, triple: &str) -> Command {
    let mut command = Command::new(clang);
    command.args(["--no-default-config", "-fno-crash-diagnostics", &format!("--target={triple}")]);
    command
}

/// Returns what the command printed.
fn run(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {name}"))?;
    ensure!(output.status.success(), "{name} failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
