//! Finds a recorded kernel in a rebuilt program, where its name and its parameters may have changed.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use offload_formats::recording::{Convention, Recording};
use offload_images::embedded::Embedded;
use offload_symbols::names::{KERNEL_PREFIX, origin_of_kernel, title_of_kernel};
use offload_symbols::parameters;

use crate::style::{self, plain};

/// The kernel to run in place of the recorded one.
pub struct Rebuilt {
    /// The executable or library that has it.
    pub path: PathBuf,
    pub file: Vec<u8>,
    pub kernel: String,
    /// The recorded ones, in the order in which it takes them.
    pub arguments: Vec<usize>,
}

pub fn find(recording: &Recording, program: &Path, line: Option<u32>) -> Result<Rebuilt> {
    let Recording { manifest, image, .. } = recording;
    let cannot_read = || format!("cannot read {}", program.display());
    let file = std::fs::read(program).with_context(cannot_read)?;
    let kernels = Embedded::read(&file).with_context(cannot_read)?.contents.kernels;
    let kernels = kernels.values().map(|name| name.to_string_lossy().into_owned()).collect();
    let kernel = choose(&manifest.kernel, parameters::kernels_in(image), kernels, line)
        .with_context(|| format!("cannot find the kernel in {}", program.display()))?;

    // The program's own debug information describes the host's version, which takes the same.
    let new = parameters::of_kernel(&file, &kernel);
    let environment = usize::from(manifest.convention == Convention::EnvironmentLast);
    let count = manifest.arguments.len().saturating_sub(environment);
    let old = parameters::of_kernel(image, &manifest.kernel).filter(|names| names.len() == count);
    // flang's optimiser drops parameters from the list that the kernel still takes.
    let new = new.filter(|names| names.len() >= count || !kernel.contains("__Q"));
    // A GPU's optimised image describes no parameters.
    let old = old.or_else(|| variables_of(manifest.argument_names.get(..count)?, new.as_ref()?));
    let arguments = match old.zip(new) {
        Some((old, new)) => {
            let positions =
                positions(&old, &new)?.into_iter().chain(count..manifest.arguments.len());
            positions.map(|position| manifest.arguments[position]).collect()
        }
        None if count == 0 => manifest.arguments.clone(),
        None => {
            style::warning(
                "the rebuilt kernel is taken to use the same variables, and to name them first in \
                 the same order\n  help: in C and C++, -g in both builds lets them be matched by name",
            );
            manifest.arguments.clone()
        }
    };
    Ok(Rebuilt { path: program.into(), file, kernel, arguments })
}

/// An edit moves lines, so a kernel is known by its function and by its place among that one's kernels.
fn choose(recorded: &str, old: Vec<String>, new: Vec<String>, line: Option<u32>) -> Result<String> {
    // The symbol, since overloads and instances of a template have one readable name.
    let function = |name: &str| {
        Some(
            name.strip_prefix(KERNEL_PREFIX)?
                .splitn(3, '_')
                .nth(2)?
                .rsplit_once("_l")?
                .0
                .to_owned(),
        )
    };
    let line_of = |name: &String| origin_of_kernel(name).map(|(_, line)| line);
    let [old, mut new] = [old, new].map(|mut names| {
        names.retain(|name| function(name) == function(recorded));
        names.sort_by_key(|name| (line_of(name), name.clone()));
        names
    });
    let title = plain(&title_of_kernel(recorded));
    ensure!(!new.is_empty(), "it has none in the same function as the recorded one ({title})");
    let position = match line {
        Some(_) => new.iter().position(|name| line_of(name) == line),
        None if old.len() == new.len() => old.iter().position(|name| name == recorded),
        None => None,
    };
    let Some(position) = position else {
        let lines = Vec::from_iter(new.iter().filter_map(line_of).map(|line| line.to_string()));
        bail!(
            "the recorded one was in {title}, and that function now has kernels at these lines: {}\n  \
             help: choose one with --line",
            lines.join(", ")
        );
    };
    Ok(new.swap_remove(position))
}

/// The parameters that list items stand for, as `a[0:n]` does for `a`. An item may have no name, or a
/// member's. One such must be the only `new` parameter that is left, and several are not told apart.
fn variables_of(items: &[String], new: &[String]) -> Option<Vec<String>> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let variable =
        |item: &String| item.split(|it| !is_in_name(it)).next().unwrap_or_default().into();
    let mut old: Vec<String> = items.iter().map(variable).collect();
    let mut left: Vec<_> = new.iter().filter(|name| !old.contains(name)).cloned().collect();
    let mut unmatched: Vec<_> = old.iter_mut().filter(|name| !new.contains(name)).collect();
    left.dedup();
    match (&left[..], &mut unmatched[..]) {
        ([], _) | (_, []) => {}
        // The compiler's own parameters, such as the lengths of arrays, share one name.
        ([name], all) if all.iter().all(|it| it.is_empty()) || name == "this" && all.len() == 1 => {
            all.iter_mut().for_each(|it| it.clone_from(name));
        }
        _ => return None,
    }
    Some(old)
}

/// Where each of the new parameters was among the old. Those that share a name keep their order.
fn positions(old: &[String], new: &[String]) -> Result<Vec<usize>> {
    let mut unused: Vec<_> = old.iter().map(Some).collect();
    let find = |name: &String| {
        let position = unused.iter().position(|&other| other == Some(name));
        position.inspect(|&position| unused[position] = None).with_context(|| {
            format!(
                "the rebuilt kernel uses `{}`, which the recorded one did not\n  help: record it again",
                plain(name)
            )
        })
    };
    new.iter().map(find).collect()
}
