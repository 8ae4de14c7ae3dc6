//! Holds the core's modules to the order that the architecture page gives them.

use std::fs;

use anyhow::{Context, Result};
use offload_toolchain::workspace;
use walkdir::WalkDir;

/// The first name in each path that follows `crate::`, braces included.
fn used_modules(source: &str) -> impl Iterator<Item = &str> {
    let paths = source.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap_or_default().split(',').collect(),
        None => vec![rest],
    });
    let is_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    paths.filter_map(move |path| path.trim_start().split(|letter| !is_name(letter)).next())
}

#[test]
fn each_module_uses_only_those_listed_after_it() -> Result<()> {
    let page = fs::read_to_string(workspace::root().join("docs/architecture.md"))?;
    let (_, table) = page.split_once("| Module |").context("the page has no table of modules")?;
    let rows = table.lines().skip(2).map_while(|row| row.split('|').nth(1));
    let order: Vec<_> = rows.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let rank = |module: &str| order.iter().position(|&listed| listed == module);

    let sources = workspace::root().join("offload-core/src");
    let mut faults = Vec::new();
    for file in WalkDir::new(&sources).into_iter().flatten().filter(|file| file.path().is_file()) {
        let path = file.path().strip_prefix(&sources)?;
        let module = path.iter().next().and_then(|first| first.to_str()).unwrap_or_default();
        let module = module.trim_end_matches(".rs");
        // The model checker's cases are tests.
        if matches!(module, "lib" | "model") {
            continue;
        }
        let own = rank(module).with_context(|| format!("the page does not list {module}"))?;
        let source = fs::read_to_string(file.path())?;
        let earlier =
            used_modules(&source).filter(|used| rank(used).is_some_and(|rank| rank < own));
        faults.extend(earlier.map(|used| format!("{} uses {used}", path.display())));
    }
    assert_eq!(faults, [""; 0]);
    Ok(())
}
