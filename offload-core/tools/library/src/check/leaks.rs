//! Reports device memory that is left at exit, and kernels' results that never reach the host.

use std::sync::atomic::Ordering::Relaxed;

use offload_formats::findings::{Kind, Site, StackFrame};
use rustc_hash::{FxHashMap, FxHashSet};

use super::Checker;
use super::buffer::{Buffer, Role};
use super::contents::Bytes;
use super::log::FindingBuilder;

impl Checker {
    pub(super) fn report_leaks(&mut self) {
        let is_left = |buffer: &Buffer| {
            buffer.freed_at.is_none()
                && !buffer.is_inherited
                && (buffer.is_allocation() || buffer.role == Role::Mapping)
        };
        let left: Vec<_> =
            self.buffers.allocated().filter(|key| is_left(&self.buffers[key])).collect();
        left.iter().for_each(|&key| self.check_redzones(key));
        let mut left: Vec<_> = left.iter().map(|key| &self.buffers[key]).collect();
        left.sort_by_key(|it| {
            (&it.created_at.file, it.created_at.line, &it.name, it.created_after)
        });
        // A leak does harm if it grows: if the same calls leave more behind after a kernel has run.
        let (mut first_leaks, mut growing) = (FxHashMap::default(), FxHashSet::default());
        fn origin(buffer: &Buffer) -> (&[StackFrame], &Option<String>) {
            (&buffer.created_in, &buffer.name)
        }
        for &buffer in &left {
            if *first_leaks.entry(origin(buffer)).or_insert(buffer.created_after)
                != buffer.created_after
            {
                growing.insert(origin(buffer));
            }
        }
        for buffer in left {
            let leak = match buffer.is_tidied.load(Relaxed) {
                true => {
                    leak(buffer).note("the program releases other data that was mapped with it")
                }
                false => leak(buffer).harmless_if(!growing.contains(&origin(buffer))),
            };
            // The stack at exit would say nothing.
            let [lost, leak] = [lost_at_exit(buffer), Some(leak)].map(|mut finding| {
                finding.iter_mut().for_each(|it| it.0.frames = buffer.created_in.to_vec());
                finding
            });
            let lost = lost.map(|finding| self.scratch.judge(buffer, finding));
            lost.into_iter().chain(leak).for_each(|finding| self.log.report(finding));
        }
        self.scratch.unconfirmed().into_iter().for_each(|finding| self.log.report(finding));
        self.log.write_totals();
    }
}

/// The finding, if a kernel has changed these bytes and the host does not have the change. `fate`
/// says what is about to become of it.
pub fn lost_result(buffer: &Buffer, bytes: &Bytes, fate: &str) -> Option<FindingBuilder> {
    let kernel = buffer.last_kernel.as_ref()?;
    let offset = buffer.first_unseen_change(bytes)? - buffer.span.start;
    let finding = FindingBuilder::about(
        Kind::LostResult,
        buffer,
        format!("a kernel's changes to {buffer} are {fate}"),
    )
    .warning()
    .construct(kernel, "used by this kernel")
    .note(format!("the first change is at byte {offset} of {}", buffer.span.size));
    Some(finding)
}

fn lost_at_exit(buffer: &Buffer) -> Option<FindingBuilder> {
    Some(lost_result(buffer, &buffer.bytes(), "never copied back")?.help(format!(
        "to keep the result, add `target exit data map(from: {})` after its last use on the device",
        buffer.item()
    )))
}

pub fn lost_at_unmap(buffer: &Buffer, site: &Site) -> Option<FindingBuilder> {
    let finding = lost_result(buffer, &buffer.bytes(), "thrown away")?;
    let help = format!("to keep the result, {}", buffer.advice_to_copy_back(site));
    Some(finding.release(site, "unmapped here, and not copied back").help(help))
}

fn leak(buffer: &Buffer) -> FindingBuilder {
    let (message, help) = match buffer.is_allocation() {
        true => (
            "device memory is still allocated at exit".into(),
            "free it with `omp_target_free`".into(),
        ),
        false => (
            format!("{buffer} is still mapped at exit"),
            format!(
                "after its last use on the device, add `target exit data map(delete: {})`",
                buffer.item()
            ),
        ),
    };
    let mut finding = FindingBuilder::about(Kind::Leak, buffer, message).warning().help(help);
    finding.0.bytes = buffer.span.size as u64;
    finding
}
