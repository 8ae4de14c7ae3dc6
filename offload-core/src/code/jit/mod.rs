//! Compiles bitcode images, from `-fopenmp-target-jit`, with the LLVM that is on the machine.
//!
//! Plugins never see bitcode. Nothing here takes the dynamic loader's lock or forks.

mod cache;
mod recipe;
mod tools;
mod translator;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use plugin_abi::{Address, Error, client};
use xxhash_rust::xxh3::Xxh3Default;

use self::recipe::Recipe;
use self::translator::Translator;
use crate::base::report;
use crate::code::image::Bitcode;

/// The device that bitcode is compiled for.
#[derive(Clone, Copy)]
pub struct Target {
    pub architecture: &'static str,
    pub driver: client::Driver,
}

/// Whether an image is for this plugin's kind of device, as it is or once compiled.
pub fn accepts(plugin: client::Plugin, image: &[u8]) -> plugin_abi::Result<()> {
    match Bitcode::of(image) {
        None => plugin.accepts(image),
        Some(bitcode) => {
            // Otherwise the program could run on the host without a word.
            let warn =
                |error: &_| report::warn(format_args!("a device image is ignored: {error:#}"));
            let header = bitcode.inspect_err(warn).and_then(|code| code.future_header());
            plugin.accepts(&declined(header)?)
        }
    }
}

/// How well an accepted image suits a device. Any native one that fits ranks above all bitcode.
pub fn rank(
    image: &[u8],
    architecture: &str,
    native: impl FnOnce() -> plugin_abi::Result<u32>,
) -> plugin_abi::Result<u32> {
    match Bitcode::of(image) {
        None => Ok(native()?.saturating_add(1 << u16::BITS)),
        Some(bitcode) => declined(bitcode.and_then(|code| code.rank(architecture))),
    }
}

fn declined<T>(result: Result<T>) -> plugin_abi::Result<T> {
    result.map_err(|error| Error::unsupported(format_args!("{error:#}")))
}

/// Whether the tools that an image needs, if it is bitcode, are installed.
pub fn check_tools(image: &[u8], target: Target) -> Result<()> {
    let Some(bitcode) = Bitcode::of(image).transpose()? else { return Ok(()) };
    match Translator::of(target, &bitcode)? {
        Some(_) => Ok(()),
        None => Recipe::new(&bitcode, target.architecture, 0).map(drop),
    }
}

/// The image itself, unless it is bitcode. `owner` is an address in the binary that holds it.
pub fn make_native(image: Vec<u8>, target: Target, owner: Address) -> Result<Vec<u8>> {
    let Some(bitcode) = Bitcode::of(&image).transpose()? else { return Ok(image) };
    compile(image, &bitcode, target, owner).with_context(|| format!("cannot compile its {bitcode}"))
}

fn compile(image: Vec<u8>, bitcode: &Bitcode, target: Target, owner: Address) -> Result<Vec<u8>> {
    // SAFETY: it has no preconditions.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    ensure!(!is_privileged, "a privileged program may not run a compiler that its user can choose");
    if let Some(translator) = Translator::of(target, bitcode)? {
        return cached(&translator.fingerprint(), &image, || translator.run(&image));
    }
    let recipe = Recipe::new(bitcode, target.architecture, owner)?;
    if let Some(object) = file_setting("LIBOMPTARGET_JIT_REPLACEMENT_OBJECT")? {
        return recipe.link(&object);
    }
    let module = file_setting("LIBOMPTARGET_JIT_REPLACEMENT_MODULE")?.unwrap_or(image);
    for (name, optimised) in [
        ("LIBOMPTARGET_JIT_PRE_OPT_IR_MODULE", false),
        ("LIBOMPTARGET_JIT_POST_OPT_IR_MODULE", true),
    ] {
        if let Some(file) = path_setting(name) {
            recipe.print(&module, optimised, &file).context(name)?;
        }
    }
    cached(&recipe.fingerprint(), &module, || recipe.compile(&module))
}

fn cached(
    fingerprint: &[u8],
    module: &[u8],
    compile: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let mut key = Xxh3Default::new();
    key.update(fingerprint);
    key.update(module);
    cache::get_or_compile(key.digest128(), compile)
}

/// An empty value counts as unset.
fn path_setting(name: &str) -> Option<PathBuf> {
    crate::base::config::read_paths(name).map(PathBuf::from)
}

fn file_setting(name: &str) -> Result<Option<Vec<u8>>> {
    let read = |path| fs::read(&path).with_context(|| format!("cannot read {name}={path:?}"));
    path_setting(name).map(read).transpose()
}
