//! What device code can do there, and how it fails.

use anyhow::Result;
use offload_tests::Compiler;
use offload_toolchain::twin::JIT_FLAG;

use crate::{MODELS, THREE_MODES, VENDORS, on_each};

#[test]
fn every_mode_runs_optimised_or_not() -> Result<()> {
    on_each(MODELS, |setup| {
        for level in ["-O2", "-O0"] {
            let run = setup.run(&setup.build(THREE_MODES, &[level, "-g"])?)?;
            let outcome = run.env("LIBOMPTARGET_INFO", "16").finish()?;
            outcome.succeeds()?.stdout_has("hello from team 0\n")?;
            outcome.stderr_has("in SPMD mode on Virtual")?.stderr_has("in Generic")?;
        }
        Ok(())
    })
}

#[test]
fn warps_shuffle_vote_and_reconverge() -> Result<()> {
    on_each(MODELS, |setup| {
        let lanes = if setup.gpu.architecture == "gfx90a" { "64 lanes" } else { "32 lanes" };
        for level in ["-O2", "-O0"] {
            let program = setup.build("warps.c", &[level, "-fopenmp-extensions"])?;
            setup.run(&program)?.finish()?.succeeds()?.stdout_has(lanes)?;
        }
        Ok(())
    })
}

#[test]
fn a_thread_can_end_inside_a_call() -> Result<()> {
    on_each(VENDORS, |setup| {
        let program = setup.build("exits.c", &["-fopenmp-extensions"])?;
        setup.run(&program)?.finish()?.succeeds_quietly().map(drop)
    })
}

#[test]
fn it_copes_with_forks_bound_threads_blocked_signals_and_little_address_space() -> Result<()> {
    on_each(&["sm_90"], |setup| {
        let program = setup.build("process.c", &["-D_GNU_SOURCE"])?;
        let run = |case| anyhow::Ok(setup.run(&program)?.arg(case));
        run("fork")?.finish()?.succeeds_quietly()?;
        run("limit")?.finish()?.succeeds_quietly()?;
        let binding = [("OMP_PROC_BIND", "true"), ("OMP_PLACES", "threads")];
        run("bound")?.envs(binding).finish()?.succeeds_quietly()?;
        run("blocked")?.finish()?.aborts()?.stderr_has("used the illegal address 0x40").map(drop)
    })
}

#[test]
fn a_waiting_thread_lets_the_others_go_on() -> Result<()> {
    on_each(MODELS, |setup| {
        setup
            .run(&setup.build("waiting.c", &["-D_GNU_SOURCE"])?)?
            .finish()?
            .succeeds_quietly()
            .map(drop)
    })
}

#[test]
fn the_vendors_math_libraries_agree_with_the_host() -> Result<()> {
    on_each(VENDORS, |setup| {
        setup.run(&setup.build("math.c", &[])?)?.finish()?.succeeds_quietly().map(drop)
    })
}

#[test]
fn kernels_print_and_allocate() -> Result<()> {
    on_each(VENDORS, |setup| {
        let outcome = setup.run(&setup.build("services.cpp", &[])?)?.finish()?;
        outcome.succeeds()?.stdout_has("-1 x  2.50|  ab|1099511627776 7 1.75 %\n").map(drop)
    })
}

#[test]
fn each_failure_names_its_kernel_and_its_cause() -> Result<()> {
    let cases = [
        ("barrier_for_some", "divergent barrier"),
        ("barrier_for_one", "divergent barrier"),
        ("barrier_in_generic_mode", "divergent barrier"),
        ("recursion", "thread 0 of block 0 overflowed its stack of 512 KiB"),
        ("large_array", "overflowed its stack"),
        ("large_frame", "overflowed its stack"),
        ("intrinsic", "used the intrinsic llvm."),
        (
            "assembly",
            "used the inline assembly \"no_such_instruction\", which the virtual GPU lacks",
        ),
        ("function", "called `undefined_function`, which its image does not define"),
        ("address", "used the illegal address 0x40"),
        ("string", "used the illegal address 0x40"),
        ("trap", "trapped"),
    ];
    on_each(VENDORS, |setup| {
        let program = setup.build("failures.c", &[])?;
        setup.run(&program)?.finish()?.succeeds_quietly()?;
        for (case, cause) in cases {
            let outcome = setup.run(&program)?.arg(case).finish()?;
            outcome.aborts()?.stderr_has(&format!("_{case}_l"))?.stderr_has(cause)?;
        }
        Ok(())
    })
}

#[test]
fn a_kernels_own_shared_memory_counts_and_cpp_names_are_readable() -> Result<()> {
    on_each(&["sm_90"], |setup| {
        let program = setup.build("refusals.cpp", &["-fopenmp-extensions"])?;
        let run = |case| setup.run(&program)?.arg(case).finish();
        run("")?.succeeds_quietly()?;
        run("shared")?.aborts()?.stderr_has("the device leaves it 25536")?;
        run("function")?.aborts()?.stderr_has("called `grid::undefined`").map(drop)
    })
}

#[test]
fn later_releases_of_llvm_retarget_too() -> Result<()> {
    on_each(VENDORS, |setup| {
        for compiler in [Compiler::Clang22, Compiler::Clang23] {
            if !compiler.install()? {
                continue;
            }
            let clang = compiler.command()?.get_program().to_owned();
            for (source, flags) in [(THREE_MODES, &["-O2", "-g"][..]), ("math.c", &[])] {
                let run = setup.run(&setup.build(source, flags)?)?;
                run.env("OFFLOAD_JIT_CLANG", &clang).finish()?.succeeds()?;
            }
        }
        Ok(())
    })
}

#[test]
fn a_variable_that_two_files_define_has_one_value() -> Result<()> {
    on_each(VENDORS, |setup| {
        let source = setup.native_build("../host/linking/two_copies.cpp")?.flags([JIT_FLAG]);
        let library = source.clone().flags(["-DLIBRARY"]).shared("libpart.so").compile()?;
        setup.run(&source.source(library).compile()?)?.finish()?.succeeds_quietly().map(drop)
    })
}
