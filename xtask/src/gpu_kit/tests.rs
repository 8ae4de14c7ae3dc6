//! A small kit on the stand-in. It links to LLVM's runtime, which would take minutes to compress.

use std::os::unix::fs::symlink;

use offload_tests::program::Case;
use offload_tests::{Run, Runtime, settings};

use super::contents::{Floor, Row, row};
use super::*;

const ROWS: &[Row] = &[
    row("an empty one", "empty/1", 0.0, Floor::BareLaunch),
    row("a broken one", "unknown/1", 2.0, Floor::None),
];

fn program() -> Program {
    let case = |argument: &str| Case { arguments: vec![argument.into()], ..Case::default() };
    let quoted = "it's \"$HOME\" `id` *";
    let cases = vec![
        case("hang"),
        case("abort"),
        case("unexpected"),
        Case { aborts: true, ..case("abort") },
        Case { stdout: vec![quoted.into()], ..case(quoted) },
        case("stop-kit"),
        case("never run"),
    ];
    let source = "tests/scenarios/gpu/misbehave.c".into();
    Program { name: "misbehave.c".into(), source, cases, ..Program::default() }
}

#[test]
fn the_kit_goes_on_past_failures_and_keeps_its_times_when_stopped() -> Result<()> {
    if !settings::backends()?.contains(&NVIDIA.backend) {
        return Ok(());
    }
    StandIn::with(&NVIDIA, |stand_in| {
        let (scratch, links) = (workspace::scratch()?, workspace::scratch()?);
        let (kit, llvm) = (scratch.path().join("a kit"), scratch.path().join("llvm.tar.xz"));
        symlink(Gpu::COMPILER.llvm().runtime()?, links.path().join("llvm"))?;
        pack::archive(links.path(), &llvm)?;
        let (gpu, programs) = (NVIDIA.usual_gpu(), [program()]);
        let contents = Contents { rows: ROWS, run_limit: 5, ..Contents::new(&gpu, &programs) };
        assemble(&kit, &contents, Runtime::built()?, &llvm)?;

        // The shell tells the program its own process number, and then becomes the kit.
        let results = scratch.path().join("the results");
        let run = Run::new("bash").args(["-c", "KIT=$$ exec \"$@\"", "-"]).arg(kit.join("run"));
        let outcome = run
            .arg(&results)
            .library_path(stand_in.folder())
            .env("STAND_IN_GPUS", stand_in_name(&gpu))
            .env("STAND_IN_TWINS", std::env::join_paths(twins(&programs, &gpu)?)?)
            .finish()?;
        outcome
            .exits_with(1)?
            .stdout_has("THIS IS A STAND-IN DRIVER")?
            .stdout_has("FAILED misbehave.c run 1: it hung (LLVM fails too)")?
            .stdout_has("FAILED misbehave.c run 2: exit status 134")?
            .stdout_has("FAILED misbehave.c run 3: output on stdout")?
            .stdout_has("FAILED a broken one, ours: exit status 2")?
            .stdout_has("2 tests passed")?
            .stdout_has("2 tests were not run")?;
        let row = outcome.stdout.lines().find(|line| line.starts_with("an empty one"));
        outcome.check(row.is_some_and(|row| !row.contains(" - ")), "a full row")?;

        let files = fs::read_dir(results)?.collect::<Result<Vec<_>, _>>()?;
        outcome.check(files.len() == 1, "one archive")?;
        let archived = Command::new("tar").arg("-tf").arg(files[0].path()).read()?;
        let expected = ["/summary", "/times", "/machine", "/misbehave.c_run_3.log"];
        assert!(expected.iter().all(|name| archived.contains(name)), "{archived}");
        Ok(())
    })
}
