//! What the checker knows of the construct that a thread is running.

use std::sync::Arc;

use offload_formats::findings::{Site, StackFrame};
use offload_formats::observer::{Directive, ListItem, Location, Name};
use offload_symbols::names::{origin_of_kernel, readable};
use plugin_abi::Address;
use rangemap::RangeSet;

use super::buffer::BufferKey;
use super::choice::{Examination, Input};
use super::contents::Bytes;
use super::pending::Copy;
use super::unordered::Hazard;
use super::{Checker, host};
use crate::runtime;

#[derive(Default)]
pub struct Construct {
    pub site: Arc<Site>,
    pub directive: Option<Directive>,
    /// The host's calls, once something has needed them.
    pub frames: Option<Arc<[StackFrame]>>,
    /// Its list items that have a copy, each with its buffer.
    pub named: Vec<(BufferKey, ListItem)>,
    /// The buffers that it has allocated.
    pub created: Vec<BufferKey>,
    /// The buffers that its items name, and those that its kernel has been granted.
    pub used: Vec<BufferKey>,
    /// The values that reach its kernel as they are, among which a host pointer may be.
    pub untranslated: Vec<Argument>,
    /// The name of its kernel, once that is launched.
    pub kernel: Arc<str>,
    /// What decides whether that is examined, and the decision.
    pub inputs: Vec<(Input, u64)>,
    pub examination: Examination,
    /// The buffers that its kernel is expected to use, in order.
    pub expected: Vec<BufferKey>,
    /// With `nowait`, its id among the unfinished constructs. Otherwise zero.
    pub id: u64,
    /// Some unfinished construct is not ordered before it.
    pub follows_unordered: bool,
    /// In either case, what it has copied and freed.
    pub copies: Vec<Copy>,
    pub freed: Vec<BufferKey>,
    /// What its kernel may share with copies, what it has read of that, and its buffers' snapshots,
    /// of which a spoiled one is empty.
    pub hazards: Vec<Hazard>,
    pub reads: Vec<(BufferKey, Bytes)>,
    pub snapshots: Vec<(BufferKey, Vec<u8>)>,
    /// If its kernel is not examined, what some words held before that ran.
    pub samples: Vec<(BufferKey, Bytes, Vec<u8>)>,
    /// The buffer whose list item is being copied back, and the parts that have been so far.
    pub copied_back: Option<(BufferKey, RangeSet<Address>)>,
}

/// Host bytes that a construct maps, and the directions in which its map types copy them.
pub struct Section {
    pub host: Bytes,
    pub to: bool,
    pub from: bool,
}

/// A value that reaches a kernel untranslated.
pub struct Argument {
    pub value: Address,
    pub name: Name,
    /// The program asked to pass it as it is, as with `is_device_ptr`. Otherwise it is a pointer
    /// that matched no mapping.
    pub is_literal: bool,
}

impl Construct {
    /// What its list items map of a buffer, taken together. A struct has one for each member.
    pub fn section_of(&self, key: BufferKey) -> Option<Section> {
        let items = self.named.iter().filter(|(other, item)| *other == key && item.has_storage);
        let sections = items.map(|(_, ListItem { host, map_type, .. })| Section {
            host: host.range(),
            to: map_type.to,
            from: map_type.from,
        });
        sections.reduce(|one, other| Section {
            host: one.host.start.min(other.host.start)..one.host.end.max(other.host.end),
            to: one.to || other.to,
            from: one.from || other.from,
        })
    }

    pub fn is_fortran(&self) -> bool {
        let is_fortran = |name| runtime::spelling_of(name).is_some_and(|it| it.is_fortran);
        self.named.iter().any(|(_, item)| is_fortran(item.name))
    }
}

/// Where a construct is. The stack has to supply what the compiler has left out.
pub fn site_of(location: Location) -> Site {
    runtime::place_of(location).map_or_else(host::call_site, |place| {
        let start = match place.file.as_str() {
            "FIRModule" => host::call_site(),
            _ => Site { file: Some(place.file.into()), ..Site::default() },
        };
        let (line, column) = (Some(place.line), Some(place.column));
        Site { function: Some(readable(&place.function)), line, column, ..start }
    })
}

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() }
}

impl Checker {
    pub(super) fn current_construct(&mut self) -> Option<&mut Construct> {
        self.constructs.get_mut(&this_thread()).map(Box::as_mut)
    }

    /// The host's calls, for a buffer that may be left at exit. Walking the stack takes a few
    /// microseconds, which a `target` construct is spared.
    pub(super) fn lasting_frames(&mut self, site: &Site) -> Arc<[StackFrame]> {
        match self.current_construct() {
            Some(construct) if construct.directive == Some(Directive::EnterData) => {
                construct.frames.get_or_insert_with(|| host::call_site().frames.into()).clone()
            }
            _ => site.frames[..].into(),
        }
    }

    /// Where this thread's construct is, or else the call of the routine that it is in.
    pub(super) fn site(&self) -> Arc<Site> {
        self.constructs
            .get(&this_thread())
            .map_or_else(|| host::call_site().into(), |construct| construct.site.clone())
    }
}

pub fn site_of_kernel(name: &str) -> Option<Site> {
    let (function, line) = origin_of_kernel(name)?;
    Some(Site { function: Some(function), line: Some(line), ..Site::default() })
}
