//! The `offload` command. Each subcommand is a module with its `Options` and a `run` function.

mod installation;
mod launch;
mod run;
mod style;

use std::process::ExitCode;

use clap::Parser;

/// Runs, examines and debugs OpenMP offload programs on the offload-rs runtime.
#[derive(Parser)]
#[command(name = "offload", version)]
enum Command {
    Run(run::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run::run(&options),
    };
    result.unwrap_or_else(|error| {
        style::error(format_args!("{error:#}"));
        launch::exit_code_for(&error)
    })
}
