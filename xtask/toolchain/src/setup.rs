//! Installs what is missing, from Debian and conda-forge, and says so.

use std::collections::BTreeSet;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, PoisonError};

use anyhow::{Context, Result, ensure};

use crate::process::Tool;
use crate::workspace::{self, create_folder, fill_once, is_filled, lock};

/// Starts a line that names tests which cannot run on this machine.
pub const LEFT_OUT: &str = "left out: ";

/// Where toolchains that are not installed system-wide go.
pub fn toolchains() -> Result<PathBuf> {
    match std::env::var_os("OFFLOAD_TOOLCHAINS").filter(|path| !path.is_empty()) {
        // Relative to the repository, since cargo starts each test in its own package's folder.
        Some(path) => create_folder(workspace::root().join(path)),
        None => workspace::folder("toolchains"),
    }
}

/// Sets up a folder among the toolchains, once for each `recipe`. `fill` creates it.
pub fn toolchain(
    name: &str,
    recipe: &str,
    fill: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    fill_once(toolchains()?.join(name), recipe, fill)
}

/// Only there does set-up install packages. Elsewhere it uses [the compilers that it finds](crate::found).
pub fn is_debian_12() -> bool {
    static IS: LazyLock<bool> = LazyLock::new(|| {
        let system = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
        system.lines().any(|line| line == "VERSION_CODENAME=bookworm")
            && Command::new("dpkg-query").arg("--version").read().is_ok()
    });
    *IS
}

/// Installs those of these Debian packages that are missing.
pub fn apt(packages: &[&'static str]) -> Result<()> {
    static PRESENT: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut present = PRESENT.lock().unwrap_or_else(PoisonError::into_inner);
    if packages.iter().all(|package| present.contains(package)) {
        return Ok(());
    }
    ensure!(is_debian_12(), "this needs Debian 12, for its packages {}", packages.join(" "));
    let _lock = lock(&toolchains()?.join("apt.lock"))?;
    let missing = not_installed(packages)?;
    if !missing.is_empty() {
        say(&format!("Installing with apt: {}", missing.join(" ")));
        apt_get(&["update"])?;
        apt_get(&[&["install", "--yes", "--no-install-recommends"], &missing[..]].concat())?;
    }
    present.extend(packages);
    Ok(())
}

fn not_installed<'a>(packages: &[&'a str]) -> Result<Vec<&'a str>> {
    let listing = Command::new("dpkg-query")
        .args(["--show", "--showformat=${db:Status-Status} ${Package}\n"])
        .read()?;
    let installed: BTreeSet<_> =
        listing.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    Ok(packages.iter().copied().filter(|package| !installed.contains(package)).collect())
}

fn apt_get(arguments: &[&str]) -> Result<()> {
    let is_root = rustix::process::geteuid().is_root();
    let mut command = Command::new(if is_root { "env" } else { "sudo" });
    command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-oDPkg::Lock::Timeout=600"]);
    command.args(arguments).read().map(drop)
}

/// Unpacks a Debian package that conflicts with an installed one, and returns its root.
pub fn unpack(package: &str) -> Result<PathBuf> {
    toolchain(package, package, |folder| {
        say(&format!("Unpacking Debian's {package} into {}", folder.display()));
        let downloads = workspace::scratch()?;
        let mut download = Command::new("apt-get");
        download.args(["download", package]).current_dir(&downloads);
        // A machine that came with the compilers may have no package lists, or old ones.
        download.read().or_else(|_| apt_get(&["update"]).and_then(|()| download.read()))?;
        let archive = downloads.path().read_dir()?.next().context("apt-get fetched nothing")??;
        Command::new("dpkg").arg("-x").arg(archive.path()).arg(folder).run()
    })
}

/// Unpacks Debian's packages for another architecture into `root`. The system's own lists stay as they are.
pub fn unpack_for(architecture: &str, packages: &str, root: &Path) -> Result<()> {
    say(&format!("Unpacking Debian's {architecture} packages into {}: {packages}", root.display()));
    let (state, downloads) = (workspace::scratch()?, workspace::scratch()?);
    create_folder(state.path().join("partial"))?;
    let apt_get = || {
        let mut command = Command::new("apt-get");
        command.args(
            ["Architecture", "Architectures"].map(|it| format!("-oAPT::{it}={architecture}")),
        );
        command.args(
            ["State::Lists", "Cache"].map(|it| format!("-oDir::{it}={}", state.path().display())),
        );
        command.arg("-oDir::State::Status=/dev/null").current_dir(&downloads);
        command
    };
    apt_get().arg("update").read()?;
    apt_get().arg("download").args(packages.split_whitespace()).read()?;
    let unpack = |archive: PathBuf| Command::new("dpkg").arg("-x").arg(archive).arg(root).run();
    downloads.path().read_dir()?.try_for_each(|archive| unpack(archive?.path()))
}

/// Packages from conda-forge, in a folder of their own.
pub struct Conda {
    pub name: &'static str,
    /// For `micromamba create`: package specifications, and `--no-deps` if that is wanted.
    pub packages: &'static [&'static str],
    /// Symbolic links to add, each as its name and what it points at.
    pub links: &'static [(&'static str, &'static str)],
    /// The tests that cannot run without it.
    pub needed_by: &'static str,
}

impl Conda {
    /// Its folder. Without micromamba this says what is left out and gives `None`; in CI it fails.
    pub fn get(&self) -> Result<Option<PathBuf>> {
        if !self.is_installed()? && Command::new("micromamba").arg("--version").read().is_err() {
            leave_out(&format!("{} (micromamba is needed for {})", self.needed_by, self.name))?;
            return Ok(None);
        }
        toolchain(self.name, &self.recipe(), |folder| self.install(folder)).map(Some)
    }

    pub fn is_installed(&self) -> Result<bool> {
        Ok(is_filled(&toolchains()?.join(self.name), &self.recipe()))
    }

    fn recipe(&self) -> String {
        format!("{:?} {:?}", self.packages, self.links)
    }

    fn install(&self, folder: &Path) -> Result<()> {
        let packages = self.packages.join(" ");
        say(&format!("Installing from conda-forge into {}: {packages}", folder.display()));
        Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix"])
            .arg(folder)
            .args(self.packages)
            .read()?;
        self.links.iter().try_for_each(|(name, original)| Ok(symlink(original, folder.join(name))?))
    }
}

/// Reports tests that cannot run on this machine. In CI that is an error.
pub fn leave_out(what: &str) -> Result<()> {
    let in_ci = std::env::var("CI").is_ok_and(|ci| ci.trim().eq_ignore_ascii_case("true"));
    ensure!(!in_ci, "CI may leave nothing out: {what}");
    say(&format!("{LEFT_OUT}{what}"));
    Ok(())
}

/// Not `println!`, whose output the test runner hides.
fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}
