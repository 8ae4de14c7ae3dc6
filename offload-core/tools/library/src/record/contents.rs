//! All that a launch could use: its images, and every live run of memory on its device.

use std::cmp::Reverse;

use anyhow::Result;
use offload_formats::launch::{Description, Entry, EntryKind, LaunchRef, Memory};
use offload_formats::observer::ROption::RSome;
use offload_formats::recording::{HostFunction, Library, Piece, Region};
use offload_symbols::variables::Variables;

use crate::runtime;

pub struct Contents {
    /// The kernel's, and then those of the libraries.
    pub images: Vec<u8>,
    pub own: Library,
    pub libraries: Vec<Library>,
    /// In order of address, and disjoint.
    memory: Vec<Memory>,
}

impl Contents {
    pub fn gather(launch: &mut LaunchRef, description: &Description) -> Result<Self> {
        let (mut images, mut libraries, mut memory) = (Vec::new(), Vec::new(), Vec::new());
        for number in 0..description.image_count {
            let image = launch.image(number).result()?;
            let Variables { anchors, writable } = Variables::find(launch, number, &image)?;
            memory.extend(writable.into_iter().map(|(name, place)| Memory {
                address: place.start,
                size: place.len(),
                name: RSome(name.into()),
                on_host: false,
            }));
            let host_functions = image.entries.iter().filter_map(host_function).collect();
            libraries.push(Library { image_size: image.bytes.len(), host_functions, anchors });
            images.extend_from_slice(&image.bytes);
        }
        memory.extend(launch.live_memory().result()?);
        let this = Self { images, own: libraries.remove(0), libraries, memory: disjoint(memory) };
        this.warn_of_host_pointers(description);
        Ok(this)
    }

    pub fn regions(&self) -> Vec<Region> {
        let region = |it: &Memory| Region {
            name: it.name.clone().into_option().map(Into::into),
            address: it.address,
            size: it.size,
        };
        self.memory.iter().map(region).collect()
    }

    pub fn read(&self, launch: &mut LaunchRef, piece: Piece, bytes: &mut [u8]) -> Result<()> {
        let Memory { address, size, on_host, .. } = self.memory[piece.region];
        assert!(address <= piece.address && piece.address + bytes.len() <= address + size);
        // SAFETY: the piece lies in live memory, and no other thread is using a device.
        unsafe { launch.read(piece.address, on_host, bytes.into()) }.result()
    }

    /// Nothing says how much memory lies behind a pointer that matched no mapping.
    fn warn_of_host_pointers(&self, description: &Description) {
        let is_saved =
            |at| self.memory.iter().any(|it| (it.address..it.address + it.size).contains(&at));
        let pointers = description.arguments.iter().filter(|it| it.is_unmatched && it.value != 0);
        for pointer in pointers.filter(|it| !is_saved(it.value)) {
            let name = pointer.name.as_ref().map_or("a pointer".into(), |name| format!("`{name}`"));
            runtime::warn(&format!(
                "the recording of {} lacks the host memory that {name} points to\n  \
                 help: name that memory in a `map` clause of the region",
                description.kernel
            ));
        }
    }
}

fn host_function(entry: &Entry) -> Option<HostFunction> {
    (entry.kind != EntryKind::Variable).then(|| HostFunction {
        symbol: entry.symbol.to_string(),
        is_table: entry.kind == EntryKind::VirtualTable,
        address: entry.address,
        size: entry.size,
    })
}

fn disjoint(mut memory: Vec<Memory>) -> Vec<Memory> {
    memory.sort_by_key(|it| (it.address, Reverse(it.size)));
    let mut covered = 0;
    memory.retain_mut(|it| {
        let end = it.address + it.size;
        it.address = it.address.max(covered);
        it.size = end.saturating_sub(it.address);
        covered = covered.max(end);
        it.size > 0
    });
    memory
}
