//! Tells scratch arrays from lost results.
//!
//! Programs often map a work array with `to`, and never copy it back. The checker cannot see whether
//! the host would have wanted it, so it takes a mapping for scratch space if all of this holds:
//! - More than one kernel uses it, so its changes can have served another kernel.
//! - No part of it is ever copied back.
//! - Once a kernel has run, the program copies back some other array of about its size or more.
//!
//! The last is known only at exit. Until then the finding is a note, and if no such array has come
//! back by then, it is logged again as a warning.

use offload_formats::findings::Identity;
use rustc_hash::FxHashMap;

use super::buffer::Buffer;
use super::host;
use super::log::FindingBuilder;

#[derive(Default)]
pub struct Scratch {
    /// By the logarithm of its size, the number of launches before a mapping was last copied back.
    copied_back_after: FxHashMap<u32, u64>,
    suspects: FxHashMap<Identity, Suspect>,
}

struct Suspect {
    finding: FindingBuilder,
    size: usize,
    created_after: u64,
}

impl Scratch {
    pub fn note_copy_back(&mut self, buffer: &mut Buffer, launches: u64) {
        buffer.was_copied_back = true;
        self.copied_back_after.insert(buffer.span.size.max(1).ilog2(), launches);
    }

    /// Makes a lost result a note, if the buffer may be scratch space.
    pub fn judge(&mut self, buffer: &Buffer, finding: FindingBuilder) -> FindingBuilder {
        if !buffer.has_several_kernels || buffer.was_copied_back {
            return finding;
        }
        let suspect = self.suspects.entry(finding.0.identity());
        suspect.and_modify(|suspect| suspect.finding.0.count += 1).or_insert_with(|| {
            let mut finding = finding.clone();
            if finding.0.frames.is_empty() {
                finding.0.frames = host::call_site().frames;
            }
            Suspect { finding, size: buffer.span.size, created_after: buffer.created_after }
        });
        finding.harmless_if(true).note("several kernels use it, and it looks like scratch space")
    }

    /// At exit, the warnings for those that were no scratch space after all.
    pub fn unconfirmed(&mut self) -> Vec<FindingBuilder> {
        let has_result = |suspect: &Suspect| {
            self.copied_back_after.iter().any(|(size, &launches)| {
                size + 1 >= suspect.size.max(1).ilog2() && launches > suspect.created_after
            })
        };
        let suspects = std::mem::take(&mut self.suspects).into_values();
        let mut findings: Vec<_> = suspects
            .filter(|suspect| !has_result(suspect))
            .map(|suspect| suspect.finding)
            .collect();
        findings.sort_by(|one, other| one.0.message.cmp(&other.0.message));
        findings
    }
}
