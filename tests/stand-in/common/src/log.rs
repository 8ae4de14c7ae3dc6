//! The record of a run. A line's first word gives its kind: `call`, `launch`, `misuse` and so on.

use std::fmt::{Display, Write as _};
use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;

static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    let path: String = crate::setting("LOG")?;
    let file = File::options().create(true).append(true).open(&path);
    Some(file.unwrap_or_else(|error| panic!("cannot open {path}: {error}")))
});

/// One write for each line, so that threads do not mix and a crash loses nothing.
pub fn line(text: impl Display) {
    if let Some(mut file) = FILE.as_ref() {
        file.write_all(format!("{text}\n").as_bytes()).expect("the log can be written");
    }
}

/// Reports what the driver's documentation forbids. The call then returns an error.
pub fn misuse(cause: impl Display) {
    line(format_args!("misuse {cause}"));
    eprintln!("stand-in: misuse: {cause}");
}

/// Ends the process over a misuse that a real driver would let pass, with undefined results.
pub fn fatal(cause: impl Display) -> ! {
    misuse(cause);
    std::process::abort()
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}
