//! Questions about what the dynamic loader has loaded, and about who is calling.

mod dynamic;
pub mod libomp;
mod users;

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};

pub use self::dynamic::{objects, program_cancels_threads, redirect, redirect_in};
pub use self::users::users_of;
use crate::base::span::Span;

/// The executable or a library.
#[derive(Default)]
pub struct Object {
    pub span: Span,
    /// The object is the executable, or a library that was loaded with it, and so is never unloaded.
    pub is_permanent: bool,
}

/// The object that holds a static address.
pub fn object_at(address: usize) -> Option<Object> {
    // The executable comes first, and a library after the first object that needs it.
    let mut needed: Option<Vec<&CStr>> = None;
    let mut found = None;
    for_each_object(&mut |object| {
        let is_permanent = needed
            .as_mut()
            .is_none_or(|needed| needed.extract_if(.., |name| object.has_name(name)).count() > 0);
        let span = object.span();
        if span.contains(Span::new(address, 1)) {
            found = Some(Object { span, is_permanent });
            return ControlFlow::Break(());
        }
        if is_permanent {
            // SAFETY: the object is never unloaded.
            needed.get_or_insert_default().extend(unsafe { object.needed() });
        }
        ControlFlow::Continue(())
    });
    found
}

/// Where the object that holds a static address has its variables, which is its last segment.
pub fn variables_at(address: usize) -> Option<Span> {
    let mut last = None;
    with_object_at(address, |object| last = object.segments(libc::PT_LOAD).last());
    last
}

/// The files that were loaded for the needs of the object that holds a static address.
pub fn files_needed_at(address: usize) -> Vec<PathBuf> {
    let mut needed: Vec<CString> = Vec::new();
    for_each_object(&mut |object| {
        if object.span().contains(Span::new(address, 1)) {
            // SAFETY: the names are copied during the walk, which keeps the object loaded.
            needed.extend(unsafe { object.needed() }.map(CString::from));
        }
        ControlFlow::Continue(())
    });
    let mut files = Vec::new();
    for_each_object(&mut |object| {
        if needed.iter().any(|name| object.has_name(name)) {
            files.push(PathBuf::from(OsStr::from_bytes(object.path)));
        }
        ControlFlow::Continue(())
    });
    files.iter().filter_map(|file| file.canonicalize().ok()).collect()
}

/// Whether an object that needs libomp has a dynamic symbol of this name.
pub fn any_libomp_user_names(symbol: &CStr) -> bool {
    let (mut found, mut soname) = (false, None);
    // SAFETY: libomp is never unloaded.
    libomp::known_address().inspect(|&at| with_object_at(at, |it| soname = unsafe { it.soname() }));
    // A libomp that was preloaded serves those that asked for it under another name.
    let is_libomp = |name: &CStr| Some(name) == soname || name.to_bytes().starts_with(b"libomp.");
    for_each_object(&mut |object| {
        // SAFETY: the walk keeps the object loaded.
        found = unsafe { object.needed() }.any(is_libomp) && object.mentions(symbol);
        if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    found
}

/// Whether a variable of the object that holds a static address has this value.
pub fn has_stored(address: usize, value: usize) -> bool {
    let mut found = false;
    with_object_at(address, |object| {
        let loads = object.headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let data =
            loads.zip(object.segments(libc::PT_LOAD)).filter(|it| it.0.p_flags & libc::PF_W != 0);
        let size = size_of::<usize>();
        let mut words = data.flat_map(|(_, span)| span.start.div_ceil(size)..span.end / size);
        // SAFETY: the word lies in a loaded segment, which other threads may be writing.
        found =
            words.any(|word| unsafe { ((word * size) as *const usize).read_volatile() } == value);
    });
    found
}

/// The file that holds a static address, and the address as that file has it.
pub fn file_at(address: usize) -> Option<(PathBuf, usize)> {
    let mut found = None;
    for_each_object(&mut |object| {
        if !object.span().contains(Span::new(address, 1)) {
            return ControlFlow::Continue(());
        }
        found = Some((PathBuf::from(OsStr::from_bytes(object.path)), address - object.base));
        ControlFlow::Break(())
    });
    // The executable has no name there.
    let (path, address) = found?;
    let path =
        if path.as_os_str().is_empty() { std::env::current_exe() } else { path.canonicalize() };
    Some((path.ok()?, address))
}

/// The folder of the runtime's file. The loader made the path absolute when it opened that, so a later
/// `chdir` is harmless. Links are followed, so that a link to the runtime finds the plugins too.
pub fn runtime_folder() -> Result<PathBuf> {
    const RTLD_DL_LINKMAP: libc::c_int = 2;
    let mut origin = [0u8; libc::PATH_MAX as usize + 1];
    // SAFETY: `Dl_info` is plain data. glibc's link map is the library's handle, its name is a C
    // string, and the origin is at most `PATH_MAX` long.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let mut library = std::ptr::null_mut();
        let found = libc::dladdr1(
            runtime_folder as *const libc::c_void,
            &raw mut info,
            &raw mut library,
            RTLD_DL_LINKMAP,
        ) != 0
            && libc::dlinfo(library, libc::RTLD_DI_ORIGIN, origin.as_mut_ptr().cast()) == 0;
        ensure!(found, "the loader does not know where the runtime is");
        CStr::from_ptr(info.dli_fname)
    };
    let path = |text: &CStr| PathBuf::from(OsStr::from_bytes(text.to_bytes()));
    let file =
        path(CStr::from_bytes_until_nul(&origin)?).join(path(file).file_name().unwrap_or_default());
    let mut folder = file.canonicalize().unwrap_or(file);
    folder.pop();
    Ok(folder)
}

struct Loaded<'a> {
    base: usize,
    path: &'a [u8],
    headers: &'a [libc::Elf64_Phdr],
    /// How many objects the process has ever loaded.
    loads: u64,
}

impl Loaded<'_> {
    fn segments(&self, kind: u32) -> impl Iterator<Item = Span> {
        let headers = self.headers.iter().filter(move |header| header.p_type == kind);
        headers.map(|header| {
            Span::new(self.base.wrapping_add(header.p_vaddr as usize), header.p_memsz as usize)
        })
    }

    fn span(&self) -> Span {
        let join = |first: Span, next: Span| Span { end: next.end, ..first };
        self.segments(libc::PT_LOAD).reduce(join).unwrap_or_default()
    }

    fn has_name(&self, name: &CStr) -> bool {
        let folder = self.path.strip_suffix(name.to_bytes());
        folder.is_some_and(|folder| folder.is_empty() || folder.ends_with(b"/"))
    }
}

fn with_object_at(address: usize, mut visit: impl FnMut(Loaded)) {
    for_each_object(&mut |object| {
        if !object.span().contains(Span::new(address, 1)) {
            return ControlFlow::Continue(());
        }
        visit(object);
        ControlFlow::Break(())
    });
}

type Visit<'a> = &'a mut dyn FnMut(Loaded) -> ControlFlow<()>;

fn for_each_object(mut visit: Visit) {
    unsafe extern "C" fn step(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given.
        unsafe {
            let info = &*info;
            let object = Loaded {
                base: info.dlpi_addr as usize,
                path: CStr::from_ptr(info.dlpi_name).to_bytes(),
                headers: std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                loads: info.dlpi_adds,
            };
            (*visit.cast::<Visit>())(object).is_break().into()
        }
    }
    // SAFETY: `step` reads the pointer as what it is.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

/// Makes `dlclose` leave the library that holds a static address in memory.
pub fn keep_loaded(address: usize) {
    // SAFETY: `Dl_info` is plain data, and its name is that of a library that is loaded already.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(address as *const c_void, &raw mut info) != 0 {
            libc::dlopen(info.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        }
    }
}

/// Whether the running exit handler was called by `exit`. `dlclose` calls the same handler through
/// `__cxa_finalize`, and may do so during `exit`, so only the stack can tell.
pub fn is_called_by_exit() -> bool {
    unsafe extern "C" {
        fn __cxa_finalize(owner: *const c_void);
    }
    let [exit, finalize] = [libc::exit as *const (), __cxa_finalize as _].map(<*const ()>::addr);
    find_frame(&|frame| [exit, finalize].contains(&frame.function))
        .is_some_and(|frame| frame.function == exit)
}

pub struct Frame {
    pub function: usize,
    pub return_address: usize,
    /// Where its part of the stack starts, and that of the function that it called ends.
    pub stack: usize,
}

/// If an address is in the frame of one of this thread's callers, where that frame ends.
pub fn end_of_frame_at(address: usize) -> Option<usize> {
    let is_above = address > (&raw const address).addr();
    is_above.then(|| Some(find_frame(&|frame| frame.stack > address)?.stack))?
}

/// The innermost such frame on this thread's stack.
pub fn find_frame(is_wanted: &dyn Fn(&Frame) -> bool) -> Option<Frame> {
    type Search<'a> = (&'a dyn Fn(&Frame) -> bool, Option<Frame>);
    type Step = unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int;
    unsafe extern "C" {
        fn _Unwind_Backtrace(step: Step, search: *mut c_void) -> c_int;
        fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
        fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
    }
    unsafe extern "C" fn step(frame: *mut c_void, search: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes a live frame, and the pointer that it was given.
        let (frame, (is_wanted, found)) = unsafe {
            let (function, stack) = (_Unwind_GetRegionStart(frame), _Unwind_GetCFA(frame));
            (
                Frame { function, return_address: _Unwind_GetIP(frame), stack },
                &mut *search.cast::<Search>(),
            )
        };
        *found = Some(frame).filter(is_wanted);
        // Any answer but zero ends the walk.
        found.is_some().into()
    }
    let mut search: Search = (is_wanted, None);
    // SAFETY: the walk only reads the stack, and `step` reads the pointer as what it is.
    unsafe { _Unwind_Backtrace(step, (&raw mut search).cast()) };
    search.1
}
