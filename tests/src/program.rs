//! The programs under `tests/programs`, and what their header comments ask for.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use offload_toolchain::gpu::{Gpu, Vendor};
use offload_toolchain::{Build, Compiler, workspace};
use walkdir::WalkDir;

use crate::{Outcome, Run};

#[derive(Debug, Default)]
pub struct Program {
    /// Its path below `tests/programs`.
    pub name: String,
    pub source: PathBuf,
    pub compilers: Vec<Compiler>,
    pub flags: Vec<String>,
    /// The back ends on which it must pass; all if this is empty.
    pub backends: Vec<String>,
    /// Never empty.
    pub cases: Vec<Case>,
}

/// One run of a program, and what it must do.
#[derive(Clone, Debug, Default)]
pub struct Case {
    pub env: Vec<(String, String)>,
    pub arguments: Vec<String>,
    pub aborts: bool,
    pub exit_code: i32,
    /// Fragments that must appear. A stream with none must be empty.
    pub stdout: Vec<String>,
    pub stderr: Vec<String>,
    pub not_stderr: Vec<String>,
    pub repeat: Option<u32>,
    pub timeout: Option<Duration>,
    /// It runs no kernel, by design.
    pub no_launch: bool,
    /// LLVM's runtime is not expected to pass.
    pub llvm_differs: bool,
    /// It does what a discrete GPU would not allow, or is wrong by design.
    pub not_checked: bool,
    /// It is wrong by design, and the checker gives an error of this kind.
    pub finding: Option<String>,
}

/// All programs, in order of name.
pub fn all() -> Result<Vec<Program>> {
    let folder = workspace::root().join("tests/programs");
    let mut programs = Vec::new();
    for entry in WalkDir::new(&folder).sort_by_file_name() {
        let source = entry?.into_path();
        let (comment, compilers) = match source.extension().and_then(|ending| ending.to_str()) {
            Some("c" | "cpp") => ("//", Compiler::usual_clangs()),
            Some("f90" | "F90") => ("!", vec![Compiler::Flang22]),
            _ => continue,
        };
        let name = source.strip_prefix(&folder)?.to_string_lossy().into_owned();
        let text = std::fs::read_to_string(&source)?;
        let mut program = Program { name, source, compilers, ..Program::default() };
        program.read_header(&text, comment).with_context(|| format!("in {}", program.name))?;
        programs.push(program);
    }
    Ok(programs)
}

impl Program {
    /// Its build for the CPU device, against LLVM's runtime.
    pub fn build(&self, compiler: Compiler) -> Build {
        Build::new(compiler, &self.source).flags(&self.flags)
    }

    pub fn suits(&self, backend: &str) -> bool {
        self.backends.is_empty() || self.backends.iter().any(|name| name == backend)
    }

    /// Whether it can be built for this maker's GPUs, and must pass on them.
    pub fn suits_gpus(&self, vendor: &Vendor) -> bool {
        self.suits(vendor.backend) && self.compilers.contains(&Gpu::COMPILER)
    }

    fn read_header(&mut self, text: &str, comment: &str) -> Result<()> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        let header = lines.map_while(|line| line.strip_prefix(comment));
        let mut common = Case::default();
        for (key, value) in header.filter_map(directive) {
            match key {
                "COMPILERS" => {
                    let names = value.split([' ', ',']).filter(|name| !name.is_empty());
                    self.compilers = names.map(str::parse).collect::<Result<_>>()?;
                }
                "FLAGS" => self.flags.extend(words(value)?),
                "CPU-ONLY" => self.backends = vec!["host".into()],
                "BACKENDS" => self.backends = words(value)?,
                "RUN" => {
                    let mut case = common.clone();
                    case.add_command_line(value)?;
                    self.cases.push(case);
                }
                _ => self.cases.last_mut().unwrap_or(&mut common).set(key, value)?,
            }
        }
        if self.cases.is_empty() {
            self.cases.push(common);
        }
        Ok(())
    }
}

/// Splits `KEY: value` or a bare `KEY`. Any other line is prose.
fn directive(line: &str) -> Option<(&str, &str)> {
    let (key, value) = line.split_once(':').unwrap_or((line, ""));
    let key = key.trim();
    let is_key = key.starts_with(|first: char| first.is_ascii_uppercase())
        && key.chars().all(|letter| letter.is_ascii_uppercase() || letter == '-');
    is_key.then(|| (key, value.trim()))
}

fn words(text: &str) -> Result<Vec<String>> {
    shlex::split(text).with_context(|| format!("a quote is not closed in {text:?}"))
}

impl Case {
    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let number = || value.parse::<u32>().with_context(|| format!("{key} takes a number"));
        match key {
            "ENV" => self.add_command_line(value)?,
            "ABORTS" => self.aborts = true,
            "EXIT" => self.exit_code = number()?.try_into()?,
            "STDOUT" => self.stdout.push(value.into()),
            "STDERR" => self.stderr.push(value.into()),
            "NOT-STDERR" => self.not_stderr.push(value.into()),
            "REPEAT" => self.repeat = Some(number()?),
            "TIMEOUT" => self.timeout = Some(Duration::from_secs(number()?.into())),
            "NO-LAUNCH" => self.no_launch = true,
            "NOT-CHECKED" => self.not_checked = true,
            "FINDS" => self.finding = Some(value.into()),
            "LLVM-DIFFERS" => self.llvm_differs = true,
            _ => bail!("{key} is not a directive; docs/testing.md lists them"),
        }
        Ok(())
    }

    /// Whether it is run under `offload check`.
    pub fn is_checked(&self) -> bool {
        !self.aborts && !self.not_checked
    }

    /// As in a shell: variables first, then arguments.
    fn add_command_line(&mut self, line: &str) -> Result<()> {
        for word in words(line)? {
            match word.split_once('=') {
                Some((name, value)) if self.arguments.is_empty() && !name.starts_with('-') => {
                    self.env.push((name.into(), value.into()));
                }
                _ => self.arguments.push(word),
            }
        }
        Ok(())
    }

    /// Gives `run` this case's arguments, variables and time limit. An empty value unsets.
    pub fn configure(&self, run: Run) -> Run {
        let run = self.env.iter().fold(run.args(&self.arguments), |run, (name, value)| {
            if value.is_empty() { run.env_remove(name) } else { run.env(name, value) }
        });
        self.timeout.into_iter().fold(run, Run::timeout)
    }

    pub fn check(&self, outcome: &Outcome) -> Result<()> {
        if self.aborts { outcome.aborts() } else { outcome.exits_with(self.exit_code) }?;
        outcome.check(!self.stdout.is_empty() || outcome.stdout.is_empty(), "an empty stdout")?;
        outcome.check(!self.stderr.is_empty() || outcome.stderr.is_empty(), "an empty stderr")?;
        self.stdout.iter().try_for_each(|text| outcome.stdout_has(text).map(drop))?;
        self.stderr.iter().try_for_each(|text| outcome.stderr_has(text).map(drop))?;
        self.not_stderr.iter().try_for_each(|text| outcome.stderr_lacks(text).map(drop))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Program> {
        let mut program = Program::default();
        program.read_header(text, "//").map(|()| program)
    }

    #[test]
    fn directives_before_the_first_run_apply_to_every_run() -> Result<()> {
        let header =
            "// Prose: ignored.\r\n// ENV: A=1\n\n// RUN: B='2 3' x y=z\n// ABORTS\n// RUN:\n";
        let program = parse(&format!("{header}int x;\n// EXIT: 3\n"))?;
        let [first, second] = &program.cases[..] else { bail!("{program:?}") };
        assert_eq!(first.env, [("A".into(), "1".into()), ("B".into(), "2 3".into())]);
        assert_eq!(first.arguments, ["x", "y=z"]);
        assert_eq!((first.aborts, second.aborts), (true, false));
        assert_eq!((second.env.len(), second.exit_code), (1, 0));
        Ok(())
    }

    #[test]
    fn a_misspelt_directive_is_refused() {
        assert!(parse("// ABORT\n").unwrap_err().to_string().contains("ABORT is not a directive"));
    }
}
