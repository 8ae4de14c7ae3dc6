//! Builds the programs in `tests/bench` and asks them for their rows.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use offload_tests::{Build, Compiler, Runtime};
use offload_toolchain::workspace;

/// One case at one size, built by one compiler.
pub struct Row {
    /// `CASE/SIZE[xTHREADS]`
    pub name: String,
    pub compiler: Compiler,
    pub executable: PathBuf,
    /// A library of kernels that it opens.
    pub library: Option<PathBuf>,
}

/// The cases that do their work only once, or whose figure counts the first time.
const ONLY_COLD: [&str; 6] =
    ["process", "peak-memory", "register", "new-mappings", "mapping-memory", "large"];

impl Row {
    /// Whether its figure is that of repeated work, whose first use needs a figure of its own.
    pub fn repeats(&self) -> bool {
        !ONLY_COLD.contains(&case(&self.name))
    }

    pub fn library_folders(&self) -> impl Iterator<Item = &Path> {
        self.library.iter().filter_map(|library| library.parent())
    }
}

pub fn rows(filter: &str, only: Option<Compiler>) -> Result<Vec<Row>> {
    let folder = workspace::root().join("tests/bench");
    let mut sources: Vec<_> = folder.read_dir()?.flatten().map(|file| file.path()).collect();
    sources.sort();
    eprintln!("Compiling the benchmarks that are not cached");
    let mut rows = Vec::new();
    for source in sources {
        let compilers = match source.extension().and_then(|ending| ending.to_str()) {
            Some("c") => &[Compiler::Clang19, Compiler::Clang22][..],
            Some("f90") => &[Compiler::Flang22],
            _ => continue,
        };
        for &compiler in compilers.iter().filter(|&&c| only.is_none_or(|only| only == c)) {
            rows.extend(rows_of(&source, compiler, filter)?);
        }
    }
    // Stable, so that a case's sizes stay in order.
    rows.sort_by(|a, b| case(&a.name).cmp(case(&b.name)));
    Ok(rows)
}

fn case(row: &str) -> &str {
    row.split_once('/').map_or(row, |(case, _)| case)
}

fn rows_of(source: &Path, compiler: Compiler, filter: &str) -> Result<Vec<Row>> {
    let mut build = Build::new(compiler, source);
    if compiler.is_flang() {
        let library = Build::new(Compiler::Clang22, "tests/bench/support/serial_kernels.c");
        let library = library.without_openmp().shared("libserial_kernels.so").compile()?;
        let folder = library.parent().context("the library has no folder")?.display();
        build = build.flags([format!("-L{folder}"), format!("-Wl,-rpath,{folder}")]);
        build = build.flags(["-lserial_kernels"]);
    }
    let executable = build.compile()?;
    let listing = Runtime::llvm(compiler.llvm())?.run(&executable).arg("list").finish()?;
    let listed = listing.succeeds()?.stdout.lines();

    let names: Vec<_> = match filter.split_once('/') {
        Some((wanted, size)) if !size.is_empty() => {
            listed.filter(|name| case(name) == wanted).take(1).map(|_| filter).collect()
        }
        _ => listed.filter(|name| name.contains(filter)).collect(),
    };
    let row = |name: &str| {
        let library = kernel_library(name, compiler)?;
        Ok(Row { name: name.into(), compiler, executable: executable.clone(), library })
    };
    names.into_iter().map(row).collect()
}

/// The library that a `register` row opens.
fn kernel_library(row: &str, compiler: Compiler) -> Result<Option<PathBuf>> {
    let Some(count) = row.strip_prefix("register/") else { return Ok(None) };
    ensure!(["1000", "10000"].contains(&count), "register's sizes are 1000 and 10000");
    let build = Build::new(compiler, "tests/bench/support/kernels.c");
    // Optimising this many empty kernels would take minutes.
    let build = build.flags(["-O0", &format!("-DKERNELS={count}")]);
    build.shared(&format!("libkernels{count}.so")).compile().map(Some)
}
