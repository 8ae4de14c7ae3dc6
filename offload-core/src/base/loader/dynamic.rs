//! Reads and changes what loaded objects' dynamic sections say: their imports and their destructors.

use std::ffi::CStr;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use goblin::elf::dynamic::*;
use goblin::elf64::dynamic::Dyn;
use goblin::elf64::reloc::{Rela, r_sym, r_type};
use goblin::elf64::sym::Sym;

use super::{Loaded, for_each_object, with_object_at};
use crate::base::processor::{SLOT_RELOCATIONS, page_size};
use crate::base::span::Span;

pub type Destructor = extern "C" fn();

/// One address for each loaded object, which tells it from the others.
pub fn objects() -> Vec<usize> {
    let mut bases = Vec::new();
    for_each_object(&mut |object| {
        bases.push(object.base);
        ControlFlow::Continue(())
    });
    bases
}

/// Whether any object but libomp, which does so only to its own threads, calls `pthread_cancel`.
pub fn program_cancels_threads() -> bool {
    static FOUND: AtomicBool = AtomicBool::new(false);
    static SEARCHED_LOADS: AtomicU64 = AtomicU64::new(0);
    let (mut loads, searched) = (0, SEARCHED_LOADS.load(Ordering::Acquire));
    for_each_object(&mut |object| {
        loads = object.loads;
        if loads == searched || FOUND.load(Ordering::Relaxed) {
            return ControlFlow::Break(());
        }
        if object.slots(c"pthread_cancel").next().is_some()
            && !object.mentions(super::libomp::LANDMARK)
        {
            FOUND.store(true, Ordering::Relaxed);
        }
        ControlFlow::Continue(())
    });
    SEARCHED_LOADS.store(loads, Ordering::Release);
    FOUND.load(Ordering::Relaxed)
}

/// Makes every object that is not in `spared` call `function` where it called `name`.
///
/// # Safety
/// `function` can stand in for `name`.
pub unsafe fn redirect(name: &CStr, function: *const (), spared: &[usize]) {
    for_each_object(&mut |object| {
        for slot in object.slots(name).filter(|_| !spared.contains(&object.base)) {
            // SAFETY: the caller's promise.
            unsafe { object.overwrite(slot, function.addr()) };
        }
        ControlFlow::Continue(())
    });
}

/// As [`redirect`], for the one object that holds a static address.
///
/// # Safety
/// `function` can stand in for `name`.
pub unsafe fn redirect_in(address: usize, name: &CStr, function: *const ()) {
    with_object_at(address, |object| {
        // SAFETY: the caller's promise.
        object.slots(name).for_each(|slot| unsafe { object.overwrite(slot, function.addr()) });
    });
}

/// Has the loader call `instead` in place of the destructors of the library that holds a static
/// address, and returns those. The library must never be unloaded.
pub fn replace_destructors(address: usize, instead: &'static Destructor) -> &'static [Destructor] {
    let mut replaced: &[Destructor] = &[];
    with_object_at(address, |object| {
        let (list, size) = (object.number(DT_FINI_ARRAY), object.number(DT_FINI_ARRAYSZ));
        for (own, own_size) in object.values(DT_FINI_ARRAY).zip(object.values(DT_FINI_ARRAYSZ)) {
            let offset = std::ptr::from_ref(instead).expose_provenance().wrapping_sub(object.base);
            // SAFETY: the loader reads these two when it is about to run the list, which it has
            // filled with functions.
            unsafe {
                object.overwrite(own_size.addr(), size_of::<Destructor>());
                object.overwrite(own.addr(), offset);
                let count = size / size_of::<Destructor>();
                replaced = std::slice::from_raw_parts((object.base + list) as _, count);
            }
        }
    });
    replaced
}

impl<'a> Loaded<'a> {
    /// The values of the dynamic section's entries that have this tag.
    fn values(&self, tag: u64) -> impl Iterator<Item = *const u64> + use<> {
        let table = self.segments(libc::PT_DYNAMIC).next().unwrap_or_default();
        let entries = (table.start..table.end).step_by(size_of::<Dyn>()).map(|at| at as *const Dyn);
        // SAFETY: the segment is loaded, and holds entries of this type.
        let entries = entries.map(|entry| unsafe { ((*entry).d_tag, &raw const (*entry).d_val) });
        let entries = entries.take_while(|entry| entry.0 != DT_NULL);
        entries.filter(move |entry| entry.0 == tag).map(|entry| entry.1)
    }

    fn numbers(&self, tag: u64) -> impl Iterator<Item = usize> + use<> {
        // SAFETY: the value lies in the dynamic section.
        self.values(tag).map(|value| unsafe { *value } as usize)
    }

    fn number(&self, tag: u64) -> usize {
        self.numbers(tag).next().unwrap_or(0)
    }

    /// The loader adds the base to a table's address only if the dynamic section is writable.
    fn table(&self, tag: u64) -> usize {
        let address = self.number(tag);
        if address < self.base { self.base + address } else { address }
    }

    /// Whether one of its dynamic symbols, or of the libraries that it needs, ends in this name.
    pub(super) fn mentions(&self, name: &CStr) -> bool {
        let (strings, size) = (self.table(DT_STRTAB), self.number(DT_STRSZ));
        // SAFETY: the table is loaded with the object.
        !unsafe { libc::memmem(strings as _, size, name.as_ptr().cast(), name.count_bytes() + 1) }
            .is_null()
    }

    /// # Safety
    /// The object stays loaded while the name is used.
    pub(super) unsafe fn soname(&self) -> Option<&'static CStr> {
        // SAFETY: the caller's promise.
        unsafe { self.names(DT_SONAME) }.next()
    }

    /// # Safety
    /// The object stays loaded while the names are used.
    pub(super) unsafe fn needed(&self) -> impl Iterator<Item = &'static CStr> + use<> {
        // SAFETY: the caller's promise.
        unsafe { self.names(DT_NEEDED) }
    }

    unsafe fn names(&self, tag: u64) -> impl Iterator<Item = &'static CStr> + use<> {
        let strings = self.table(DT_STRTAB);
        // SAFETY: each value is the offset of a C string in that table.
        self.numbers(tag).map(move |at| unsafe { CStr::from_ptr((strings + at) as _) })
    }

    /// The words through which the object calls a function of another's.
    fn slots(&self, name: &'a CStr) -> impl Iterator<Item = usize> + use<'a> {
        self.imports().filter_map(move |(import, slot)| (import == name).then_some(slot))
    }

    /// What the object takes from others, each with a word through which it reaches that.
    pub(super) fn imports(&self) -> impl Iterator<Item = (&'a CStr, usize)> + use<'a> {
        let (base, strings) = (self.base, self.table(DT_STRTAB));
        let symbols = self.table(DT_SYMTAB) as *const Sym;
        let entries = |table, size| {
            let start = self.table(table);
            (start..start + self.number(size)).step_by(size_of::<Rela>())
        };
        // The relocations that name no symbol come first, and may be very many.
        let of_data = entries(DT_RELA, DT_RELASZ).skip(self.number(DT_RELACOUNT));
        of_data.chain(entries(DT_JMPREL, DT_PLTRELSZ)).filter_map(move |entry| {
            // SAFETY: the loader has followed the same tables.
            unsafe {
                let Rela { r_offset, r_info, .. } = *(entry as *const Rela);
                let symbol = &*symbols.add(r_sym(r_info) as usize);
                let is_slot = SLOT_RELOCATIONS.contains(&r_type(r_info)) && symbol.st_shndx == 0;
                let name = || CStr::from_ptr((strings + symbol.st_name as usize) as _);
                is_slot.then(|| (name(), base + r_offset as usize))
            }
        })
    }

    /// Changes a word that the loader wrote, and may have made read-only since. Any other is left.
    ///
    /// # Safety
    /// The object works with the new value.
    unsafe fn overwrite(&self, word: usize, value: usize) {
        let holds = |segment: Span| segment.contains(Span::new(word, size_of::<usize>()));
        let loads = self.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let is_data = (loads.zip(self.segments(libc::PT_LOAD)))
            .any(|(header, segment)| header.p_flags & libc::PF_W != 0 && holds(segment));
        let page = page_size();
        let is_protected = (self.segments(libc::PT_GNU_RELRO))
            .any(|segment| holds(Span { end: segment.end & !(page - 1), ..segment }));
        // SAFETY: the page is the object's, and ends with the rights that it had.
        unsafe {
            let protect = |rights| {
                !is_protected || libc::mprotect((word & !(page - 1)) as _, page, rights) == 0
            };
            if is_data && protect(libc::PROT_READ | libc::PROT_WRITE) {
                AtomicUsize::from_ptr(word as _).store(value, Ordering::Release);
                protect(libc::PROT_READ);
            }
        }
    }
}
