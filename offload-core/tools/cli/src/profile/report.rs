//! Prints profiles' totals and advice.

use std::cmp::Reverse;
use std::fmt::Write;

use offload_formats::profile::{
    Advice, PCIE_BYTES_PER_NANOSECOND, PCIE_LATENCY, RunAhead, SiteTotals, Summary,
    USUAL_COST_OF_A_WAIT,
};

use crate::style::{self, HEADING, plain, time};

const MAX_SITES: usize = 30;
const MAX_ADVICE: usize = 10;
/// Advice must save this part of the time spent offloading.
const LEAST_SAVING: f64 = 0.001;
/// Run-ahead is for loops of constructs.
const FEWEST_NEEDLESS_WAITS: u64 = 100;

/// Prints all of them in one write, so that the reports of a job's ranks do not interleave.
pub fn print(summaries: &[Summary]) {
    let mut text = String::new();
    if summaries.is_empty() {
        text += "offload: nothing was offloaded\n  help: `offload inspect PROGRAM` says why\n";
    }
    for summary in summaries {
        write_summary(&mut text, summary).expect("writing to a string cannot fail");
    }
    anstream::eprint!("{text}");
}

fn write_summary(text: &mut String, summary: &Summary) -> std::fmt::Result {
    let total: u64 = summary.sites.iter().map(|site| site.ns).sum();
    let in_kernels = summary.sites.iter().map(|site| site.kernel_ns).sum();
    writeln!(
        text,
        "\n{HEADING}Profile of {}{HEADING:#}: {} offloading, {} of it in kernels, over {}\n",
        plain(&summary.process),
        time(total),
        time(in_kernels),
        time(summary.elapsed_ns)
    )?;
    write_table(text, &summary.sites)?;
    write_pcie_estimate(text, &summary.sites)?;
    summary.run_ahead.iter().try_for_each(|gain| write_run_ahead(text, gain, total))?;

    let worthwhile = |advice: &&Advice| advice.saving_ns as f64 >= LEAST_SAVING * total as f64;
    let mut advice = summary.advice.iter().filter(worthwhile).take(MAX_ADVICE).peekable();
    match advice.peek() {
        Some(_) => writeln!(text, "\n{HEADING}Advice, by the time that it would save{HEADING:#}")?,
        None => writeln!(text, "\nNo wasted transfers were found.")?,
    }
    for advice in advice {
        let about = if advice.is_estimate { "about " } else { "" };
        let variable = match advice.variable.as_str() {
            "" => "unnamed data".into(),
            name => format!("`{}`", plain(name)),
        };
        let times = if advice.count == 1 {
            "once".into()
        } else {
            format!("{about}{} times", advice.count)
        };
        writeln!(
            text,
            "{:>9}  {}: {variable} {}, {times} ({})\n{:11}help: {}",
            time(advice.saving_ns),
            summary.sites.get(advice.site).map(label).unwrap_or_default(),
            plain(&advice.problem),
            size(advice.bytes),
            "",
            plain(&advice.remedy)
        )?;
    }

    if summary.sites.iter().any(|site| site.place.is_empty() && !site.kernel.is_empty()) {
        writeln!(text, "help: with -g, clang passes source lines and variable names")?;
    }
    if !summary.is_complete {
        writeln!(
            text,
            "note: the process did not exit normally, so its last constructs are missing"
        )?;
    }
    if summary.events_left_out > 0 {
        writeln!(
            text,
            "note: the timeline leaves out {} late events; the totals include them",
            summary.events_left_out
        )?;
    }
    Ok(())
}

fn write_pcie_estimate(text: &mut String, sites: &[SiteTotals]) -> std::fmt::Result {
    let total: u64 = sites.iter().map(|site| site.pcie_estimate_ns).sum();
    let most = sites.iter().max_by_key(|site| site.pcie_estimate_ns);
    let Some(most) = most.filter(|_| total > 0) else { return Ok(()) };
    writeln!(
        text,
        "\nEstimate: over PCIe the copies would take about {} in all, and {} at {}\n  \
         note: that assumes {PCIE_BYTES_PER_NANOSECOND} GB/s and {} a transfer; here they took {}",
        time(total),
        time(most.pcie_estimate_ns),
        label(most),
        time(PCIE_LATENCY),
        time(sites.iter().map(|site| site.copy_ns).sum())
    )
}

fn write_run_ahead(text: &mut String, gain: &RunAhead, total: u64) -> std::fmt::Result {
    let RunAhead { waits, needless_waits, saving_ns, is_from_device_times } = *gain;
    // A GPU's kernels would be shorter than the CPU's, and its waits a larger share.
    let least_share = if is_from_device_times { 10. * LEAST_SAVING } else { LEAST_SAVING };
    if needless_waits < FEWEST_NEEDLESS_WAITS || (saving_ns as f64) < least_share * total as f64 {
        return Ok(());
    }
    let saving = time(saving_ns);
    match is_from_device_times {
        true => writeln!(text, "\nEstimate: run-ahead would save about {saving}"),
        false => writeln!(
            text,
            "\nEstimate: on a GPU, run-ahead would save about {saving}, at {} a wait",
            time(USUAL_COST_OF_A_WAIT)
        ),
    }?;
    writeln!(
        text,
        "  note: {needless_waits} of {waits} waits are for constructs that copy nothing back\n  \
         help: try `offload run --run-ahead`, and set LIBOMPTARGET_INFO=4096 to see what \
         holds it back"
    )
}

fn write_table(text: &mut String, sites: &[SiteTotals]) -> std::fmt::Result {
    let mut row = |cells: [&str; 8]| {
        let [time, kernel_time, calls, kernels, to, from, allocations, place] = cells;
        writeln!(
            text,
            "{time:>9} {kernel_time:>10} {calls:>8} {kernels:>8} {to:>10} {from:>10} {allocations:>11}  {place}"
        )
    };
    row([
        "time",
        "in kernels",
        "calls",
        "kernels",
        "to device",
        "to host",
        "allocations",
        "source",
    ])?;
    let mut sites: Vec<_> = sites.iter().collect();
    sites.sort_by_key(|site| Reverse(site.ns));
    for site in sites.iter().take(MAX_SITES) {
        let or_dash =
            |value, show: fn(u64) -> String| if value == 0 { "-".into() } else { show(value) };
        let count = |value| or_dash(value, |value| value.to_string());
        let what = if site.place.is_empty() { "" } else { &site.what };
        row([
            &time(site.ns),
            &or_dash(site.kernel_ns, time),
            &count(site.calls),
            &count(site.kernels),
            &or_dash(site.bytes_to_device, size),
            &or_dash(site.bytes_to_host, size),
            &count(site.allocations),
            format!("{} {}", label(site), plain(what)).trim_end(),
        ])?;
    }
    match sites.len().checked_sub(MAX_SITES) {
        Some(more @ 1..) => writeln!(text, "and {more} cheaper ones, which -o stores too"),
        _ => Ok(()),
    }
}

fn label(site: &SiteTotals) -> String {
    // Without a place, the kernel's name still gives its function and line.
    match [&site.place, &site.kernel].map(|text| !text.is_empty()) {
        [true, _] => plain(&site.place),
        [_, true] => plain(&offload_symbols::names::title_of_kernel(&site.kernel)),
        _ => plain(&site.what),
    }
}

fn size(bytes: u64) -> String {
    style::bytes(bytes as usize).to_string()
}
