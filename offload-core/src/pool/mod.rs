//! Device memory, recycled in three tiers: a cache of small blocks for each thread, an arena that
//! carves them from chunks, and a reserve of large allocations that the driver has made.

mod allocator;
mod arena;
mod block;
mod janitor;
mod reserve;

use anyhow::{Result, anyhow};
use plugin_abi::{Address, ErrorKind, MemoryKind, client};
use rustc_hash::FxHashMap;

pub use self::allocator::{Allocator, Shape, Storage};
use self::arena::Arena;
use self::block::{Block, LARGEST_SMALL, Origin, SizeClass};
pub use self::janitor::wait_for_janitors;
use self::reserve::Reserve;
use crate::span::Span;
use crate::sync::{Mutex, Rank};

/// The unit in which memory is taken from the driver.
const CHUNK: usize = 2 << 20;

/// One kind of memory on one device. The driver is never called under the lock.
pub struct Pool {
    driver: client::Device,
    kind: MemoryKind,
    /// Anything larger goes straight to the driver, and straight back.
    largest_pooled: usize,
    shared: Mutex<Shared>,
}

struct Shared {
    arena: Arena,
    reserve: Reserve,
    spare_records: Vec<&'static Block>,
    /// Blocks that the program has had, until they leave the threads' caches.
    known: FxHashMap<Address, &'static Block>,
    /// Bytes that the driver has given, the reserve included.
    taken: usize,
}

impl Pool {
    pub fn new(
        driver: client::Device,
        kind: MemoryKind,
        total: usize,
        largest_pooled: usize,
    ) -> Self {
        let shared = Shared {
            arena: Arena::default(),
            reserve: Reserve::new(total),
            spare_records: Vec::new(),
            known: FxHashMap::default(),
            taken: 0,
        };
        Self { driver, kind, largest_pooled, shared: Mutex::new(Rank::Leaf, shared) }
    }

    /// Whether the span lies in memory that the program has allocated here.
    pub fn has_lent(&self, span: Span) -> bool {
        self.shared
            .lock()
            .known
            .values()
            .any(|block| block.is_lent() && block.span().contains(span))
    }

    /// All the memory that the program has allocated here.
    pub fn lent(&self) -> Vec<Span> {
        let shared = self.shared.lock();
        shared.known.values().filter(|block| block.is_lent()).map(|block| block.span()).collect()
    }

    /// The error is the driver's own, so that the caller can recognise exhaustion.
    fn take(&self, size: usize) -> plugin_abi::Result<&'static Block> {
        let (span, origin) = if size > self.largest_pooled {
            (self.ask_driver(size)?, Origin::Driver)
        } else if size > LARGEST_SMALL {
            (self.take_large(size)?, Origin::Reserve)
        } else {
            let class = SizeClass::of(size);
            (self.take_small(class.size())?, Origin::Arena(class))
        };
        let block = self.shared.lock().spare_records.pop().unwrap_or_else(Block::new);
        block.describe(span, origin);
        Ok(block)
    }

    fn take_small(&self, size: usize) -> plugin_abi::Result<Span> {
        if let Some(span) = self.shared.lock().arena.carve(size) {
            return Ok(span);
        }
        let chunk = self.take_large(CHUNK)?;
        Ok(self.shared.lock().arena.carve_new_chunk(chunk, size))
    }

    fn take_large(&self, size: usize) -> plugin_abi::Result<Span> {
        let size = size.checked_next_multiple_of(CHUNK).unwrap_or(size);
        if let Some(span) = self.shared.lock().reserve.reuse(size) {
            return Ok(span);
        }
        let span = self.ask_driver(size)?;
        self.shared.lock().reserve.count_new(size);
        self.trim()?;
        Ok(span)
    }

    fn ask_driver(&self, size: usize) -> plugin_abi::Result<Span> {
        let address = self.driver.allocate(self.kind, size)?;
        self.shared.lock().taken += size;
        Ok(Span::new(address, size))
    }

    fn give(&'static self, blocks: impl IntoIterator<Item = &'static Block>) -> Result<()> {
        let mut unpooled = Vec::new();
        let mut reserve_grew = false;
        let mut shared = self.shared.lock();
        for block in blocks {
            let span = block.span();
            if block.forget() {
                shared.known.remove(&span.start);
            }
            let whole = match block.origin() {
                Origin::Arena(_) => shared.arena.put_back(span),
                Origin::Reserve => Some(span),
                Origin::Driver => {
                    unpooled.push(span);
                    None
                }
            };
            if let Some(whole) = whole {
                shared.reserve.keep(whole);
                reserve_grew = true;
            }
            shared.spare_records.push(block);
        }
        drop(shared);
        self.return_to_driver(unpooled)?;
        if reserve_grew {
            self.trim()?;
            let needs_janitor = self.shared.lock().reserve.hires_janitor();
            if needs_janitor && !janitor::start(self) {
                self.shared.lock().reserve.lose_janitor();
                self.empty_reserve()?;
            }
        }
        Ok(())
    }

    /// Holds the reserve to its limits, and empties it if others are short of memory.
    fn trim(&self) -> plugin_abi::Result<()> {
        let due = self.shared.lock().reserve.pressure_check_is_due();
        let available = if due { Some(self.driver.available_memory()?) } else { None };
        let surplus = self.shared.lock().reserve.surplus(available);
        self.return_to_driver(surplus)
    }

    fn empty_reserve(&self) -> plugin_abi::Result<()> {
        let everything = self.shared.lock().reserve.surplus(Some(0));
        self.return_to_driver(everything)
    }

    fn return_to_driver(&self, spans: Vec<Span>) -> plugin_abi::Result<()> {
        for span in spans {
            self.shared.lock().taken -= span.size();
            // SAFETY: the span is a whole allocation, and its last user has waited for its queue.
            unsafe { self.driver.free(self.kind, span.start, span.size()) }?;
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, error: plugin_abi::Error, size: usize) -> anyhow::Error {
        if error.kind() != ErrorKind::OUT_OF_MEMORY {
            return anyhow!("cannot allocate {size} bytes: {error}");
        }
        let taken = self.shared.lock().taken;
        let available =
            self.driver.available_memory().map(|bytes| format!(" and {bytes} are free"));
        anyhow!(
            "out of memory: {size} bytes were asked for, while this program has {taken} in use{} \
             ({error})\n  help: map less at a time, or release data that is no longer needed",
            available.unwrap_or_default()
        )
    }
}
