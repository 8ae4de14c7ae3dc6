//! Shows the checker the buffers of the program's MPI calls, before it passes each call on.
//!
//! The checker may answer with another address for a buffer, at which the host can use device memory.
//! So any MPI library acts as if it were GPU-aware. Handles are only passed along, which works for
//! Open MPI's pointers and MPICH's integers alike.

mod functions;

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use offload_formats::host::MessageBuffer;

use crate::listeners;

type Arguments = [usize; 12];

/// One buffer of a function. Its numbers are positions among the arguments.
#[derive(Clone, Copy)]
struct Buffer {
    address: usize,
    count: Count,
    datatype: usize,
    reads: bool,
    writes: bool,
    /// It is also read if the first argument is `MPI_IN_PLACE`.
    may_be_in_place: bool,
    when: When,
}

#[derive(Clone, Copy)]
enum Count {
    One(usize),
    /// So many for each rank.
    PerRank(usize),
    /// An array of counts, followed by an array of displacements.
    Varying(usize),
    Unknown,
}

/// When a buffer is used, by the argument that holds a rank.
#[derive(Clone, Copy)]
enum When {
    Always,
    /// Unless the rank is `MPI_PROC_NULL`.
    Destination(usize),
    /// Likewise, where it may also be `MPI_ANY_SOURCE`.
    AnySource(usize),
    Root(usize),
    NotRoot(usize),
}

/// `MPI_IN_PLACE` in Open MPI and in MPICH.
const IN_PLACE: [usize; 2] = [1, usize::MAX];

/// A function of the MPI library.
struct Function {
    /// It ends in a NUL.
    symbol: &'static str,
    address: AtomicPtr<c_void>,
}

impl Function {
    const fn new(symbol: &'static str) -> Self {
        Self { symbol, address: AtomicPtr::new(null_mut()) }
    }

    /// Returns its status, if it exists.
    unsafe fn call(&self, arguments: &[usize]) -> Option<c_int> {
        #[rustfmt::skip]
        type Any = unsafe extern "C-unwind" fn(
            usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize, usize,
        ) -> c_int;
        if self.address.load(Ordering::Acquire).is_null() {
            let symbol = CStr::from_bytes_with_nul(self.symbol.as_bytes()).ok()?;
            self.address.store(find(symbol), Ordering::Release);
        }
        let [a, b, c, d, e, f, g, h, i, j, k, l] =
            std::array::from_fn(|index| arguments.get(index).copied().unwrap_or_default());
        // SAFETY: the caller passes the arguments that the function takes.
        unsafe {
            let address = self.address.load(Ordering::Acquire);
            Some(std::mem::transmute::<*mut c_void, Option<Any>>(address)?(
                a, b, c, d, e, f, g, h, i, j, k, l,
            ))
        }
    }

    /// Calls a function that takes a handle, and stores one or two results.
    unsafe fn ask<T: Default>(&self, handle: usize) -> Option<[T; 2]> {
        let mut results = <[T; 2]>::default();
        let [first, second] = results.each_mut().map(|result| &raw mut *result as usize);
        // SAFETY: the caller's promise.
        (unsafe { self.call(&[handle, first, second]) }? == 0).then_some(results)
    }

    unsafe fn intercept(
        &self,
        arguments: Arguments,
        communicator: Option<usize>,
        buffers: &[Buffer],
    ) -> c_int {
        let mut changed = arguments;
        let function = self.symbol.trim_start_matches('P').trim_end_matches('\0');
        for buffer in buffers {
            let address = arguments[buffer.address];
            let Some(listeners) =
                listeners().filter(|_| address != 0 && !IN_PLACE.contains(&address))
            else {
                continue;
            };
            let is_in_place = buffer.may_be_in_place && IN_PLACE.contains(&arguments[0]);
            let mut show = |bytes: std::ops::Range<isize>, is_dense| {
                let bytes = address.wrapping_add_signed(bytes.start)
                    ..address.wrapping_add_signed(bytes.end);
                changed[buffer.address] =
                    address.wrapping_add_signed((listeners.message)(&MessageBuffer {
                        function: function.into(),
                        address,
                        bytes: bytes.into(),
                        is_dense,
                        writes_later: buffer.writes && functions::returns_early(function),
                        reads: buffer.reads || is_in_place,
                        writes: buffer.writes,
                    }));
            };
            // SAFETY: the caller's promise.
            if unsafe { buffer.visit(&arguments, communicator, &mut show) }.is_none() {
                show(0..0, false);
            }
        }
        // SAFETY: the caller's promise.
        let status = unsafe { self.call(&changed) };
        listeners().filter(|_| changed != arguments).inspect(|it| (it.message_ended)());
        status.expect("the program calls MPI, but has no MPI library")
    }
}

impl Buffer {
    /// Shows each piece that the call uses, as offsets from the buffer's address, with whether the
    /// piece has no gaps. `None` means that they are not known.
    unsafe fn visit(
        &self,
        arguments: &Arguments,
        communicator: Option<usize>,
        show: &mut impl FnMut(std::ops::Range<isize>, bool),
    ) -> Option<()> {
        static IS_INTER: Function = Function::new("PMPI_Comm_test_inter\0");
        static RANK: Function = Function::new("PMPI_Comm_rank\0");
        static RANKS: Function = Function::new("PMPI_Comm_size\0");
        static SIZE: Function = Function::new("PMPI_Type_size\0");
        static EXTENT: Function = Function::new("PMPI_Type_get_extent\0");
        static TRUE_EXTENT: Function = Function::new("PMPI_Type_get_true_extent\0");
        let number = |position: usize| arguments[position] as c_int;
        // SAFETY: the handles and arrays are those that the call itself is going to use.
        unsafe {
            let about_group =
                |function: &Function| Some(function.ask::<c_int>(arguments[communicator?])?[0]);
            // Between two groups, the arguments have other meanings.
            if communicator.is_some() && about_group(&IS_INTER)? != 0 {
                return None;
            }
            let is_used = match self.when {
                When::Always => true,
                When::Destination(rank) => number(rank) >= 0,
                When::AnySource(rank) => number(rank) >= 0 || number(rank) == any_source(),
                When::Root(root) => about_group(&RANK)? == number(root),
                When::NotRoot(root) => about_group(&RANK)? != number(root),
            };
            let mut piece = |first: c_int, count: isize| {
                if count > 0 {
                    let datatype = arguments[self.datatype];
                    let [size, _] = SIZE.ask::<c_int>(datatype)?;
                    let [_, stride] = EXTENT.ask::<isize>(datatype)?;
                    let [offset, width] = TRUE_EXTENT.ask::<isize>(datatype)?;
                    let start = offset + first as isize * stride;
                    let last = start + (count - 1) * stride;
                    let bytes = start.min(last)..start.max(last) + width;
                    show(bytes.clone(), bytes.len() as isize == count * size as isize);
                }
                Some(())
            };
            match self.count {
                _ if !is_used => Some(()),
                Count::One(count) => piece(0, number(count) as isize),
                Count::PerRank(count) => {
                    piece(0, number(count) as isize * about_group(&RANKS)? as isize)
                }
                Count::Varying(counts) => (0..about_group(&RANKS)? as usize).try_for_each(|rank| {
                    let entry = |array: usize| *(arguments[array] as *const c_int).add(rank);
                    piece(entry(counts + 1), entry(counts) as isize)
                }),
                Count::Unknown => None,
            }
        }
    }
}

/// The value of `MPI_ANY_SOURCE`.
fn any_source() -> c_int {
    static IS_OPEN_MPI: std::sync::OnceLock<bool> = std::sync::OnceLock::new();
    if *IS_OPEN_MPI.get_or_init(|| !find(c"ompi_mpi_comm_world").is_null()) { -1 } else { -2 }
}

/// Looks a name up in the libraries after this one, even those that were opened with `RTLD_LOCAL`, as
/// Python opens its modules.
fn find(symbol: &CStr) -> *mut c_void {
    unsafe extern "C" fn add(
        library: *mut libc::dl_phdr_info,
        _: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: glibc passes a library that has a name, and the list below.
        unsafe {
            (*paths.cast::<Vec<CString>>()).push(CStr::from_ptr((*library).dlpi_name).into())
        };
        0
    }
    // SAFETY: it only looks names up, and clears the message that the program must not find. The
    // library that has the name stays open.
    unsafe {
        let mut address = libc::dlsym(libc::RTLD_NEXT, symbol.as_ptr());
        if address.is_null() {
            let (own, mut paths) =
                (libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()), Vec::<CString>::new());
            libc::dl_iterate_phdr(Some(add), (&raw mut paths).cast());
            let in_library = |path: &CString| {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                let address = libc::dlsym(library.as_mut()?, symbol.as_ptr());
                (!address.is_null() && address != own).then_some(address).or_else(|| {
                    libc::dlclose(library);
                    None
                })
            };
            address = paths.iter().find_map(in_library).unwrap_or_default();
            libc::dlerror();
        }
        address
    }
}
