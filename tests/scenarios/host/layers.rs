//! Holds the core's modules to the order that the architecture page gives them.

use std::fs;

use anyhow::{Context, Result};
use offload_toolchain::workspace;
use walkdir::WalkDir;

/// Each path that follows `crate::`, with one level of braces expanded and `/` for `::`.
fn used_paths(source: &str) -> Vec<String> {
    let is_in_path = |letter: char| letter.is_alphanumeric() || "_:".contains(letter);
    let mut paths = Vec::new();
    for rest in source.split("crate::").skip(1) {
        let (start, rest) = rest.split_at(rest.find(|letter| !is_in_path(letter)).unwrap_or(0));
        let list = rest.strip_prefix('{').and_then(|list| list.split('}').next()).unwrap_or("");
        paths
            .extend(list.split(',').map(|end| format!("{start}{}", end.trim()).replace("::", "/")));
    }
    paths
}

#[test]
fn each_module_uses_only_those_listed_after_it() -> Result<()> {
    let page = fs::read_to_string(workspace::root().join("docs/architecture.md"))?;
    let (_, table) = page.split_once("| Module |").context("the page has no table of modules")?;
    let rows = table.lines().skip(2).map_while(|row| row.split('|').nth(1));
    let order: Vec<_> = rows.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let rank = |path: &str| {
        order.iter().position(|listed| format!("{path}/").starts_with(&format!("{listed}/")))
    };

    let sources = workspace::root().join("offload-core/src");
    let (mut faults, mut uses) = (Vec::new(), 0);
    for file in WalkDir::new(&sources).into_iter().flatten().filter(|file| file.path().is_file()) {
        let path = file.path().strip_prefix(&sources)?.with_extension("");
        let (path, source) = (path.to_string_lossy(), fs::read_to_string(file.path())?);
        // The model checker's cases are tests, and some files only list a folder's modules.
        let only_lists = source.lines().all(|line| {
            line.contains("mod ") || line.starts_with("pub use ") || !line.contains(';')
        });
        if path.starts_with("model/") || only_lists {
            continue;
        }
        let own = rank(&path).with_context(|| format!("the page does not list {path}"))?;
        for used in used_paths(&source) {
            let other =
                rank(&used).with_context(|| format!("{path} uses {used}, which is not listed"))?;
            faults.extend((other < own).then(|| format!("{path} uses {used}")));
            uses += 1;
        }
    }
    assert_eq!(faults, [""; 0]);
    assert!(uses > 500, "only {uses} paths were found");
    Ok(())
}
