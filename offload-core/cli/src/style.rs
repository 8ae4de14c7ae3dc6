//! Colours and messages. Print through `anstream`, which drops colour unless it reaches a terminal.

use std::fmt::Display;

use clap::builder::styling::{AnsiColor, Style};

pub const BAD: Style = AnsiColor::Red.on_default().bold();

pub fn error(message: impl Display) {
    anstream::eprintln!("offload: {BAD}error:{BAD:#} {message}");
}
