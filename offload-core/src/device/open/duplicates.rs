//! Variables that several images define, such as a C++ `inline` variable or a function's `static`.
//!
//! The host has one such variable, but each image's code is fixed to a copy of its own, and only
//! the first copy is mapped. So before and after a kernel that can reach a later copy, whichever
//! copy has changed is written to the others. That cannot serve a kernel that changes the variable
//! and reaches two copies, or two copies that change at once, and these are errors.

use std::ffi::{CStr, CString};

use anyhow::{Result, ensure};
use plugin_abi::Address;
use rustc_hash::FxHashMap;

use super::scope::Scope;
use crate::base::item::{Item, MapType};
use crate::base::memory::DeviceMemory;
use crate::base::sync::{Mutex, Once, Rank};
use crate::code::image::variables::{self, Writable};
use crate::memory::transfer::WorkQueue;

const HELP: &str = "help: define it in one library and declare it `extern` elsewhere, \
                    or make it a constant";

/// One device's variables, by their addresses on the host.
pub struct Duplicates(Mutex<FxHashMap<Address, Variable>>);

#[derive(Default)]
struct Variable {
    name: String,
    /// Each copy, with the id of the program that holds it. The first is the one that is mapped.
    copies: Vec<(usize, DeviceMemory)>,
    /// What all copies held when they were last made equal. Empty while there is only one.
    agreed: Vec<u8>,
}

/// The variables of which one kernel can reach a copy other than the mapped one. Each comes with
/// whether the kernel can reach more than one copy.
pub struct Reached {
    of: &'static Duplicates,
    variables: Vec<(Address, bool)>,
}

/// The `static` variables of inline functions have no offload entries. This finds their addresses
/// on the host, for the binary at `binary`. It uses the loader.
pub fn function_statics(names: Vec<CString>, binary: Address) -> Vec<(CString, Address)> {
    let scope = std::cell::LazyCell::new(|| Scope::of(binary));
    names.into_iter().filter_map(|name| scope.find(&name).map(|host| (name, host))).collect()
}

impl Duplicates {
    pub fn new() -> Self {
        Self(Mutex::new(Rank::Programs, FxHashMap::default()))
    }

    /// Takes in the variables of a program whose constructors have run.
    pub fn add(
        &self,
        program: usize,
        globals: &[(&CStr, Address, DeviceMemory)],
        image: impl Fn() -> Vec<u8>,
        queue: &mut WorkQueue,
    ) -> Result<()> {
        let writable = Once::new();
        for &(name, host, global) in globals {
            let first = self.0.lock().get(&host).map(|variable| variable.copies[0].0);
            if first == Some(program) {
                continue;
            }
            let mut value = Vec::new();
            if first.is_some() {
                let all = writable.get_or_init(|| variables::writable(&image()));
                let Some(definition) = all.get(name) else { continue };
                value.resize(global.size(), 0);
                queue.read(global, &mut value)?;
                check_can_be_copied(name, definition, &value)?;
            }
            let mut all = self.0.lock();
            let variable = all.entry(host).or_default();
            variable.name = name.to_string_lossy().into_owned();
            variable.copies.push((program, global));
            if variable.agreed.is_empty() {
                variable.agreed = value;
            } else {
                ensure!(
                    variable.agreed.len() == global.size(),
                    "`{}` has different sizes in two of the program's files",
                    variable.name
                );
                queue.write(global, &variable.agreed)?;
            }
        }
        Ok(())
    }

    pub fn remove(&self, program: usize) {
        self.0.lock().retain(|_, variable| {
            variable.copies.retain(|&(holder, _)| holder != program);
            !variable.copies.is_empty()
        });
    }

    /// What a kernel reaches that can run the code of these programs. `None` if only mapped copies.
    pub fn reached_by(&'static self, programs: &[usize]) -> Option<Reached> {
        let count = |copies: &[(usize, DeviceMemory)]| {
            copies.iter().filter(|(holder, _)| programs.contains(holder)).count()
        };
        let all = self.0.lock();
        let reached = all.iter().filter(|(_, variable)| count(&variable.copies[1..]) > 0);
        let variables: Vec<_> =
            reached.map(|(&host, variable)| (host, count(&variable.copies) > 1)).collect();
        (!variables.is_empty()).then_some(Reached { of: self, variables })
    }
}

fn check_can_be_copied(name: &CStr, definition: &Writable, value: &[u8]) -> Result<()> {
    let name = name.to_string_lossy();
    ensure!(
        !definition.may_have_destructor,
        "`{name}` is defined by two of the program's files, and each would destroy it\n  {HELP}"
    );
    ensure!(
        definition.starts_as(value),
        "`{name}` is defined by two of the program's files, and a device constructor changes the second copy\n  {HELP}"
    );
    Ok(())
}

impl Reached {
    /// Runs the kernel of a region with these items, and waits for it.
    #[cold]
    pub fn around(
        &self,
        queue: &mut WorkQueue,
        items: &[Item],
        launch: impl FnOnce(&mut WorkQueue) -> Result<()>,
    ) -> Result<()> {
        self.make_equal(queue, None)?;
        launch(queue)?;
        self.make_equal(queue, Some(items))
    }

    /// `ran_with` has the items of the kernel that has just run.
    fn make_equal(&self, queue: &mut WorkQueue, ran_with: Option<&[Item]>) -> Result<()> {
        queue.finish_early()?;
        let mut all = self.of.0.lock();
        for &(host, reaches_several) in &self.variables {
            let Some(Variable { name, copies, agreed }) = all.get_mut(&host) else { continue };
            // A pointer to the variable leads to the mapped copy.
            let points_at_it = |item: &Item| {
                item.is(MapType::PARAMETER) && item.host.start.0.wrapping_sub(host) < agreed.len()
            };
            let may_have_used_two =
                ran_with.is_some_and(|items| reaches_several || items.iter().any(points_at_it));
            let (mut changed, mut stale) = (None, Vec::new());
            for &(_, address) in &*copies {
                let mut value = vec![0; agreed.len()];
                queue.read(address, &mut value)?;
                if value == *agreed {
                    stale.push(address);
                    continue;
                }
                ensure!(
                    changed.replace(value).is_none() && !may_have_used_two,
                    "`{name}` is defined by two of the program's files, and was changed while device code could use both copies\n  {HELP}"
                );
            }
            if let Some(value) = changed {
                stale.iter().try_for_each(|&address| queue.write(address, &value))?;
                *agreed = value;
            }
        }
        Ok(())
    }
}
