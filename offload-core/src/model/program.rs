//! Does what compiled code does: registers binaries, and calls the runtime's C functions.

use std::ptr::null;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use goblin::elf::section_header::SHT_DYNSYM;

use crate::base::item::MapType;

type Words = *const usize;
type DataConstruct =
    unsafe extern "C" fn(Words, i64, i32, Words, Words, Words, Words, Words, Words);

#[allow(clashing_extern_declarations, reason = "the structures are built from words here")]
unsafe extern "C" {
    fn __tgt_register_lib(descriptor: Words);
    fn __tgt_unregister_lib(descriptor: Words);
    fn __tgt_target_kernel(_: Words, device: i64, _: i32, _: i32, id: usize, _: Words) -> i32;
    safe fn omp_target_is_present(host: usize, device: i32) -> i32;
}

/// Host data, which the runtime reads and writes through its address.
pub type Data = [AtomicU64];

pub fn data(length: u64) -> &'static Data {
    Vec::from_iter((1..=length).map(|index| AtomicU64::new(100 * index))).leak()
}

pub fn values(data: &Data) -> Vec<u64> {
    data.iter().map(|word| word.load(Relaxed)).collect()
}

pub fn is_present(device: i64, data: &Data) -> bool {
    omp_target_is_present(data.as_ptr().addr(), device as i32) != 0
}

/// The compiler's parallel arrays: addresses, sizes and types.
fn arrays(items: &[(MapType, &Data)]) -> [Vec<usize>; 3] {
    [
        items.iter().map(|(_, data)| data.as_ptr().addr()).collect(),
        items.iter().map(|(_, data)| size_of_val(*data)).collect(),
        items.iter().map(|(kind, _)| kind.bits() as usize).collect(),
    ]
}

macro_rules! data_constructs {
    ($($name:ident: $function:ident;)*) => {$(
        pub fn $name(device: i64, items: &[(MapType, &Data)]) {
            #[allow(clashing_extern_declarations, reason = "as above")]
            unsafe extern "C" {
                fn $function(
                    _: Words, _: i64, _: i32, _: Words, _: Words, _: Words, _: Words, _: Words,
                    _: Words,
                );
            }
            data_construct($function, device, items);
        }
    )*};
}

data_constructs! {
    enter_data: __tgt_target_data_begin_mapper;
    exit_data: __tgt_target_data_end_mapper;
    update: __tgt_target_data_update_mapper;
}

fn data_construct(function: DataConstruct, device: i64, items: &[(MapType, &Data)]) {
    let arrays = arrays(items);
    let [starts, sizes, types] = arrays.each_ref().map(Vec::as_ptr);
    let count = items.len() as i32;
    // SAFETY: the arrays have that length, and describe live data.
    unsafe { function(null(), device, count, starts, starts, sizes, types, null(), null()) };
}

/// A binary with one image, one kernel and one device variable.
#[derive(Clone, Copy)]
pub struct Library {
    descriptor: &'static [usize],
    variable: &'static Data,
}

impl Library {
    pub fn new() -> Self {
        let bounds = |words: Vec<usize>| {
            let range = words.leak().as_ptr_range();
            [range.start.addr(), range.end.addr()]
        };
        let variable = data(2);
        let [address, id] = [0, 1].map(|index| variable[index].as_ptr().addr());
        let names = [c"kernel", c"variable"].map(|name| name.as_ptr().addr());
        let entries = bounds(vec![id, names[0], 0, 0, address, names[1], 8, 0]);
        let elf_header = usize::from_le_bytes(*b"\x7fELF\x02\x01\x01\0");
        let header = [elf_header, 0, 0, 0, 0, 64, 0, 1 << 32 | 64 << 16];
        let no_symbols = [(SHT_DYNSYM as usize) << 32, 0, 0, 0, 0, 0, 0, 24];
        let image = bounds([header, no_symbols].concat());
        let [images, _] = bounds([image, entries].concat());
        Self { descriptor: vec![1, images, entries[0], entries[1]].leak(), variable }
    }

    pub fn register(self) {
        // SAFETY: the words are laid out as a compiler lays them out, and are never freed.
        unsafe { __tgt_register_lib(self.descriptor.as_ptr()) };
    }

    pub fn unregister(self) {
        // SAFETY: as in `register`.
        unsafe { __tgt_unregister_lib(self.descriptor.as_ptr()) };
    }

    /// Runs a region that maps the items and adds one to `word`, which lies in one of them.
    pub fn add_one(self, device: i64, items: &[(MapType, &Data)], word: &Data) {
        const VERSION: usize = 3;
        let items = [items, &[(MapType::PARAMETER, &word[..0])]].concat();
        let arrays = arrays(&items);
        let [starts, sizes, types] = arrays.each_ref().map(|array| array.as_ptr().addr());
        let mut arguments = vec![items.len() << 32 | VERSION, starts, starts, sizes, types];
        arguments.resize(13, 0);
        let id = self.variable[1].as_ptr().addr();
        // SAFETY: the words are a `KernelArgs`.
        let status = unsafe { __tgt_target_kernel(null(), device, -1, 0, id, arguments.as_ptr()) };
        assert_eq!(status, 0);
    }

    /// How often its kernel has run on the device since it was registered.
    pub fn launches(self, device: i64) -> u64 {
        self.variable[0].store(u64::MAX, Relaxed);
        update(device, &[(MapType::FROM, &self.variable[..1])]);
        self.variable[0].load(Relaxed)
    }
}
