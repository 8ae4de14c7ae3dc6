//! The `offload` command. Each subcommand is a module with its `Options` and a `run` function.

mod binaries;
mod check;
mod compilers;
mod info;
mod inspect;
mod installation;
mod launch;
mod manuals;
mod plugin_test;
mod profile;
mod record;
mod recordings;
mod replay;
mod run;
mod runtime;
mod style;
mod virtual_gpu;

use std::process::ExitCode;

use clap::Parser;

/// Runs, examines and debugs OpenMP offload programs on the offload-rs runtime.
#[derive(Parser)]
#[command(name = "offload", version)]
enum Command {
    Run(run::Options),
    Check(check::Options),
    Info(info::Options),
    Inspect(inspect::Options),
    Record(record::Options),
    Replay(replay::Options),
    PluginTest(plugin_test::Options),
    Profile(profile::Options),
    Completions(manuals::Completions),
    ManPages(manuals::ManPages),
}

/// A preloaded LeakSanitizer from GCC sets itself up at the first allocation. Rust calls `signal`
/// before `main`, and the sanitizer's version of that crashes if there has been none.
#[used]
#[unsafe(link_section = ".init_array")]
static ALLOCATE_FIRST: extern "C" fn() = {
    extern "C" fn allocate() {
        std::hint::black_box(Box::new(0));
    }
    allocate
};

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Info(options) => info::run(&options),
        Command::Inspect(options) => inspect::run(&options),
        Command::Record(options) => record::run(&options),
        Command::Replay(options) => replay::run(&options),
        Command::PluginTest(options) => plugin_test::run(&options),
        Command::Profile(options) => profile::run(&options),
        Command::Completions(options) => manuals::completions(&options),
        Command::ManPages(options) => manuals::man_pages(&options),
    };
    result.unwrap_or_else(|error| {
        style::error(format_args!("{error:#}"));
        launch::exit_code_for(&error)
    })
}
