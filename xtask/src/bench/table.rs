//! Prints medians and ratios as a Markdown table.

use offload_tests::TimedOut;

use super::programs::Row;

/// One row's figures: ours, LLVM 19's and LLVM 22's.
#[derive(Default)]
pub struct Figures {
    pub cells: [Cell; 3],
    /// `bytes`, or `ns/` and what was timed.
    pub unit: String,
    pub rounds: usize,
}

impl Figures {
    pub fn ratio(&self) -> Option<f64> {
        let [ours, llvm @ ..] = &self.cells;
        Some(llvm.iter().filter_map(Cell::median).min_by(f64::total_cmp)? / ours.median()?)
    }
}

pub enum Cell {
    Samples(Vec<f64>),
    /// The runtime is older than the compiler.
    TooOld,
    /// It crashed, gave a wrong result or ran out of time.
    Failed(anyhow::Error),
}

impl Default for Cell {
    fn default() -> Self {
        Self::Samples(Vec::new())
    }
}

impl Cell {
    fn median(&self) -> Option<f64> {
        let Self::Samples(samples) = self else { return None };
        let mut sorted = samples.clone();
        sorted.sort_by(f64::total_cmp);
        let upper = sorted.get(sorted.len() / 2)?;
        Some((upper + sorted[(sorted.len() - 1) / 2]) / 2.0)
    }

    fn show(&self, unit: &str) -> String {
        match (self, self.median()) {
            (Self::Failed(error), _) if error.is::<TimedOut>() => "timed out".into(),
            (Self::Failed(_), _) => "failed".into(),
            (_, None) => "-".into(),
            (_, Some(bytes)) if unit == "bytes" => format!("{:.1} MB", bytes / 1e6),
            (_, Some(ns)) if ns < 1e3 => format!("{ns:.0} ns"),
            (_, Some(ns)) if ns < 1e6 => format!("{:.2} µs", ns / 1e3),
            (_, Some(ns)) => format!("{:.2} ms", ns / 1e6),
        }
    }
}

fn print_line([row, compiler, per, ours, llvm_19, llvm_22, ratio, rounds]: [&str; 8]) {
    println!(
        "| {row:24} | {compiler:8} | {per:7} | {ours:>10} | {llvm_19:>10} | {llvm_22:>10} \
         | {ratio:>7} | {rounds:>6} |"
    );
}

pub fn print_heading() {
    println!("Medians on the CPU device. The ratio is the better LLVM's figure over ours.\n");
    print_line(["row", "compiler", "per", "offload-rs", "LLVM 19", "LLVM 22", "ratio", "rounds"]);
    print_line(["-", "-", "-", "-:", "-:", "-:", "-:", "-:"]);
}

pub fn print_row(row: &Row, figures: &Figures) {
    let ratio = figures.ratio().map(|ratio| format!("{ratio:.2}x"));
    let [ours, llvm_19, llvm_22] = figures.cells.each_ref().map(|cell| cell.show(&figures.unit));
    print_line([
        &row.name,
        row.compiler.name(),
        figures.unit.strip_prefix("ns/").unwrap_or("process"),
        &ours,
        &llvm_19,
        &llvm_22,
        ratio.as_deref().unwrap_or("-"),
        &figures.rounds.to_string(),
    ]);
}
