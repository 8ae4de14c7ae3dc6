//! Runs the program in gdb, which stops at each new finding.

use std::ffi::OsString;
use std::process::Command;

use anyhow::Result;
use offload_formats::findings::{BREAKPOINT, DEBUGGER_VARIABLE};

use crate::launch::Program;

/// Like [`Program::command`].
pub fn command(program: &Program) -> Result<Command> {
    let commands = [
        "set breakpoint pending on",
        &format!("break {BREAKPOINT}"),
        // The checker learns of the host's accesses from faults, which it then handles.
        "handle SIGSEGV nostop noprint pass",
        "run",
    ];
    let options = commands.into_iter().flat_map(|command| ["-ex", command]);
    let start = ["gdb", "-q"].into_iter().chain(options).chain(["--args"]);
    let mut in_gdb = program.clone();
    in_gdb.words.splice(..0, start.map(OsString::from));
    let mut command = in_gdb.command()?;
    command.env(DEBUGGER_VARIABLE, "1");
    Ok(command)
}
