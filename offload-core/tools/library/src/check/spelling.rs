//! Names a variable by what the source says at an access to it.
//!
//! A GPU's bitcode has lost the names of most variables that are not global, but it still has the
//! line and column of each access.

use std::path::Path;

use offload_symbols::lines::{Call, Objects};
use plugin_abi::strict::Access;

pub fn variable_at(access: &Access) -> Option<String> {
    let calls = Objects::default().calls_at(Path::new(access.file.as_str()), access.code as u64);
    let Call { file, line, column, .. } = calls.into_iter().next()?;
    let source = std::fs::read(file?).ok()?;
    let text = source.split(|&byte| byte == b'\n').nth(line? as usize - 1)?;
    let (before, after) = text.split_at_checked(column? as usize - 1)?;
    variable_between(&String::from_utf8_lossy(before), &String::from_utf8_lossy(after))
}

/// Clang places a read at the start of its operand, and a write or an update at its operator.
fn variable_between(before: &str, after: &str) -> Option<String> {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (operand, target) =
        (after.trim_start_matches(['+', '-', '*', '(']), without_indices(before));
    let is_operator = after.starts_with(|letter: char| "=+-*/%&|^<>".contains(letter));
    let is_assignment = after.split([' ', '\t']).next().is_some_and(|word| word.contains('='));
    let follows_name = target.ends_with(is_in_name) && !target.ends_with("return");
    let name = if is_operator && follows_name || is_assignment && !after.starts_with(is_in_name) {
        target.rsplit(|letter| !is_in_name(letter)).next()?
    } else {
        let end = operand.find(|letter| !is_in_name(letter)).unwrap_or(operand.len());
        // A macro, or a function of the system's.
        Some(&operand[..end]).filter(|_| !operand[end..].trim_start().starts_with('('))?
    };
    name.starts_with(|letter: char| letter.is_alphabetic() || letter == '_').then(|| name.into())
}

fn without_indices(text: &str) -> &str {
    let mut depth = 0;
    text.trim_end_matches(|letter: char| {
        depth += i32::from(letter == ']') - i32::from(letter == '[');
        depth > 0 || letter == '[' && depth == 0 || letter.is_whitespace()
    })
}

#[test]
fn the_variable_is_the_one_at_the_column() {
    let cases = [
        ("  x = |tile[i] + 1;", Some("tile")),
        ("  tile[at[i]][j + 1] |= x;", Some("tile")),
        ("  sum |+= x;", Some("sum")),
        ("  count|++;", Some("count")),
        ("  if (a) |++count;", Some("count")),
        ("  *p |= 1;", Some("p")),
        ("  return |*p;", Some("p")),
        ("  x = a * |*p;", Some("p")),
        ("  int |own[2] = {1, 2};", Some("own")),
        ("  *(p + 1) |= 1;", None),
        ("  |SWAP(a, b);", None),
        ("|#pragma omp parallel", None),
    ];
    for (text, expected) in cases {
        let (before, after) = text.split_once('|').unwrap();
        assert_eq!(variable_between(before, after).as_deref(), expected, "{text}");
    }
}
