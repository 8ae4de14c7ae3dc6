//! A small kit on the stand-in. It links to LLVM's runtime, which would take minutes to compress.

use std::os::unix::fs::symlink;

use offload_tests::program::Case;
use offload_tests::{Run, Runtime, settings};

use super::contents::{Floor, Row};
use super::*;

const ROWS: &[Row] = &[
    Row { label: "an empty one", name: "empty/1", speed_up: 0.0, floor: Floor::BareLaunch },
    Row { label: "a broken one", name: "unknown/1", speed_up: 2.0, floor: Floor::None },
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
    ];
    let source = "tests/scenarios/gpu/misbehave.c".into();
    Program { name: "misbehave.c".into(), source, cases, ..Program::default() }
}

#[test]
fn the_kit_goes_on_past_failures_and_names_a_stand_in() -> Result<()> {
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

        let run = Run::new(kit.join("run")).library_path(stand_in.folder());
        let outcome =
            run.env("STAND_IN_TWINS", std::env::join_paths(twins(&programs)?)?).finish()?;
        outcome
            .exits_with(1)?
            .stdout_has("THIS IS A STAND-IN DRIVER")?
            .stdout_has("FAILED misbehave.c run 1: it hung (LLVM fails too)")?
            .stdout_has("FAILED misbehave.c run 2: exit status 134")?
            .stdout_has("FAILED misbehave.c run 3: output on stdout")?
            .stdout_has("FAILED a broken one, ours: exit status 2")?
            .stdout_has("2 tests passed")?;
        let row = outcome.stdout.lines().find(|line| line.starts_with("an empty one"));
        outcome.check(row.is_some_and(|row| !row.contains(" - ")), "a full row").map(drop)
    })
}
