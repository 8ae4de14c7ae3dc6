//! Puts a program on our runtime, and passes on its arguments, streams, signals and exit status.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fmt, mem, ptr};

use anyhow::{Context, Error, Result};

use crate::{compilers, installation, virtual_gpu};

/// The arguments of every subcommand that runs a program.
#[derive(clap::Args, Clone)]
pub struct Program {
    /// Give each MPI or Slurm rank one device, chosen by its rank on its machine
    #[arg(long)]
    bind_ranks: bool,
    /// Let a construct that gives nothing back to the host return once it is queued on a GPU
    #[arg(long)]
    run_ahead: bool,
    /// Run the program's GPU code on the CPU. Build it with -fopenmp-target-jit
    #[arg(long)]
    pub virtual_gpu: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    pub words: Vec<OsString>,
}

impl Program {
    /// Ready for more variables, and then for [`exec`] or [`supervise`].
    pub fn command(&self) -> Result<Command> {
        compilers::check_command(&self.words)?;
        let mut command = on_runtime(&self.words[0])?;
        command.args(&self.words[1..]).envs(self.bind_ranks.then_some(("OFFLOAD_BIND_RANKS", "1")));
        command.envs(self.run_ahead.then_some(("OFFLOAD_RUN_AHEAD", "1")));
        if self.virtual_gpu {
            virtual_gpu::offer(&mut command)?;
            virtual_gpu::insist(&mut command);
        }
        Ok(command)
    }
}

/// A command whose process, and every process that it starts, can load only our libomptarget.
pub fn on_runtime(program: &OsStr) -> Result<Command> {
    let lib = installation::lib()?;
    let mut command = Command::new(program);
    prepend(&mut command, "LD_AUDIT", lib.join(installation::REDIRECT))?;
    prepend(&mut command, "LD_LIBRARY_PATH", lib)?;
    Ok(command)
}

pub fn prepend(command: &mut Command, variable: &str, path: PathBuf) -> Result<()> {
    let set = command.get_envs().find(|&(name, _)| name == variable).and_then(|(_, old)| old);
    let old =
        set.map(OsString::from).or_else(|| env::var_os(variable)).filter(|old| !old.is_empty());
    // Another installation's redirection would hide our runtime, as ours would hide that one.
    let kept =
        old.iter().flat_map(env::split_paths).filter(|old| !old.ends_with(installation::REDIRECT));
    let list = env::join_paths([path.clone()].into_iter().chain(kept))
        .with_context(|| format!("{variable} cannot hold {}", path.display()))?;
    command.env(variable, list);
    Ok(())
}

/// Replaces this process with the program. It returns only if that fails.
pub fn exec(mut command: Command) -> Error {
    let cause = command.exec();
    CannotStart::new(&command, cause).into()
}

/// Runs the program as a child, for a subcommand that has more to do afterwards. Signals sent to
/// this process go to the child. Call it before starting any thread.
pub fn supervise(mut command: Command) -> Result<ExitStatus> {
    // SAFETY: signal sets are plain data, and the child makes only async-signal-safe calls.
    let (awaited, before) = unsafe {
        let (mut awaited, mut before) = mem::zeroed();
        libc::sigfillset(&raw mut awaited);
        // A shell must see this process stop with the rest of its job.
        for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU] {
            libc::sigdelset(&raw mut awaited, signal);
        }
        libc::sigprocmask(libc::SIG_BLOCK, &raw const awaited, &raw mut before);
        // Were it ignored, the child's status would be thrown away.
        let on_child = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        command.pre_exec(move || {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            libc::signal(libc::SIGCHLD, on_child);
            libc::sigprocmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
            Ok(())
        });
        (awaited, before)
    };
    let mut child = command.spawn().map_err(|cause| CannotStart::new(&command, cause))?;
    let status = loop {
        if let Some(status) = child.try_wait()? {
            break status;
        }
        // SAFETY: `siginfo_t` is plain data, and the child has not been reaped.
        unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            let signal = libc::sigwaitinfo(&raw const awaited, &raw mut info);
            // What the kernel sends is our own affair, or comes from the terminal and reaches both.
            if signal > 0 && info.si_code <= libc::SI_USER {
                libc::kill(child.id() as libc::pid_t, signal);
            }
        }
    };
    // A signal sent to the whole job may still be pending here, and was meant for the program.
    // SAFETY: the sets are initialised, and a zero timeout is valid.
    unsafe {
        let now = mem::zeroed();
        while libc::sigtimedwait(&raw const awaited, ptr::null_mut(), &raw const now) > 0 {}
        libc::sigprocmask(libc::SIG_SETMASK, &raw const before, ptr::null_mut());
    }
    Ok(status)
}

/// Ends this process as the program ended: by the same signal, or else with the returned code.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: plain system calls. The first keeps our core file from replacing the program's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}

/// The command's exit status after an error: a shell's if the program could not start, else 2.
pub fn exit_code_for(error: &Error) -> ExitCode {
    ExitCode::from(match error.downcast_ref::<CannotStart>() {
        Some(error) if error.cause.kind() == ErrorKind::NotFound => 127,
        Some(_) => 126,
        None => 2,
    })
}

#[derive(Debug)]
struct CannotStart {
    program: PathBuf,
    cause: io::Error,
}

impl CannotStart {
    fn new(command: &Command, cause: io::Error) -> Self {
        Self { program: command.get_program().into(), cause }
    }
}

impl fmt::Display for CannotStart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let program = self.program.display();
        write!(f, "cannot run {program}: {}", self.cause)?;
        if self.program.file_name() == Some(self.program.as_os_str()) && self.program.is_file() {
            write!(f, "\n  help: write ./{program} for the file in this folder")?;
        }
        Ok(())
    }
}

impl std::error::Error for CannotStart {}
