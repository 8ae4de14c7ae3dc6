//! Prints medians and ratios as a Markdown table.

use offload_tests::TimedOut;

use super::programs::Row;

/// One row's figures: ours, LLVM 19's and LLVM 22's.
#[derive(Default)]
pub struct Figures {
    pub cells: [Cell; 3],
    /// `bytes` or `ns`, and after a `/` what they are for, unless that is the process.
    pub unit: String,
    pub rounds: usize,
}

impl Figures {
    pub fn ratio(&self) -> Option<f64> {
        let [ours, llvm @ ..] = &self.cells;
        Some(llvm.iter().filter_map(Cell::median).min_by(f64::total_cmp)? / ours.median()?)
    }

    fn columns(&self) -> [String; 4] {
        let [ours, llvm_19, llvm_22] = self.cells.each_ref().map(|cell| cell.show(&self.unit));
        [ours, llvm_19, llvm_22, self.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}x"))]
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
            (_, Some(bytes)) if unit.starts_with("bytes/") => format!("{bytes:.0} B"),
            (_, Some(ns)) if ns < 1e3 => format!("{ns:.0} ns"),
            (_, Some(ns)) if ns < 1e6 => format!("{:.2} µs", ns / 1e3),
            (_, Some(ns)) => format!("{:.2} ms", ns / 1e6),
        }
    }
}

fn print_line([row, compiler, per]: [&str; 3], halves: [[&str; 4]; 2], rounds: &str) {
    print!("| {row:24} | {compiler:8} | {per:7} ");
    for [ours, llvm_19, llvm_22, ratio] in halves {
        print!("| {ours:>10} | {llvm_19:>9} | {llvm_22:>9} | {ratio:>7} ");
    }
    println!("| {rounds:>6} |");
}

pub fn print_heading() {
    println!(
        "Medians on the CPU device, for repeated work and then for its first use in a new process.\n\
         A ratio is the better LLVM's figure over ours.\n"
    );
    let half = |ours| [ours, "LLVM 19", "LLVM 22", "ratio"];
    print_line(["row", "compiler", "per"], ["offload-rs", "first use"].map(half), "rounds");
    print_line(["-"; 3], [["-:"; 4]; 2], "-:");
}

pub fn print_row(row: &Row, repeated: Option<&Figures>, cold: &Figures) {
    let halves = [repeated.unwrap_or(&Figures::default()).columns(), cold.columns()];
    let per = cold.unit.split_once('/').map_or("process", |(_, per)| per);
    print_line(
        [&row.name, row.compiler.name(), per],
        halves.each_ref().map(|half| half.each_ref().map(String::as_str)),
        &repeated.map_or(cold.rounds, |repeated| repeated.rounds.min(cold.rounds)).to_string(),
    );
}
