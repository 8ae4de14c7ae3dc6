//! Supplies the places and names that compilers leave out of their calls.
//!
//! flang gives a data construct `FIRModule` for its file, a kernel no place at all, and an
//! implicitly mapped variable no name. All three are in the debug information. And every compiler
//! names a mapper's components in the mapper's own terms, such as `v.data[0:v.n]`.
//!
//! The runtime calls in here once it has decoded a construct's items. The answers are strings in the
//! compilers' own format, which then pass through the runtime like any other. They are never freed.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char};
use std::path::PathBuf;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Mutex, PoisonError};

use offload_formats::observer::{Event, FortranItem, Location, Name, RSliceMut, RStr};
use offload_symbols::kernels::{self, Kernel};
use offload_symbols::lines::Objects;
use offload_symbols::names::origin_of_kernel;
use plugin_abi::Address;
use rustc_hash::FxHashMap;

use crate::{parameters, runtime};

/// Enough to get past the runtime.
const FRAMES: usize = 64;

#[derive(Default)]
struct Names {
    /// For each name that [`name_component`] has made, the name of the program's variable.
    variables: FxHashMap<Name, Name>,
    loaded: Loaded,
}

/// What holds only until a library is closed.
#[derive(Default)]
struct Loaded {
    objects: Objects,
    debug_kernels: FxHashMap<PathBuf, HashMap<String, Kernel>>,
    kernels: FxHashMap<Address, KernelNames>,
    places: FxHashMap<Location, Location>,
    components: FxHashMap<[Name; 2], Name>,
}

struct KernelNames {
    location: Option<Location>,
    /// For each parameter, its name, and the address at which alone that holds.
    parameters: Vec<Option<(Name, Option<Address>)>>,
}

/// Never freed. The child of a fork starts again, because another thread may have held the lock.
static NAMES: AtomicPtr<Mutex<Names>> = AtomicPtr::new(std::ptr::null_mut());

pub fn start() {
    let new = Box::into_raw(Box::default());
    let _ = NAMES.compare_exchange(std::ptr::null_mut(), new, Ordering::AcqRel, Ordering::Acquire);
}

#[inline]
pub fn observe(event: &Event) {
    match event {
        Event::ImageUnloaded => with(|names| names.loaded = Loaded::default()),
        Event::AfterFork { is_child: true } => {
            NAMES.store(Box::into_raw(Box::default()), Ordering::Release);
        }
        _ => {}
    }
}

fn with<T>(work: impl FnOnce(&mut Names) -> T) -> T {
    // SAFETY: `start` has made it point to a box that is never freed.
    let mutex = unsafe { &*NAMES.load(Ordering::Acquire) };
    work(&mut mutex.lock().unwrap_or_else(PoisonError::into_inner))
}

pub extern "C" fn name_component(variable: Name, component: Name) -> Name {
    with(|names| names.component(variable, component))
}

pub extern "C" fn variable_of(name: Name) -> Name {
    with(|names| names.variables.get(&name).copied().filter(|&it| is_named(it)).unwrap_or(name))
}

pub extern "C" fn complete_fortran(
    kernel: RStr,
    id: Address,
    location: Location,
    mut items: RSliceMut<FortranItem>,
) -> Location {
    with(|names| match id {
        0 => names.loaded.data_construct(location),
        _ => names.kernel(&kernel, id, &mut items).unwrap_or(location),
    })
}

fn is_named(name: Name) -> bool {
    runtime::own_spelling_of(name).is_some()
}

impl Names {
    /// The component keeps its text, by which the runtime may map it. Only its address is new.
    fn component(&mut self, variable: Name, component: Name) -> Name {
        if component == variable || component == Name::default() {
            return component;
        }
        // Mappers may be nested.
        let variable = self.variables.get(&variable).copied().unwrap_or(variable);
        *self.loaded.components.entry([variable, component]).or_insert_with(|| {
            let name = copy(component);
            self.variables.insert(name, copy(variable));
            name
        })
    }

    fn kernel(&mut self, name: &str, id: Address, items: &mut [FortranItem]) -> Option<Location> {
        if !self.loaded.kernels.contains_key(&id) {
            let names = self.loaded.look_up_kernel(name, id, items);
            self.loaded.kernels.insert(id, names);
        }
        let variables = items.chunk_by_mut(|_, next| !next.is_parameter);
        for (position, items) in variables.filter(|items| items[0].is_parameter).enumerate() {
            let found = self.loaded.kernels[&id].parameters.get(position).copied().flatten();
            let found = found.filter(|(_, only)| only.is_none_or(|at| at == items[0].address));
            let Some((name, _)) = found else { continue };
            for item in items {
                match self.variables.get(&item.name) {
                    Some(&variable) if is_named(variable) => {}
                    Some(_) => item.name = self.component(name, item.name),
                    // Implicit data may bear the text of some other clause for the same variable.
                    None if item.is_implicit || !is_named(item.name) => item.name = name,
                    None => {}
                }
            }
        }
        self.loaded.kernels[&id].location
    }
}

impl Loaded {
    fn look_up_kernel(&mut self, name: &str, id: Address, items: &[FortranItem]) -> KernelNames {
        let object = runtime::object_at(id).unwrap_or_default().0;
        let kernels = self.debug_kernels.entry(object).or_insert_with_key(|it| kernels::read(it));
        let kernel = kernels.get(name);
        let file = kernel.and_then(|kernel| Some(kernel.file.as_ref()?.to_string_lossy()));
        let location = file.as_ref().zip(origin_of_kernel(name));
        let location =
            location.map(|(file, (function, line))| new_location(file, &function, line, 1));

        let items: Vec<_> = items.iter().filter(|item| item.is_parameter).collect();
        let mut symbol_of = |address| {
            let (object, address) = runtime::object_at(address)?;
            self.objects.symbol_at(&object, address as u64).map(String::from)
        };
        let arguments = items.iter().map(|&item| parameters::Argument {
            item,
            text: runtime::own_spelling_of(item.name).map(|spelling| spelling.text.into()),
            symbol: if item.is_literal { None } else { symbol_of(item.address) },
        });
        let known = kernel.map_or(&[][..], |kernel| &kernel.parameters);
        let found = parameters::name(name, &Vec::from_iter(arguments), known);
        // A Fortran name is known by the slash that starts its file.
        let file = file.unwrap_or_default();
        let file = file.trim_start_matches('/');
        let names = found.into_iter().zip(items).map(|(found, item)| {
            let parameters::Found { name, is_of_address } = found?;
            Some((
                Name(keep(format!(";/{file};{name};0;0;;"))),
                is_of_address.then_some(item.address),
            ))
        });
        KernelNames { location, parameters: names.collect() }
    }

    /// The file is that of the call on this thread's stack.
    fn data_construct(&mut self, location: Location) -> Location {
        *self.places.entry(location).or_insert_with(|| {
            let place = runtime::place_of(location).filter(|place| place.file == "FIRModule");
            let mut complete = |place: offload_formats::observer::Place| {
                let (own, mut addresses) = (runtime::object_at(location.0)?.0, [0; FRAMES]);
                let frames = runtime::call_stack(&mut addresses).iter();
                let mut frames = frames.filter_map(|address| runtime::object_at(address - 1));
                let (_, address) = frames.find(|(object, _)| *object == own)?;
                let calls = self.objects.calls_at(&own, address as u64);
                let call = calls.into_iter().find(|call| call.file.is_some())?;
                Some(new_location(&call.file?, &call.function?, place.line, place.column))
            };
            place.and_then(&mut complete).unwrap_or(location)
        })
    }
}

fn keep(text: String) -> Address {
    CString::new(text).unwrap_or_default().into_raw() as Address
}

fn copy(name: Name) -> Name {
    if name == Name::default() {
        return name;
    }
    // SAFETY: the runtime passes a C string of the construct that it is running.
    Name(unsafe { CStr::from_ptr(name.0 as *const c_char) }.to_owned().into_raw() as Address)
}

fn new_location(file: &str, function: &str, line: u32, column: u32) -> Location {
    /// The compiler's `ident_t`.
    #[repr(C)]
    struct Ident([i32; 4], Address);
    let text = keep(format!(";{file};{function};{line};{column};;"));
    Location(Box::into_raw(Box::new(Ident([0; 4], text))) as Address)
}
