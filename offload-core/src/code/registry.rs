//! The executables and libraries that have registered device images.
//!
//! Registration runs under the dynamic loader's lock, perhaps inside our own loading of a plugin.
//! So it only adds to a list, and everything else waits for the next use of a device.

use std::ops::RangeInclusive;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::base::loader::{self, Object};
use crate::base::span::Span;
use crate::base::sync::{AtomicBool, AtomicU64, Mutex, Once, Ordering, Rank, per_process};
use crate::code::image::{self, Contents, Descriptor, HostFile};

per_process! {
    static BINARIES: Mutex<Vec<Arc<Binary>>> = Mutex::new(Rank::Registry, Vec::new());
    /// Changes with the list. Whatever is cached by host address is good for one generation.
    static GENERATION: AtomicU64 = AtomicU64::new(1);
}
/// Set by compilers older than 19, which call a function in place of making an entry.
static UNIFIED_MEMORY_REQUESTED: AtomicBool = AtomicBool::new(false);

pub struct Binary {
    pub address: usize,
    /// The binary is never unloaded.
    pub is_permanent: bool,
    /// The addresses at which the binary is loaded.
    pub memory: Span,
    /// `None` once unregistered. Unregistering takes the lock, so the library stays in memory for
    /// whoever holds that.
    pub descriptor: Mutex<Option<Descriptor>>,
    contents: Once<Result<Contents>>,
    file: Once<File>,
}

/// A binary's file, as far as it could be read.
#[derive(Default)]
struct File {
    host: HostFile,
    /// What to add to an address in the file to get the address in memory.
    shift: usize,
}

impl Binary {
    /// Runs `read`, which must not use the loader, unless the binary has been unregistered.
    pub fn while_open<T>(&self, read: impl FnOnce(&Descriptor) -> T) -> Option<T> {
        self.descriptor.lock().as_ref().map(read)
    }

    /// Empty if the binary was unregistered before anything had used it.
    pub fn contents(&self) -> Result<&Contents> {
        let contents = self.contents.get().unwrap_or_else(|| {
            let descriptor = self.descriptor.lock();
            self.contents.get_or_init(|| {
                descriptor.as_ref().map_or(Ok(Contents::default()), Descriptor::contents)
            })
        });
        contents.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn file(&self) -> &File {
        let read = || {
            let (path, address) = loader::file_at(self.address)?;
            // SAFETY: the loader has this file mapped too, so changing it would be fatal anyway.
            let bytes = unsafe { memmap2::Mmap::map(&std::fs::File::open(path).ok()?) }.ok()?;
            Some(File { host: HostFile::read(&bytes), shift: self.address - address })
        };
        self.file.get_or_load(|| {
            let mut file: File = read().unwrap_or_default();
            // Packagers strip the compilers' lines from the file, but not from its images.
            let of_images = |descriptor: &Descriptor| {
                image::range_of(descriptor.images().flat_map(image::compiler_versions))
            };
            file.host.clang_releases =
                file.host.clang_releases.or_else(|| self.while_open(of_images)?);
            file
        })
    }

    pub fn image_descriptions(&self) -> Vec<String> {
        self.while_open(|descriptor| descriptor.images().map(image::describe).collect())
            .unwrap_or_default()
    }
}

pub fn register(descriptor: Descriptor, object: Object) {
    let binary = Arc::new(Binary {
        address: descriptor.address(),
        is_permanent: object.is_permanent,
        memory: object.span,
        descriptor: Mutex::new(Rank::Binary, Some(descriptor)),
        contents: Once::new(),
        file: Once::new(),
    });
    BINARIES.lock().push(binary);
    begin_generation();
}

/// Registers an image that comes from no binary, for the rest of the process.
pub fn register_image(image: Vec<u8>, contents: Contents) {
    let descriptor = Descriptor::of_image(image.leak());
    let address = descriptor.address();
    register(descriptor, Object { is_permanent: true, ..Object::default() });
    find(address).expect("it has just been registered").contents.get_or_init(|| Ok(contents));
}

pub fn find(address: usize) -> Option<Arc<Binary>> {
    BINARIES.lock().iter().rfind(|binary| binary.address == address).cloned()
}

/// On return nothing reads the binary's memory through the registry.
pub fn unregister(binary: &Arc<Binary>) {
    *binary.descriptor.lock() = None;
    BINARIES.lock().retain(|other| !Arc::ptr_eq(other, binary));
    begin_generation();
}

/// Makes every thread drop its cached kernels, and look for new binaries, at its next call.
pub fn begin_generation() {
    GENERATION.fetch_add(1, Ordering::Release);
}

#[inline]
pub fn generation() -> u64 {
    GENERATION.load(Ordering::Acquire)
}

/// The binaries in order of registration, at least as new as the generation.
pub fn snapshot() -> (u64, Vec<Arc<Binary>>) {
    (generation(), BINARIES.lock().clone())
}

pub fn request_unified_memory() {
    UNIFIED_MEMORY_REQUESTED.store(true, Ordering::Relaxed);
    begin_generation();
}

pub fn requires_unified_memory(binaries: &[Arc<Binary>]) -> Result<bool> {
    let requested = UNIFIED_MEMORY_REQUESTED.load(Ordering::Relaxed);
    binaries
        .iter()
        .try_fold(requested, |any, binary| Ok(any | binary.contents()?.requires_unified_memory))
}

fn holding(address: usize) -> Option<Arc<Binary>> {
    BINARIES.lock().iter().find(|binary| binary.memory.contains(Span::new(address, 1))).cloned()
}

/// From the oldest to the newest clang that went into the binary that holds a static address.
pub fn clang_releases_at(address: usize) -> Option<RangeInclusive<u32>> {
    holding(address)?.file().host.clang_releases.clone()
}

/// The static variable that holds an address, if its binary's symbols say.
pub fn variable_at(address: usize) -> Option<Span> {
    let binary = holding(address)?;
    let File { host, shift } = binary.file();
    host.variable_at(address - shift).map(|span| Span::new(span.start + shift, span.size()))
}
