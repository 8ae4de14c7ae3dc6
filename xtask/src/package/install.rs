//! Puts the files under a prefix, in place of an earlier version's and of nothing else.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use offload_toolchain::dist::Profile;
use offload_toolchain::workspace;

use super::{VERSION, checksums, contents};

pub fn run(profile: Profile, prefix: &Path) -> Result<()> {
    let prefix = prepare(prefix)?;
    let staging = workspace::scratch()?;
    contents::assemble(profile, staging.path())?;
    copy_all(staging.path(), &prefix)?;
    let prefix = prefix.display();
    println!("Installed offload-rs {VERSION} in {prefix}. To run a program on it:");
    println!("  {} run -- ./program", shlex::try_quote(&format!("{prefix}/bin/offload"))?);
    Ok(())
}

/// Finds what is wrong with the prefix before the build rather than after it.
fn prepare(prefix: &Path) -> Result<PathBuf> {
    // A shell leaves the tilde of `--prefix=~/x` as it is.
    let prefix = match prefix.strip_prefix("~") {
        Ok(rest) => std::env::home_dir().context("there is no home folder")?.join(rest),
        Err(_) => std::path::absolute(prefix)?,
    };
    let shown = prefix.display();
    ensure!(
        !prefix.to_string_lossy().contains([':', ';']),
        "the loader cannot search {shown}, because it splits paths at `:` and `;`"
    );
    fs::create_dir_all(&prefix)
        .and_then(|()| tempfile::tempfile_in(&prefix))
        .with_context(|| format!("cannot write to {shown}"))?;
    Ok(prefix)
}

fn copy_all(staged: &Path, prefix: &Path) -> Result<()> {
    let (new, old) = (checksums::listed(staged)?, checksums::listed(prefix)?);
    let mut added = new.difference(&old).map(|name| prefix.join(name));
    if let Some(file) = added.find(|file| file.symlink_metadata().is_ok()) {
        bail!("{} is there and is not from offload-rs; choose another prefix", file.display());
    }

    // In this order the list covers every file of ours, wherever an installation is interrupted.
    for file in old.difference(&new).map(|name| prefix.join(name)) {
        match fs::remove_file(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            result => result.with_context(|| format!("cannot remove {}", file.display()))?,
        }
    }
    for name in [&PathBuf::from(checksums::FILE)].into_iter().chain(&new) {
        let file = prefix.join(name);
        replace(&staged.join(name), &file)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    Ok(())
}

/// Renaming leaves a running program with the file that it has mapped.
fn replace(from: &Path, to: &Path) -> io::Result<()> {
    let folder = to.parent().ok_or(ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    let beside = tempfile::tempdir_in(folder)?;
    let copy = beside.path().join("file");
    if from.is_symlink() {
        symlink(fs::read_link(from)?, &copy)?;
    } else {
        fs::copy(from, &copy)?;
    }
    fs::rename(copy, to)
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn version(text: &str, names: &[&str]) -> Result<TempDir> {
        let top = tempfile::tempdir()?;
        names.iter().try_for_each(|name| fs::write(top.path().join(name), text))?;
        fs::create_dir_all(top.path().join("share/offload-rs"))?;
        fs::write(top.path().join(checksums::FILE), checksums::of(top.path(), names)?)?;
        Ok(top)
    }

    #[test]
    fn an_upgrade_replaces_our_files_and_keeps_all_others() -> Result<()> {
        let prefix = version("old", &["kept", "dropped", "removed by hand"])?;
        let read = |name| fs::read_to_string(prefix.path().join(name)).ok();
        fs::remove_file(prefix.path().join("removed by hand"))?;
        fs::write(prefix.path().join("theirs"), "theirs")?;

        let refusal = copy_all(version("new", &["kept", "theirs"])?.path(), prefix.path());
        assert!(refusal.unwrap_err().to_string().contains("theirs is there and is not from"));
        assert_eq!([read("kept"), read("dropped")], [Some("old".into()), Some("old".into())]);

        copy_all(version("new", &["kept"])?.path(), prefix.path())?;
        let found = ["kept", "dropped", "theirs"].map(read);
        assert_eq!(found, [Some("new".into()), None, Some("theirs".into())]);
        Ok(())
    }

    #[test]
    fn a_useless_prefix_is_refused() -> Result<()> {
        let top = version("", &["file"])?;
        let refusal = |name| prepare(&top.path().join(name)).unwrap_err().to_string();
        assert!(refusal("a:b").contains("splits paths"));
        assert!(refusal("file/below").contains("cannot write to"));
        Ok(())
    }
}
