//! Runs programs for aarch64 on this machine, under qemu, and fetches the libraries that they need.

use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use once_cell::sync::OnceCell;

use crate::Target;
use crate::process::Tool;
use crate::setup::{self, Conda};
use crate::target::{C_COMPILER, RUST_TRIPLE};
use crate::workspace::create_folder;

/// Set when the emulated machine is to have pages of 64 KiB.
pub const LARGE_PAGES: &str = "OFFLOAD_TEST_LARGE_PAGES";

/// Debian's qemu keeps a record of each page, and so cannot reserve the terabytes that the checker and
/// the stand-in drivers do.
const QEMU: Conda = Conda {
    name: "qemu-10",
    packages: &[
        "--no-deps",
        "qemu-execve-aarch64=10",
        "libcapstone=5",
        "libglib",
        "libiconv",
        "libzlib",
        "pcre2",
    ],
    links: &[],
    needed_by: "the tests on aarch64",
};

/// What programs need, and then what LLVM's runtime and the virtual GPU's compiler need.
const ROOT_PACKAGES: &str = "libc6 libgcc-s1 libstdc++6 libomp5-19 libomp-19-dev \
    libllvm19 libbsd0 libedit2 libffi8 libicu72 liblzma5 libmd0 libtinfo6 libxml2 libz3-4 libzstd1 zlib1g";

pub fn has_large_pages() -> bool {
    std::env::var_os(LARGE_PAGES).is_some()
}

/// Puts the emulator in front of a program that needs it. Of `command` it keeps the arguments, the folder and
/// the variables that were set. `guest.c` does the same when one emulated program starts another.
pub fn adapt(command: Command) -> Result<Command> {
    if !Target::current().is_emulated() || !is_for_aarch64(command.get_program()) {
        return Ok(command);
    }
    let qemu = QEMU.get()?.context("the emulator needs micromamba")?;
    let qemu = qemu.join("bin/qemu-execve-aarch64");
    let mut emulated = Command::new(&qemu);
    emulated.env_clear().env("QEMU_LD_PREFIX", root()?).env("OFFLOAD_TEST_EMULATOR", qemu);
    let library = own_preload()?;
    emulated.env("LD_PRELOAD", &library).env("OFFLOAD_TEST_EMULATOR_PRELOAD", library);
    let mut preloaded = vec![OsStr::new("/guest.so")];
    for (name, value) in command.get_envs().filter_map(|(name, value)| Some((name, value?))) {
        if name == "LD_PRELOAD" {
            preloaded.insert(0, value);
        } else if name.as_encoded_bytes().starts_with(b"LD_") {
            // The emulator's own loader must not see it.
            emulated.arg("-E").arg([name, value].join("=".as_ref()));
        } else {
            emulated.env(name, value);
        }
    }
    emulated
        .arg("-E")
        .arg(["LD_PRELOAD".as_ref(), &*preloaded.join(":".as_ref())].join("=".as_ref()));
    emulated.arg(command.get_program()).args(command.get_args());
    if let Some(folder) = command.get_current_dir() {
        emulated.current_dir(folder);
    }
    Ok(emulated)
}

/// A program's standard error without the line that the emulator adds when a signal ends the program.
pub fn without_own_lines(stderr: &str) -> String {
    let is_own = |line: &str| line.starts_with("qemu: uncaught target signal ");
    stderr.split_inclusive('\n').filter(|line| !is_own(line)).collect()
}

fn is_for_aarch64(program: &OsStr) -> bool {
    let mut header = [0; 20];
    fs::File::open(program).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && matches!(header, [0x7f, b'E', b'L', b'F', .., 183, 0])
}

/// The emulated machine's files. The emulator finds the rest on this one.
pub fn root() -> Result<&'static Path> {
    const GUEST: &str = include_str!("guest.c");
    static ROOT: OnceCell<PathBuf> = OnceCell::new();
    let root = ROOT.get_or_try_init(|| {
        setup::apt(&["g++-aarch64-linux-gnu"])?;
        setup::toolchain("aarch64-root", &[ROOT_PACKAGES, GUEST].concat(), |root| {
            setup::unpack_for("arm64", ROOT_PACKAGES, root)?;
            compile_library(C_COMPILER, GUEST, &root.join("guest.so"))
        })
    });
    root.map(PathBuf::as_path)
}

/// The library that changes the emulator's own behaviour.
fn own_preload() -> Result<PathBuf> {
    const FILE: &str = "preload.so";
    let (name, pages) = match has_large_pages() {
        true => ("qemu-preload-64k", include_str!("large_pages.c")),
        false => ("qemu-preload", ""),
    };
    let source = [include_str!("forked_threads.c"), pages].concat();
    let fill = |to: &Path| compile_library("cc", &source, &create_folder(to.into())?.join(FILE));
    Ok(setup::toolchain(name, &source, fill)?.join(FILE))
}

fn compile_library(compiler: &str, text: &str, library: &Path) -> Result<()> {
    let source = library.with_extension("c");
    fs::write(&source, text)?;
    Command::new(compiler).args(["-shared", "-fPIC", "-o"]).args([library, &source]).run()
}

/// Unpacks Debian's packages for aarch64, which only some tests need, and returns their `usr/lib`.
pub fn libraries(packages: &str) -> Result<PathBuf> {
    let name = format!("aarch64-{}", packages.split(' ').next().unwrap_or_default());
    let root = setup::toolchain(&name, packages, |to| setup::unpack_for("arm64", packages, to))?;
    Ok(root.join("usr/lib"))
}

/// A resource folder for flang 22, with the libraries that its programs for aarch64 need.
pub(crate) fn flang_resources() -> Result<PathBuf> {
    const PACKAGES: &str = "libflang-22-dev libatomic1";
    setup::toolchain("aarch64-flang", PACKAGES, |folder| {
        let all = tempfile::tempdir_in(setup::toolchains()?)?;
        setup::unpack_for("arm64", PACKAGES, all.path())?;
        let (from, lib) = (all.path().join("usr/lib"), create_folder(folder.join("lib"))?);
        fs::rename(from.join("llvm-22/lib/clang/22/lib").join(RUST_TRIPLE), lib.join(RUST_TRIPLE))?;
        fs::copy(from.join("aarch64-linux-gnu/libatomic.so.1"), lib.join("libatomic.so.1"))?;
        // flang insists on this archive, and libgcc has its functions.
        Ok(fs::write(lib.join(RUST_TRIPLE).join("libclang_rt.builtins.a"), "!<arch>\n")?)
    })
}
