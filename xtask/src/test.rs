//! `cargo xtask test`: the unit tests, programs and scenarios, with one total.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use offload_tests::settings;
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::{Compiler, Target, emulator, found, glibc, setup, workspace};

/// These tests build their own runtime, whichever is being tested.
const DEBUG_ONLY: [&str; 2] = ["--skip=from_a_clone", "--skip=pass_the_model_checker"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Pages {
    #[value(name = "4k")]
    Small,
    #[value(name = "64k")]
    Large,
}

#[derive(clap::Args)]
pub struct Options {
    /// Test one back end, with only its plugin installed: host, cuda or amdgpu. With `none`, test
    /// the runtime with no plugin; with `all`, run the suites that belong to no one back end
    #[arg(long)]
    backend: Option<String>,
    /// Test the optimised runtime instead of the one with debug assertions
    #[arg(long)]
    release: bool,
    /// Run only the programs, on LLVM's runtimes, to check the tests themselves
    #[arg(long, conflicts_with_all = ["backend", "release"])]
    llvm: bool,
    /// Run only the programs, on the CPU device, under valgrind's memory checker
    #[arg(long, conflicts_with_all = ["backend", "llvm"])]
    valgrind: bool,
    /// Run only the programs, and neither the scenarios nor the unit tests
    #[arg(long, conflicts_with_all = ["llvm", "valgrind"])]
    programs: bool,
    /// Run only the programs, on the stand-in drivers, with run-ahead
    #[arg(long, conflicts_with_all = ["llvm", "valgrind"])]
    run_ahead: bool,
    /// The size of the emulated machine's pages
    #[arg(long, value_name = "SIZE", requires = "target", ignore_case = true)]
    pages: Option<Pages>,
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        options.pages.is_none() || Target::current().is_emulated(),
        "--pages is for an emulated target; this machine's pages cannot be changed"
    );
    let is_debian_12 = setup::is_debian_12();
    if is_debian_12 { Compiler::Clang19 } else { found::clang()? }.install()?;
    if options.release {
        glibc::NATIVE.get()?;
    }
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]);
    if options.pages == Some(Pages::Large) {
        cargo.env(emulator::LARGE_PAGES, "1");
    }
    if options.llvm {
        cargo.env(settings::RUNTIME, "llvm").arg("--test=programs");
    } else {
        let mut backends = workspace::backends()?;
        let only_programs = options.programs || options.run_ahead;
        cargo.envs(options.run_ahead.then_some((settings::RUN_AHEAD, "1")));
        if let Some(backend) = &options.backend {
            let suites = select_backend(&mut cargo, &mut backends, &backend.trim().to_lowercase())?;
            if !only_programs && !Target::current().is_emulated() {
                cargo.args(suites.iter().map(|suite| format!("--test={suite}")));
            }
        }
        if options.valgrind {
            setup::apt(&["valgrind"])?;
            backends = vec!["host"];
            cargo
                .env(settings::VALGRIND, "1")
                .env(settings::BACKEND, "host")
                .arg("--test=programs");
        }
        match (options.release, &options.backend) {
            _ if only_programs => cargo.arg("--test=programs"),
            _ if Target::current().is_emulated() => cargo.args(emulated_suites(&backends)),
            (_, None) if !is_debian_12 => {
                setup::leave_out("the scenarios, which need Debian 12's compilers and tools")?;
                cargo.args(["--lib", "--bins", "--test=programs"])
            }
            (false, Some(_)) if backends.len() == 1 => cargo.arg("--lib"),
            // The unit tests do not use the built runtime.
            (true, None) if !options.valgrind => cargo.arg("--test=*"),
            _ => &mut cargo,
        };
        let (profile, runtime) = match options.release {
            true => (Profile::Release, "release"),
            false => (Profile::Debug, "debug"),
        };
        dist::build(profile, &backends)?;
        cargo.env(settings::RUNTIME, runtime).env(settings::ALREADY_BUILT, "1");
    }
    cargo.arg("--").args(&options.filter);
    run_and_sum(cargo.args(DEBUG_ONLY.iter().filter(|_| options.release)))
}

/// Narrows the `backends` that are built to one of the matrix, and returns the suites for it.
fn select_backend(
    cargo: &mut Command,
    backends: &mut Vec<&str>,
    name: &str,
) -> Result<Vec<String>> {
    if name == "all" {
        let mut suites = workspace::test_targets("offload-tests")?;
        suites.retain(|suite| !backends.contains(suite) && !["programs", "none"].contains(suite));
        return Ok(suites.into_iter().map(String::from).collect());
    }
    ensure!(
        name == "none" || backends.contains(&name),
        "there is no back end called {name:?}; choose from {}, all and none",
        backends.join(", ")
    );
    let others = backends.extract_if(.., |backend| *backend != name);
    cargo.args(others.map(|other| format!("--exclude=plugin-{other}")));
    cargo.env(settings::BACKEND, name);
    Ok(vec!["programs".into(), name.into()])
}

/// The other suites use this machine's own tools on the programs, or would run on its processor.
fn emulated_suites(backends: &[&str]) -> Vec<String> {
    let gpus = backends.iter().copied().filter(|&name| name != "host");
    let suites = ["programs", "processor"].into_iter().chain(gpus);
    suites.map(|suite| format!("--test={suite}")).collect()
}

fn run_and_sum(cargo: &mut Command) -> Result<()> {
    let mut child = cargo.stdout(Stdio::piped()).spawn()?;
    let (mut passed, mut failed) = (0, 0);
    let mut left_out = BTreeSet::new();
    for line in BufReader::new(child.stdout.take().context("cargo has no output")?).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        println!("{line}");
        if line.starts_with("test result: ") {
            passed += count_before(&line, " passed");
            failed += count_before(&line, " failed");
        } else if let Some(start) = line.find(setup::LEFT_OUT) {
            left_out.insert(line[start..].to_owned());
        }
    }
    let status = child.wait()?;
    left_out.iter().for_each(|line| println!("{line}"));
    println!("{passed} passed, {failed} failed");
    ensure!(status.success(), "the tests failed");
    ensure!(passed > 0, "no test has such a name");
    Ok(())
}

fn count_before(line: &str, word: &str) -> usize {
    let number = line.split(word).next().and_then(|before| before.rsplit(' ').next());
    number.and_then(|number| number.parse().ok()).unwrap_or(0)
}
