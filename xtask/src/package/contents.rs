//! What is installed: all that `dist` makes, and the files that describe it to other tools.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use offload_toolchain::dist::{self, Profile};
use offload_toolchain::emulator;
use offload_toolchain::process::Tool;
use offload_toolchain::workspace::{self, Dependency};

use super::{VERSION, checksums};

/// Laid out as they are installed. `@VERSION@` is filled in, in names too.
const TEMPLATES: &str = "xtask/package-files";
const DOC: &str = "share/doc/offload-rs";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/offload"),
    ("fish", "share/fish/vendor_completions.d/offload.fish"),
    ("zsh", "share/zsh/site-functions/_offload"),
];

pub fn assemble(profile: Profile, top: &Path) -> Result<()> {
    dist::build_all(profile, top)?;

    let templates = workspace::root().join(TEMPLATES);
    let fill_in = |text: &str| text.replace("@VERSION@", VERSION);
    for name in checksums::files_below(&templates)? {
        let text = fs::read_to_string(templates.join(&name))?;
        write(&top.join(fill_in(&name.to_string_lossy())), fill_in(&text))?;
    }

    let offload = || emulator::adapt(Command::new(top.join(dist::COMMAND)));
    for (shell, name) in COMPLETIONS {
        write(&top.join(name), offload()?.args(["completions", shell]).read()?)?;
    }
    offload()?.arg("man-pages").arg(top.join("share/man/man1")).run()?;

    write(&top.join(DOC).join("LICENSE"), fs::read(workspace::root().join("LICENSE"))?)?;
    write(&top.join(DOC).join("THIRD-PARTY"), third_party_licences()?)?;
    write(&top.join(checksums::FILE), checksums::of(top, checksums::files_below(top)?)?)
}

fn write(file: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(file.parent().context("a file has a folder")?)?;
    Ok(fs::write(file, contents)?)
}

/// The notices of the crates that are linked in. A text that several share appears once.
fn third_party_licences() -> Result<String> {
    let (mut text, mut seen) = (String::new(), BTreeSet::new());
    for package in workspace::shipped_dependencies()? {
        let Dependency { name, licence, repository, folder } = package;
        text += &format!("==== {name}: {licence}\nSource: {repository}\n\n");
        for name in checksums::files_below(&folder)? {
            let lower = name.to_string_lossy().to_lowercase();
            if ["licen", "copying", "notice"].iter().any(|start| lower.starts_with(start)) {
                let notice = fs::read(folder.join(name))?;
                if seen.insert(notice.clone()) {
                    text += &format!("{}\n\n", String::from_utf8_lossy(&notice).trim_end());
                }
            }
        }
    }
    Ok(text)
}
