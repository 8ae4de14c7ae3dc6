//! Links a device's images to each other, as the loader links their binaries on the host.
//!
//! A CPU image that uses another library's `declare target` variable or function imports it like any
//! other symbol, and the loader would supply the host's. So each import is looked up as the host
//! would find it, and if that binary's image defines it, the import is bound to that definition.
//!
//! Images start in the order of their binaries' registration, which mostly puts a definition first.
//! Its address is then written into the user's file before loading, and constructors see it too.
//! A definition that starts later, as the executable's do, is stored into its loaded users then.
//! That is too late for constructors, so an image that has some may not depend on one.

use std::ffi::{CStr, CString};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, anyhow, ensure};
use plugin_abi::Address;
use rustc_hash::FxHashMap;

use super::scope::{self, Scope};
use super::{Device, Program, duplicates};
use crate::base::memory::DeviceMemory;
use crate::base::span::Span;
use crate::base::sync::{Mutex, Once, Rank};
use crate::code::image::linkage::{self, Import};
use crate::code::image::variables;
use crate::code::registry;
use crate::device::open::ThreadContext;

/// One program's links to other programs. A program whose definitions it uses is one of its *sources*.
pub struct Links {
    plan: Once<Result<Plan>>,
    /// The imports that an image which has not yet started may define.
    open: Mutex<Vec<Wanted>>,
    /// The sources that started after this program. These references are weak, or programs that use
    /// each other would never be unloaded.
    later_sources: Mutex<Vec<Weak<Program>>>,
    definitions: Once<FxHashMap<CString, Address>>,
}

/// What is settled before the image is loaded.
#[derive(Default)]
struct Plan {
    /// The address to bind each import to, by the import's index.
    addresses: Vec<(usize, Address)>,
    sources: Vec<Arc<Program>>,
    /// The places where the image names host libraries that it no longer uses. They are removed, since
    /// `offload check` and a replay load the image in a process that may not be able to load them.
    unneeded: Vec<usize>,
    open: Vec<Wanted>,
    /// A name that is known to be defined by an image that starts later.
    awaited: Option<CString>,
    function_statics: Vec<(CString, Address)>,
}

#[derive(Clone)]
struct Wanted {
    import: Import,
    /// The address that the name has for the host's code, if it has one.
    host: Option<Address>,
    is_in_executable: bool,
}

impl Wanted {
    fn is_held_by(&self, program: &Program) -> bool {
        self.host.is_some_and(|host| holds(program, host))
    }

    /// The executable may hold a copy of a library's variable, or a stub for its function.
    fn may_come_from(&self, program: &Program) -> bool {
        self.is_held_by(program)
            || self.is_in_executable && program.binary.is_permanent
            || self.host.is_none() && !self.import.is_weak
    }
}

fn holds(program: &Program, address: Address) -> bool {
    program.binary.memory.contains(Span::new(address, 1))
}

impl Links {
    pub fn new() -> Self {
        Self {
            plan: Once::new(),
            open: Mutex::new(Rank::Leaf, Vec::new()),
            later_sources: Mutex::new(Rank::Leaf, Vec::new()),
            definitions: Once::new(),
        }
    }

    fn plan(&self) -> Option<&Plan> {
        self.plan.get()?.as_ref().ok()
    }

    /// See [`duplicates::function_statics`].
    pub fn function_statics(&self) -> &[(CString, Address)] {
        self.plan().map_or(&[], |plan| &plan.function_statics)
    }

    /// Edits a CPU image for loading.
    pub fn apply(&self, image: &mut [u8]) -> Result<()> {
        let Some(plan) = self.plan() else { return Ok(()) };
        self.drop_unneeded(image);
        let edited = linkage::bind(image, &plan.addresses).and(linkage::mark_origin(image));
        let edited = if plan.open.is_empty() { edited } else { linkage::keep_writable(image) };
        self.open.lock().clone_from(&plan.open);
        edited.context("the image is damaged")
    }

    fn drop_unneeded(&self, image: &mut [u8]) {
        let places = self.plan().into_iter().flat_map(|plan| &plan.unneeded);
        places.for_each(|&place| linkage::drop_library(image, place));
    }

    /// A name that this program or one of its sources imports from an image that has yet to start.
    fn awaited(&self) -> Option<CString> {
        let plan = self.plan()?;
        let name = plan.awaited.as_ref()?;
        let is_open = self.open.lock().iter().any(|wanted| wanted.import.name == *name);
        let of_sources = || plan.sources.iter().find_map(|source| source.links.awaited());
        is_open.then(|| name.clone()).or_else(of_sources)
    }

    fn sources(&self) -> Vec<Arc<Program>> {
        let later = self.later_sources.lock().clone();
        let earlier = self.plan().into_iter().flat_map(|plan| plan.sources.iter().cloned());
        earlier.chain(later.iter().filter_map(Weak::upgrade)).collect()
    }
}

impl Program {
    /// Finds the definitions of an image's imports. It uses the loader, so it runs under no lock.
    pub(super) fn plan_links(&self, device: &Device, image: &Mutex<Vec<u8>>) -> Result<()> {
        let plan = self.links.plan.get_or_load(|| self.make_plan(device, image));
        plan.as_ref().map(drop).map_err(|error| anyhow!("{error:#}"))
    }

    fn make_plan(&self, device: &Device, image: &Mutex<Vec<u8>>) -> Result<Plan> {
        let binaries = registry::snapshot().1;
        let programs =
            binaries.iter().filter_map(|binary| binary.while_open(|_| device.program_of(binary)));
        let others: Vec<_> = programs.filter(|other| !other.is_of(&self.binary)).collect();
        // The executable registers after all the libraries that it can use.
        let executable = scope::executable();
        let is_executable = self.binary.memory == executable;
        let statics = variables::function_statics(&image.lock());
        let function_statics = duplicates::function_statics(statics, self.binary.address);
        let mut plan = Plan { function_statics, ..Plan::default() };
        if is_executable && others.is_empty() {
            return Ok(plan);
        }
        let (imports, needed, is_for_cpu) = {
            let image = image.lock();
            (
                linkage::imports(&image),
                linkage::needed_libraries(&image),
                linkage::is_for_cpu(&image),
            )
        };
        let needed = needed.unwrap_or_default();
        let scope = Scope::of_libraries(needed.iter().map(|(name, _)| &**name));
        let mut left_to_loader = Vec::new();
        for import in imports {
            let host = scope.find(&import.name);
            let is_in_executable = host.is_some_and(|host| executable.contains(Span::new(host, 1)));
            let wanted = Wanted { import, host, is_in_executable };
            let holder = others.iter().find(|other| wanted.is_held_by(other));
            let mut candidates =
                holder.into_iter().chain(others.iter().filter(|other| wanted.may_come_from(other)));
            let found = candidates
                .find_map(|other| Some((other, other.definition(device, &wanted.import.name)?)));
            let Some((source, offset)) = found else {
                let is_copy = || is_in_executable && scope.is_in_libraries(&wanted.import.name);
                if is_for_cpu && holder.is_some() && !is_copy() {
                    check_host_version_serves(&wanted.import.name)?;
                }
                left_to_loader.extend(host);
                plan.open
                    .extend((is_for_cpu && !is_executable && holder.is_none()).then_some(wanted));
                continue;
            };
            ensure!(
                is_for_cpu,
                "its device code uses `{}` from another shared library, and a GPU's images cannot be linked to each other\n  \
                 help: link the code that defines it into the same file, as an object or a static library",
                wanted.import.name.to_string_lossy()
            );
            if source.has_started() {
                plan.addresses.push((wanted.import.index, source.origin()? + offset));
                plan.sources.push(source.clone());
                plan.awaited = plan.awaited.or_else(|| source.links.awaited());
            } else {
                plan.addresses.push((wanted.import.index, host.unwrap_or(0)));
                plan.awaited = Some(wanted.import.name.clone());
                plan.open.push(wanted);
            }
        }
        if let Some(name) = &plan.awaited {
            ensure!(
                !variables::has_constructors(&image.lock()),
                "a library has device constructors, and its device code can reach `{}`, which is loaded after they run\n  \
                 help: define that in a library which this one links to, or do the constructors' work in a target region",
                name.to_string_lossy()
            );
        }
        let is_unneeded = |(name, _): &&(CString, Option<usize>)| {
            let library = scope::address_in_library(name)
                .and_then(|address| others.iter().find(|other| holds(other, address)));
            library.is_some_and(|library| !left_to_loader.iter().any(|&host| holds(library, host)))
        };
        plan.unneeded.extend(needed.iter().filter(is_unneeded).filter_map(|&(_, place)| place));
        Ok(plan)
    }

    /// Gives the programs that started earlier what they use of this one, which has just started.
    pub(super) fn link_earlier_users(
        self: &Arc<Self>,
        device: &Device,
        context: &mut ThreadContext,
    ) -> Result<()> {
        for user in device.programs().iter().filter(|user| user.has_started()) {
            let offered = |wanted: &&Wanted| wanted.may_come_from(self);
            let open: Vec<_> = user.links.open.lock().iter().filter(offered).cloned().collect();
            for Wanted { import, .. } in open {
                let Some(offset) = self.definition(device, &import.name) else { continue };
                let Some(image) = user.image(device)? else { break };
                for (place, addend) in linkage::uses(&image, &import) {
                    let address = (self.origin()? + offset).wrapping_add_signed(addend);
                    // SAFETY: the image says that it stores this import's address there.
                    let word =
                        unsafe { DeviceMemory::at(user.origin()? + place, size_of_val(&address)) };
                    context.work.queue.write(word, &[address])?;
                }
                user.links.later_sources.lock().push(Arc::downgrade(self));
                user.links.open.lock().retain(|wanted| wanted.import.index != import.index);
            }
        }
        Ok(())
    }

    /// The image as a recording holds it, beside those of its [`Self::linked_programs`].
    pub fn linked_image(&self, device: &Device) -> Result<Option<Vec<u8>>> {
        let mut image = self.image(device)?;
        image.iter_mut().for_each(|image| self.links.drop_unneeded(image));
        Ok(image)
    }

    /// The other programs whose code and variables this one's kernels can reach, in order of start.
    pub fn linked_programs(self: &Arc<Self>, device: &Device) -> Vec<Arc<Self>> {
        let (mut reached, mut pending) = (Vec::new(), self.links.sources());
        while let Some(next) = pending.pop() {
            if !Arc::ptr_eq(&next, self) && !reached.contains(&Arc::as_ptr(&next)) {
                reached.push(Arc::as_ptr(&next));
                pending.extend(next.links.sources());
            }
        }
        device.programs().into_iter().filter(|one| reached.contains(&Arc::as_ptr(one))).collect()
    }

    /// The address in the image's file at which this program defines `name`.
    fn definition(&self, device: &Device, name: &CStr) -> Option<Address> {
        // If the image cannot be read, that is reported when its own program is installed.
        let read = || linkage::definitions(&self.image(device).ok().flatten().unwrap_or_default());
        self.links.definitions.get_or_init(read).get(name).copied()
    }

    fn origin(&self) -> Result<Address> {
        let origin = self.global(linkage::ORIGIN)?.context(
            "its device code uses another shared library's, and this device's plugin does not say where an image is loaded",
        )?;
        Ok(origin.address)
    }
}

/// Refuses to let device code import the host's version of a name. That version would use the host's
/// variables, and believe that it ran on the host.
fn check_host_version_serves(name: &CStr) -> Result<()> {
    // Any library may hold a copy of what the compilers and their libraries supply.
    const SUPPLIED: [&str; 12] = [
        "__",
        "_Fortran",
        "_Zn",
        "_Zd",
        "_ZSt",
        "_ZNSt",
        "_ZNKSt",
        "_ZTI",
        "_ZTS",
        "_ZTVSt",
        "_ZTVNSt",
        "_ZTVN10__cxxabi",
    ];
    let text = name.to_string_lossy();
    ensure!(
        SUPPLIED.iter().any(|prefix| text.starts_with(prefix)) || scope::is_in_c_library(name),
        "its device code uses `{text}` from a file whose device image lacks it\n  \
         help: make it `declare target` there, and link that file without -s or -foffload-lto"
    );
    Ok(())
}
