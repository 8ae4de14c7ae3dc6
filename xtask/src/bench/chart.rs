//! The headline rows, and their chart in `docs/performance.md`.

use std::fmt::Write;

pub struct Bar {
    pub row: &'static str,
    /// It shows the row's first use, and not its repeated work.
    is_cold: bool,
    label: &'static str,
    /// The ratio that it aims for.
    target: Option<f64>,
}

const fn repeated(row: &'static str, label: &'static str, target: Option<f64>) -> Bar {
    Bar { row, is_cold: false, label, target }
}

const fn cold(row: &'static str, label: &'static str, target: Option<f64>) -> Bar {
    Bar { row, is_cold: true, label, target }
}

pub const HEADLINE: [Bar; 16] = [
    cold("process/1", "whole process", Some(6.0)),
    repeated("empty/1", "empty region", Some(25.0)),
    repeated("present/6", "six present arrays", Some(20.0)),
    repeated("map-3/8", "map three items", Some(20.0)),
    repeated("mixed/8x2", "both, on two threads", Some(40.0)),
    cold("new-mappings/100000", "100,000 new mappings", Some(5.0)),
    repeated("scattered/100000", "one more among them", Some(4.0)),
    repeated("update/64", "update of 64 bytes", Some(6.0)),
    // The hardware sets its time.
    repeated("update-column/512", "update of a column", None),
    cold("mapper/4000", "4,000 structs, once", Some(40.0)),
    repeated("mapper/4000", "4,000 structs, again", Some(40.0)),
    repeated("alloc/524288", "alloc and free", Some(5.0)),
    repeated("memcpy-rect/60", "rectangular copy", Some(20.0)),
    cold("large/96", "96 MiB tofrom", Some(2.5)),
    repeated("nowait-chain/100", "nowait chain", Some(3.0)),
    repeated("teams-loop/256", "small teams loop", Some(3.0)),
];

const LEFT: f64 = 180.0;
const ROW_HEIGHT: usize = 24;

/// Bars on a logarithmic scale, for the headline rows among `ratios`, which are by row and
/// by whether they are cold.
pub fn svg(ratios: &[(&str, bool, f64)]) -> Result<String, std::fmt::Error> {
    let x = |ratio: f64| LEFT + 70.0 * ratio.max(1.0).log2();
    let bottom = 36 + ROW_HEIGHT * HEADLINE.len();
    let mut text = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='720' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='{LEFT}' y='20' font-weight='bold'>Times faster than LLVM; the mark is the target</text>\n",
        bottom + 26
    );
    for tick in (0..7).map(|power| f64::from(1 << power)) {
        let x = x(tick);
        writeln!(text, "<path d='M{x} 32V{bottom}' stroke='#ddd'/>")?;
        writeln!(text, "<text x='{x}' y='{}' text-anchor='middle'>{tick}x</text>", bottom + 16)?;
    }
    for (position, Bar { row, is_cold, label, target }) in HEADLINE.into_iter().enumerate() {
        let found = ratios.iter().find(|&&(name, cold, _)| (name, cold) == (row, is_cold));
        let Some(&(.., ratio)) = found else { continue };
        let (y, end, mark) = (36 + ROW_HEIGHT * position, x(ratio), x(target.unwrap_or(1.0)));
        let colour = if Some(ratio) >= target { "#3b7dd8" } else { "#e08a2e" };
        writeln!(text, "<text x='{}' y='{}' text-anchor='end'>{label}</text>", LEFT - 8.0, y + 13)?;
        writeln!(text, "<path d='M{LEFT} {y}H{end:.0}v16H{LEFT}z' fill='{colour}'/>")?;
        if target.is_some() {
            writeln!(text, "<path d='M{mark:.0} {}v20' stroke='black' stroke-width='2'/>", y - 2)?;
        }
        writeln!(text, "<text x='{:.0}' y='{}'>{ratio:.1}x</text>", end.max(mark) + 6.0, y + 13)?;
    }
    Ok(text + "</svg>\n")
}
