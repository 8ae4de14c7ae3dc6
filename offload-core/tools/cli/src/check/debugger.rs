//! Runs the program in gdb, which stops at each new finding.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use offload_formats::findings::{BREAKPOINT, DEBUGGER_VARIABLE};

use crate::launch::Program;

/// The checker learns of the host's accesses and system calls from signals, which it then handles. gdb
/// uses SIGTRAP itself, so only two kinds are passed on:
/// - After an instruction for which the checker has set the trap flag. To pass SIGTRAP on, gdb must stop,
///   and then it prints each change of thread. So the condition makes the thread fault instead, at the
///   complement of its address.
/// - From the checker's debug registers, which is rare.
const PASS_SIGNALS: &str = "
handle SIGSEGV SIGSYS nostop noprint pass
catch signal SIGTRAP
condition -force $bpnum $_siginfo.si_code == 6 || ((int) $eflags & 0x100) && ($rip = ~(long) $rip) && 0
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
