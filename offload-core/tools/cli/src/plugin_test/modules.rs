//! The checks of images, modules and launches, on a sample that the user gives.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use offload_images::embedded::Embedded;
use offload_images::entries::{Contents, EntryKind};
use plugin_abi::client::Module;
use plugin_abi::{ErrorKind, Global};

use super::fixture::{self, Fixture, optional};
use super::rules::Outcome;
use super::{Options, VERDICT_VARIABLE, process};
use crate::{launch, runtime};

pub struct Sample {
    images: Vec<&'static [u8]>,
    contents: Contents,
}

impl Sample {
    /// This loads the runtime, in which CPU images look for symbols.
    pub fn read(options: &Options) -> Result<Self> {
        let path = options.sample().context("there is no program or image")?;
        let cannot_read = || format!("cannot read {}", path.display());
        let file = &*fs::read(path).with_context(cannot_read)?.leak();
        runtime::load()?;
        let Embedded { images, contents } = match options.image {
            Some(_) => Embedded { images: vec![file], contents: Contents::default() },
            None => Embedded::read(file).with_context(cannot_read)?,
        };
        ensure!(
            !images.is_empty(),
            "{} has no device image\n  help: build it with -fopenmp and an offload target",
            path.display()
        );
        Ok(Self { images, contents })
    }

    /// The image that the runtime would load.
    fn best(&self, fixture: &Fixture) -> Result<&[u8]> {
        let (mut ranked, mut refusals) = (Vec::new(), String::new());
        for image in self.images.iter().copied() {
            let rank = |()| fixture.driver.rank(fixture.options.device, image);
            match fixture.plugin.accepts(image).and_then(rank) {
                Ok(rank) => ranked.push((rank, image)),
                Err(error) if error.kind() == ErrorKind::UNSUPPORTED => {
                    refusals += &format!("\n{error}");
                }
                Err(error) => return Err(error).context("accepts or rank"),
            }
        }
        let best = ranked.into_iter().max_by_key(|&(rank, _)| rank).map(|(_, image)| image);
        best.with_context(|| format!("it can run none of the images given{refusals}"))
    }

    /// Loads from a copy, which is overwritten at once, and starts from two threads.
    fn load(&self, fixture: &Fixture) -> Result<Module> {
        let mut bytes = self.best(fixture)?.to_vec();
        let module = fixture.device.load_module(&bytes).context("load_module")?;
        bytes.fill(0xff);
        let start = || fixture.bound(|| module.start().context("start_module"));
        thread::scope(|scope| {
            let other = scope.spawn(start);
            start().and(other.join().expect("panics stop at the plugin's boundary"))
        })?;
        std::hint::black_box(bytes);
        Ok(module)
    }

    /// Those that the optimiser has kept.
    fn variables(&self, module: &Module) -> Result<Vec<Global>> {
        let mut found = Vec::new();
        for variable in self.contents.globals.iter().filter(|it| it.kind == EntryKind::Variable) {
            let (name, size) = (&variable.name, variable.size);
            let Some(global) = module.global(name).context("global")? else { continue };
            ensure!(
                global.address != 0 && global.size >= size,
                "{name:?} has {size} bytes, and was found as {global:?}"
            );
            found.push(global);
        }
        Ok(found)
    }
}

pub fn ranking(fixture: &Fixture) -> Result<()> {
    let sample = Sample::read(fixture.options)?;
    let image = sample.best(fixture)?;
    for length in [1, 20, 63, 64, image.len() / 2].map(|length| length.min(image.len())) {
        let rank = |()| fixture.driver.rank(fixture.options.device, &image[..length]);
        if let Err(error) = fixture.plugin.accepts(&image[..length]).and_then(rank) {
            ensure!(
                error.kind() != ErrorKind::PANICKED,
                "on an image's first {length} bytes, {error}"
            );
        }
    }
    Ok(())
}

pub fn independence(fixture: &Fixture) -> Result<()> {
    let (sample, queue) = (Sample::read(fixture.options)?, fixture.queue()?);
    let (first, second) = (sample.load(fixture)?, sample.load(fixture)?);
    let (dropped, kept) = (sample.variables(&first)?, sample.variables(&second)?);
    let is_shared = dropped.iter().zip(&kept).any(|(one, other)| one.address == other.address);
    ensure!(!is_shared, "two modules of one image share a variable");
    let read_all =
        || Result::<Vec<_>>::from_iter(kept.iter().map(|it| queue.read(it.address, it.size)));
    let before = read_all()?;
    drop(first);
    second.start().context("start_module")?;
    let _third = sample.load(fixture)?;
    ensure!(read_all()? == before, "a module's variables changed as others came and went");
    Ok(())
}

pub fn symbols(fixture: &Fixture) -> Result<()> {
    let sample = Sample::read(fixture.options)?;
    let module = sample.load(fixture)?;
    let absent = c"no_image_has_this_symbol";
    ensure!(
        module.global(absent).context("global, of a missing name")?.is_none(),
        "it finds a variable called {absent:?}"
    );
    ensure!(
        module.kernel(absent).context("kernel, of a missing name")?.is_none(),
        "it finds a kernel called {absent:?}"
    );
    for name in sample.contents.kernels.values() {
        let kernel = optional(module.kernel(name), "kernel")?.flatten();
        let limit = kernel
            .with_context(|| format!("it does not find {name:?}"))?
            .facts()
            .max_threads_per_block;
        ensure!(limit > 0 || !fixture.is_gpu, "the max_threads_per_block of {name:?} is zero");
    }
    sample.variables(&module).map(drop)
}

/// Only a program knows its kernels' arguments, so it runs on the runtime with this plugin alone.
pub fn launches(options: &Options) -> Result<()> {
    let name = fixture::open(options)?.name();
    let outcome = PathBuf::from(env::var_os(VERDICT_VARIABLE).unwrap_or_default());
    let folder = outcome.with_file_name("plugins");
    let link = folder.join(format!("offload-plugin-{name}.so"));
    fs::create_dir(&folder)
        .and_then(|()| std::os::unix::fs::symlink(options.file.canonicalize()?, link))
        .map_err(|error| Outcome::Unchecked(format!("cannot link to the plugin: {error}")))?;

    let mut command = launch::on_runtime(Path::new(".").join(&options.program[0]).as_os_str())?;
    command.args(&options.program[1..]).env("OFFLOAD_PLUGIN_PATH", folder).envs([
        ("OFFLOAD_PLUGINS", name),
        ("OMP_TARGET_OFFLOAD", "mandatory"),
        ("OMP_DEFAULT_DEVICE", &options.device.to_string()),
        ("LIBOMPTARGET_INFO", "16"),
    ]);
    let mut program = process::tied(&mut command)
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| Outcome::Unchecked(format!("cannot run the program: {error}")))?;
    let mut has_launched = false;
    for line in BufReader::new(program.stderr.take().expect("it is piped")).split(b'\n') {
        match String::from_utf8_lossy(&line?) {
            line if line.contains("info: Launching kernel") => has_launched = true,
            line => eprintln!("{line}"),
        }
    }
    let status = program.wait()?;
    ensure!(status.success(), "the program failed ({status})");
    ensure!(has_launched, Outcome::Unchecked("the program launched no kernel".into()));
    Ok(())
}
