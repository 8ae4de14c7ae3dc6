//! Runs the program in gdb, which stops at each new finding.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use offload_formats::findings::{BREAKPOINT, DEBUGGER_VARIABLE};

use crate::launch::Program;

/// The checker learns of the host's accesses and system calls from signals, which it then handles. gdb
/// uses SIGTRAP itself, so only two kinds are passed on: after an instruction for which the checker has
/// set the trap flag, and from its debug registers.
const PASS_SIGNALS: &str = "
handle SIGSEGV SIGSYS nostop noprint pass
catch signal SIGTRAP
condition -force $bpnum ((int) $eflags & 0x100) || $_siginfo.si_code == 6
commands
  silent
  signal SIGTRAP
end
";

/// Like [`Program::command`]. gdb's script is put in `folder`.
pub fn command(program: &Program, folder: &Path) -> Result<Command> {
    let script = folder.join("gdb-script");
    std::fs::write(
        &script,
        format!("set breakpoint pending on\nbreak {BREAKPOINT}\n{PASS_SIGNALS}"),
    )?;
    let start: [&OsStr; _] = ["gdb".as_ref(), "-q".as_ref(), "-x".as_ref(), script.as_ref()];
    let start = start.into_iter().chain(["-ex", "run", "--args"].map(OsStr::new));
    let mut in_gdb = program.clone();
    in_gdb.words.splice(..0, start.map(OsString::from));
    let mut command = in_gdb.command()?;
    command.env(DEBUGGER_VARIABLE, "1");
    Ok(command)
}
