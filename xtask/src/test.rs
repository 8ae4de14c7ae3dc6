//! `cargo xtask test`: the unit tests, programs and scenarios, with one total.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use offload_tests::settings;
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::{setup, workspace};

#[derive(clap::Args)]
pub struct Options {
    /// Test one back end, with only its plugin installed: host, cuda or amdgpu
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
    /// Run only the tests whose names contain this
    filter: Option<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let mut cargo = workspace::cargo();
    cargo.args(["test", "--workspace", "--no-fail-fast"]);
    if options.llvm {
        cargo.env(settings::RUNTIME, "llvm").arg("--test=programs");
    } else {
        let mut backends = workspace::backends()?;
        if let Some(backend) = &options.backend {
            backends = vec![select_backend(&mut cargo, &backends, backend)?];
        }
        if options.valgrind {
            setup::apt(&["valgrind"])?;
            backends = vec!["host"];
            cargo
                .env(settings::VALGRIND, "1")
                .env(settings::BACKEND, "host")
                .arg("--test=programs");
        }
        let (profile, runtime) = match options.release {
            true => (Profile::Release, "release"),
            false => (Profile::Debug, "debug"),
        };
        dist::build(profile, &backends)?;
        cargo.env(settings::RUNTIME, runtime).env(settings::ALREADY_BUILT, "1");
    }
    run_and_sum(cargo.arg("--").args(&options.filter))
}

fn select_backend<'a>(cargo: &mut Command, backends: &[&'a str], name: &str) -> Result<&'a str> {
    let chosen = backends.iter().find(|backend| backend.eq_ignore_ascii_case(name));
    let chosen = *chosen.with_context(|| {
        format!("there is no back end called {name:?}; choose from {}", backends.join(", "))
    })?;
    let others = backends.iter().filter(|&&backend| backend != chosen);
    cargo.args(others.map(|other| format!("--exclude=plugin-{other}")));
    cargo.env(settings::BACKEND, chosen).args(["--lib", "--test=programs", "--test", chosen]);
    Ok(chosen)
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
