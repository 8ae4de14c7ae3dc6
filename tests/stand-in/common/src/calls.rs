//! Logs each driver call, and fails those that `STAND_IN_FAIL` names.
//!
//! A rule is `NAME[:N][+][=CODE]`. It fails the Nth call of NAME (the first by default), and with
//! `+` every later one too. The name `*` stands for any call.

use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::log;

struct Rule {
    name: String,
    nth: u64,
    and_later: bool,
    code: Option<u32>,
    seen: AtomicU64,
}

impl FromStr for Rule {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (text, code) = text.split_once('=').map_or((text, None), |(a, b)| (a, Some(b)));
        let and_later = text.ends_with('+');
        let text = text.trim_end_matches('+');
        let (name, nth) = text.split_once(':').unwrap_or((text, "1"));
        let code = code.map(str::parse).transpose()?;
        Ok(Self { name: name.into(), nth: nth.parse()?, and_later, code, seen: AtomicU64::new(0) })
    }
}

impl Rule {
    fn fails(&self, name: &str) -> bool {
        if self.name != "*" && self.name != name {
            return false;
        }
        let seen = self.seen.fetch_add(1, Ordering::Relaxed) + 1;
        seen == self.nth || (self.and_later && seen > self.nth)
    }
}

static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let rules: String = crate::setting("FAIL").unwrap_or_default();
    let parse = |rule: &str| {
        rule.parse().unwrap_or_else(|_| log::fatal(format_args!("bad STAND_IN_FAIL rule {rule:?}")))
    };
    rules.split_terminator(',').map(parse).collect()
});

/// Starts a driver call. An error is the status to return at once, with nothing done.
pub fn enter(name: &str, default_code: u32) -> Result<(), u32> {
    log::line(format_args!("call {name}"));
    // Every rule counts every call, so none may be skipped.
    let failing: Vec<_> = RULES.iter().filter(|rule| rule.fails(name)).collect();
    let Some(rule) = failing.first() else { return Ok(()) };
    log::line(format_args!("injected {name}"));
    Err(rule.code.unwrap_or(default_code))
}
