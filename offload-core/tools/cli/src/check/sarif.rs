//! The report as SARIF 2.1.0, which code review tools show beside the source.

use std::path::{Path, PathBuf};

use offload_formats::findings::{Kind, Site};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};

use super::render;
use super::report::{Folded, Report};
use super::suppressions::Entry;

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
/// The name by which paths refer to the top of the source tree.
const ROOT: &str = "SRCROOT";
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn log(report: &Report) -> Value {
    let here = std::env::current_dir().unwrap_or_default();
    // Review tools want paths from the top of the repository, and tests often run further down.
    let root = here.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(&here);
    let rules = Kind::ALL
        .iter()
        .map(|kind| json!({"id": kind.name(), "shortDescription": {"text": kind.description()}}));
    let results = report.findings.iter().map(|folded| result(folded, root));
    let limits =
        report.limits.iter().map(|limit| json!({"message": {"text": limit.explanation()}}));
    json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {
                "name": "offload check",
                "version": env!("CARGO_PKG_VERSION"),
                "rules": Vec::from_iter(rules),
            }},
            "invocations": [{
                "executionSuccessful": report.is_checked,
                "toolExecutionNotifications": Vec::from_iter(limits),
            }],
            "originalUriBaseIds": {ROOT: {"uri": format!("file://{}", uri(&root.join("")))}},
            "results": Vec::from_iter(results),
        }],
    })
}

fn result(folded: &Folded, root: &Path) -> Value {
    let (finding, sites) = (&folded.finding, folded.sites());
    let mut text = finding.message.clone();
    text.extend(render::remarks(folded).iter().map(|(title, line)| format!("\n{title}: {line}")));
    let own = sites.first().copied().or(folded.stack.first());
    let others = sites.iter().copied().skip(1).chain(&folded.other_places).enumerate();
    let related = others.map(|(id, site)| {
        let mut location = location(site, root);
        location["id"] = id.into();
        location
    });
    let frames = folded.stack.iter().map(|site| json!({"location": location(site, root)}));
    let fingerprint = Entry::portable(folded).fields().map(Option::unwrap_or_default).join("|");
    json!({
        "ruleId": finding.kind.name(),
        "level": finding.severity,
        "message": message(&text),
        "locations": Vec::from_iter(own.map(|site| location(site, root))),
        "relatedLocations": Vec::from_iter(related),
        "stacks": [{"message": {"text": "The host's calls"}, "frames": Vec::from_iter(frames)}],
        "occurrenceCount": finding.count,
        "partialFingerprints": {"offloadCheck/v1": fingerprint},
    })
}

/// In SARIF's text, `[a](b)` is a link. A section followed by a parenthesis must not become one.
fn message(text: &str) -> Value {
    json!({"text": text.replace("](", "] (")})
}

fn location(site: &Site, root: &Path) -> Value {
    let mut location = json!({});
    if !site.label.is_empty() {
        location["message"] = message(&site.label);
    }
    if let Some(function) = &site.function {
        location["logicalLocations"] =
            json!([{"fullyQualifiedName": function, "kind": "function"}]);
    }
    if let Some(file) = &site.file {
        let physical = &mut location["physicalLocation"];
        let file = Path::new(file).canonicalize().unwrap_or_else(|_| PathBuf::from(file));
        physical["artifactLocation"] = match file.strip_prefix(root).unwrap_or(&file) {
            outside if outside.is_absolute() => json!({"uri": format!("file://{}", uri(outside))}),
            inside => json!({"uri": uri(inside), "uriBaseId": ROOT}),
        };
        if let Some(line) = site.line.filter(|&line| line > 0) {
            physical["region"] =
                json!({"startLine": line, "startColumn": site.column.unwrap_or(1).max(1)});
        }
    }
    location
}

fn uri(path: &Path) -> String {
    percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED).to_string()
}
