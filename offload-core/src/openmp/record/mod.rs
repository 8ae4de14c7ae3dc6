//! Saves a kernel launch, and runs it again without its program. `docs/record-replay.md` has the
//! limits.
//!
//! Any word may be a pointer, so a replay puts memory back at its recorded addresses. Only the image
//! cannot be placed: words that point into it are found by their value, and moved with it.

mod capture;
mod choice;
mod compare;
mod contents;
pub mod external;
mod moves;
mod placement;
mod rebuilt;
mod replay;
mod translate;
mod variables;

pub use capture::target;
pub use replay::replay;
