//! What a recording says about its launch. Addresses are those of the recorded process.

use abi_stable::StableAbi;
use serde::{Deserialize, Serialize};

/// Memory is stored in pieces that end at multiples of this, so no aligned word is split.
pub const PIECE_SIZE: usize = 1 << 20;

#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    pub kernel: String,
    /// `file:line:column`, if the program was built with `-g`.
    pub location: Option<String>,
    /// Which of the kernel's launches this is, counted from one.
    pub launch: u64,
    pub device: Device,
    pub convention: Convention,
    /// The parameters' values, without the launch environment that the runtime adds.
    pub arguments: Vec<usize>,
    /// Their list items as the source spells them, or empty strings. Early recordings have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub argument_names: Vec<String>,
    /// What the program asked for. Zero leaves the choice to the runtime.
    pub asked: Geometry,
    /// The loop's number of iterations, or zero.
    pub trips: u64,
    pub execution: Execution,
    pub host_functions: Vec<HostFunction>,
    pub anchors: Vec<Anchor>,
    /// The other images that the kernel's is linked to, in the order in which they start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<Library>,
    /// In order of address, and disjoint.
    pub regions: Vec<Region>,
}

#[derive(Serialize, Deserialize, Clone, Debug, Default, PartialEq)]
pub struct Device {
    pub number: usize,
    pub name: String,
    pub architecture: String,
}

/// How the kernel takes its parameters.
#[repr(u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Convention {
    Plain,
    #[default]
    EnvironmentFirst,
    EnvironmentLast,
}

#[repr(C)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
pub struct Geometry {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
    #[serde(default)]
    pub fallback: Fallback,
}

/// What the region wants if `shared_bytes` do not fit in a team's shared memory.
#[repr(u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Fallback {
    #[default]
    Abort,
    Null,
    DefaultMemory,
}

#[repr(C, u8)]
#[derive(StableAbi, Serialize, Deserialize, Clone, Copy, Debug, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Execution {
    /// What the runtime chose.
    Gpu(Geometry),
    /// The host's OpenMP settings, from which a CPU kernel chooses. Zero is unset.
    Cpu { threads: i32, teams: i32, teams_thread_limit: i32 },
}

impl Default for Execution {
    fn default() -> Self {
        Self::Gpu(Geometry::default())
    }
}

/// Another image. These follow the kernel's own, in the same frame.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Library {
    pub image_size: usize,
    pub host_functions: Vec<HostFunction>,
    pub anchors: Vec<Anchor>,
}

/// A function, or a table of virtual functions, that device code reaches through its host address.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct HostFunction {
    pub symbol: String,
    pub is_table: bool,
    pub address: usize,
    pub size: usize,
}

/// A range of the loaded image, which moves as `symbol` does when the image is loaded again.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Anchor {
    pub symbol: String,
    pub symbol_address: usize,
    pub address: usize,
    pub size: usize,
}

/// A run of stored memory.
#[derive(Serialize, Deserialize, Clone, Debug, PartialEq)]
pub struct Region {
    pub name: Option<String>,
    pub address: usize,
    pub size: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Trailer {
    pub nanoseconds: u64,
}

/// At most [`PIECE_SIZE`] bytes of one region.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// The region's position in the manifest.
    pub region: usize,
    pub address: usize,
    pub size: usize,
}

impl Manifest {
    pub fn all_anchors(&self) -> impl Iterator<Item = &Anchor> {
        self.anchors.iter().chain(self.libraries.iter().flat_map(|library| &library.anchors))
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.regions.iter().enumerate().flat_map(|(region, &Region { address, size, .. })| {
            let end = address + size;
            (address - address % PIECE_SIZE..end).step_by(PIECE_SIZE).map(move |boundary| {
                let start = boundary.max(address);
                Piece { region, address: start, size: end.min(boundary + PIECE_SIZE) - start }
            })
        })
    }

    /// Whether its ranges are in order, and so far from the end of memory that no sum overflows.
    pub(crate) fn is_sound(&self) -> bool {
        let fits = |address: usize, size: usize| size > 0 && (address | size) >> 60 == 0;
        self.regions.iter().all(|region| fits(region.address, region.size))
            && self.all_anchors().all(|anchor| fits(anchor.address, anchor.size))
            && self.regions.is_sorted_by(|one, next| one.address + one.size <= next.address)
    }
}
