//! What the checker knows of one *buffer*: a mapping, an allocation or a variable on a device.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use offload_formats::findings::{Site, StackFrame};
use offload_formats::observer::{ListItem, MapType, Span};
use plugin_abi::Address;
use plugin_abi::strict::Extent;
use rangemap::RangeSet;

use super::contents::{Bytes, Contents};
use super::originals::Watch;
use crate::runtime;

/// Identifies a buffer. All devices allocate from one range of addresses, so the start is enough
/// for those. Variables of different devices may have the same address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferKey {
    /// The device, if the buffer is a `declare target` variable.
    pub variable_of: Option<usize>,
    pub start: Address,
}

impl BufferKey {
    pub fn allocated(start: Address) -> Self {
        Self { variable_of: None, start }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The copy that a map clause made.
    Mapping,
    /// A `firstprivate` copy, or a pointer that is there only to be attached.
    Temporary,
    /// From a routine such as `omp_target_alloc`.
    Allocation,
    /// An allocation that the host and every device may use.
    Shared,
    /// A `declare target` variable.
    Variable,
}

pub struct Buffer {
    pub device: usize,
    pub role: Role,
    /// Its device addresses.
    pub span: Span,
    /// Where its *original*, the host data of which it is a copy, starts.
    pub host: Option<Address>,
    pub name: Option<String>,
    /// Its text in the mapper of the variable with that name.
    pub component: Option<String>,
    pub is_fortran: bool,
    /// It is flang's description of an array, and no data of the program's.
    pub is_descriptor: bool,
    /// The map types of the items that created it.
    pub map_type: MapType,
    pub created_at: Arc<Site>,
    /// The host's calls at that time, if it may outlive its construct, and the launches before it.
    pub created_in: Arc<[StackFrame]>,
    pub created_after: u64,
    /// Shared by all that one construct has mapped. Set once the program has released one of them
    /// without ever fetching it, which it does only to tidy up.
    pub is_tidied: Arc<AtomicBool>,
    /// Nonblocking calls of MPI have been asked to write these, which they may do at any time.
    pub message_bytes: RangeSet<Address>,
    /// The last few parts that copies and messages have used, the latest last.
    pub copied_parts: Vec<Bytes>,
    pub freed_at: Option<Arc<Site>>,
    /// Where the program freed the original, if it did so while the buffer was mapped.
    pub host_freed_at: Option<Arc<Site>>,
    /// The last kernel that is known to have used it.
    pub last_kernel: Option<Arc<Site>>,
    /// Another kernel has used it before that one.
    pub has_several_kernels: bool,
    /// Some of it has been copied back.
    pub was_copied_back: bool,
    pub contents: Contents,
    pub watch: Watch,
    /// A write outside it has been reported, so damage to its redzones needs no second finding.
    pub has_reported_overrun: bool,
    /// A read of unwritten data has been reported, so copying that back needs no second finding.
    pub has_reported_unwritten_read: bool,
    /// It spans the members of a struct that clauses name one by one.
    pub is_part_of_struct: bool,
    /// Its last reference has gone, and it is about to be unmapped.
    pub is_being_unmapped: bool,
    /// The parent of a fork created it, so it is no leak of this process.
    pub is_inherited: bool,
}

impl Buffer {
    pub fn new(
        device: usize,
        role: Role,
        span: Span,
        host: Option<Address>,
        created_at: Arc<Site>,
    ) -> Self {
        Self {
            device,
            role,
            span,
            host,
            name: None,
            component: None,
            is_fortran: false,
            is_descriptor: false,
            map_type: MapType::default(),
            created_at,
            created_in: Arc::default(),
            created_after: 0,
            is_tidied: Arc::default(),
            message_bytes: RangeSet::new(),
            copied_parts: Vec::new(),
            freed_at: None,
            host_freed_at: None,
            last_kernel: None,
            has_several_kernels: false,
            was_copied_back: false,
            contents: Contents::default(),
            watch: Watch::default(),
            has_reported_overrun: false,
            has_reported_unwritten_read: false,
            is_part_of_struct: false,
            is_being_unmapped: false,
            is_inherited: false,
        }
    }

    pub fn extent(&self) -> Extent {
        Extent { start: self.span.start, end: self.span.end() }
    }

    /// Where the original of a device address is, unless that has been freed.
    pub fn original(&self, address: Address) -> Option<Address> {
        self.host
            .filter(|_| self.host_freed_at.is_none())
            .map(|host| host + (address - self.span.start))
    }

    pub fn note_kernel(&mut self, site: &Arc<Site>) {
        let last = self.last_kernel.replace(site.clone());
        self.has_several_kernels |= last.is_some_and(|last| last.line != site.line);
    }

    pub fn is_usable_on(&self, device: usize) -> bool {
        self.freed_at.is_none() && (self.device == device || self.role == Role::Shared)
    }

    pub fn is_allocation(&self) -> bool {
        matches!(self.role, Role::Allocation | Role::Shared)
    }

    /// What a buffer has in common with those that the same line makes for the same data.
    pub fn description(&self) -> impl Hash {
        (&self.name, self.created_at.line, self.span.size)
    }

    /// How far an address lies outside it.
    pub fn distance(&self, address: Address) -> usize {
        self.span.start.saturating_sub(address).max(address.saturating_sub(self.span.end() - 1))
    }

    /// The buffer as a list item in a clause, for advice.
    pub fn item(&self) -> &str {
        self.name.as_deref().unwrap_or("...")
    }

    /// Takes the name of one of the items that created it, if it has none. Compilers name a struct
    /// that is mapped in parts after the first part.
    pub fn name_after(&mut self, item: &ListItem) {
        let Some(spelling) = runtime::spelling_of(item.name) else { return };
        let name = String::from(spelling.text);
        self.is_fortran |= spelling.is_fortran;
        let member = name
            .rfind('.')
            .max(name.rfind("->"))
            .filter(|_| item.has_storage && self.component.is_none());
        match member.filter(|_| item.host.size < self.span.size) {
            Some(end) if self.name.as_ref().is_none_or(|own| *own == name) => {
                (self.name, self.is_part_of_struct) = (Some(name[..end].into()), true);
            }
            _ => _ = self.name.get_or_insert(name),
        }
    }

    /// The map type that created it.
    pub fn map_type_name(&self) -> &'static str {
        match (self.map_type.to, self.map_type.from) {
            (true, true) => "tofrom",
            (true, false) => "to",
            (false, true) => "from",
            (false, false) => "alloc",
        }
    }

    /// The clause that created it.
    pub fn clause(&self) -> String {
        format!("`map({}: {})`", self.map_type_name(), self.item())
    }

    /// What a finding says beside the line that created it.
    pub fn creation_label(&self) -> String {
        match self.role {
            Role::Allocation | Role::Shared => format!("allocated here, on device {}", self.device),
            Role::Variable | Role::Temporary => "copied here".into(),
            Role::Mapping if self.is_part_of_struct => "some members are mapped here".into(),
            Role::Mapping if self.map_type.implicit => {
                format!("mapped here implicitly, as if by {}", self.clause())
            }
            Role::Mapping => format!("mapped here with {}", self.clause()),
        }
    }
}

/// Names it in a message.
impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => match &self.component {
                Some(component) => write!(f, "`{name}` (its mapper's `{component}`)"),
                None => write!(f, "`{name}`"),
            },
            None if self.is_allocation() => {
                write!(f, "an allocation of {} bytes", self.span.size)
            }
            None => write!(f, "a mapping of {} bytes", self.span.size),
        }
    }
}
