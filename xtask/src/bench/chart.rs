//! The headline rows, and their chart in `docs/performance.md`.

use std::fmt::Write;

/// Each row, what it is in words, and the ratio that it aims for.
pub const HEADLINE: [(&str, &str, f64); 14] = [
    ("process/1", "whole process", 4.0),
    ("empty/1", "empty region", 10.0),
    ("present/6", "six present arrays", 8.0),
    ("map-3/8", "map three items", 6.0),
    ("mixed/8x2", "both, on two threads", 15.0),
    ("scattered/100000", "100,000 mappings", 4.0),
    ("update/64", "update of 64 bytes", 6.0),
    ("update-column/512", "update of a column", 15.0),
    ("mapper/4000", "mapper, 4,000 structs", 30.0),
    ("alloc/524288", "alloc and free", 5.0),
    ("memcpy-rect/60", "rectangular copy", 20.0),
    ("large/96", "96 MiB tofrom", 2.5),
    ("nowait-chain/100", "nowait chain", 1.2),
    ("teams-loop/256", "small teams loop", 1.2),
];

const LEFT: f64 = 180.0;
const ROW_HEIGHT: usize = 24;

/// Bars on a logarithmic scale, for the headline rows among `ratios`.
pub fn svg(ratios: &[(&str, f64)]) -> Result<String, std::fmt::Error> {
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
    for (position, (row, label, target)) in HEADLINE.into_iter().enumerate() {
        let Some(&(_, ratio)) = ratios.iter().find(|(name, _)| *name == row) else { continue };
        let (y, end, mark) = (36 + ROW_HEIGHT * position, x(ratio), x(target));
        let colour = if ratio >= target { "#3b7dd8" } else { "#e08a2e" };
        writeln!(text, "<text x='{}' y='{}' text-anchor='end'>{label}</text>", LEFT - 8.0, y + 13)?;
        writeln!(text, "<path d='M{LEFT} {y}H{end:.0}v16H{LEFT}z' fill='{colour}'/>")?;
        writeln!(text, "<path d='M{mark:.0} {}v20' stroke='black' stroke-width='2'/>", y - 2)?;
        writeln!(text, "<text x='{:.0}' y='{}'>{ratio:.1}x</text>", end.max(mark) + 6.0, y + 13)?;
    }
    Ok(text + "</svg>\n")
}
