//! Reads what an image says of a kernel, in whichever process the image is loaded.

use std::ffi::{CStr, CString};

use host_loader::module::Module;
use plugin_abi::extension::Parameter;
use plugin_abi::{Address, Error, Global, Result};

use crate::interface::{FACTS_SUFFIX, KernelFacts, PARAMETERS_SUFFIX};

pub struct Description {
    pub entry: Address,
    pub facts: KernelFacts,
    parameters: Option<Vec<Parameter>>,
}

impl Description {
    /// `module` holds an image for which [`crate::Model::of`] gave a model, and has started.
    pub fn find(module: &Module, name: &CStr) -> Option<Self> {
        let contents = |name: &CStr| {
            let Global { address, size } = module.symbol(name)?;
            // SAFETY: the module is loaded, and the variable has that size.
            Some(unsafe { std::slice::from_raw_parts(address as *const u8, size) }.to_vec())
        };
        Self::read(name, module.symbol(name)?.address, contents)
    }

    /// `contents` gives the bytes of one of the image's variables.
    pub fn read(
        name: &CStr,
        entry: Address,
        contents: impl Fn(&CStr) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let beside = |suffix: &str| {
            contents(&CString::new([name.to_bytes(), suffix.as_bytes()].concat()).ok()?)
        };
        let mut facts = beside(FACTS_SUFFIX)?;
        // An earlier version of the interface lacks the last fields.
        facts.resize(size_of::<KernelFacts>(), 0);
        let parameters = beside(PARAMETERS_SUFFIX).map(|list| {
            let numbers = list.as_chunks().0.iter().map(|&bytes| usize::from_ne_bytes(bytes));
            let numbers = Vec::from_iter(numbers);
            numbers.as_chunks().0.iter().map(|&[offset, size]| Parameter { offset, size }).collect()
        });
        // SAFETY: the facts are plain numbers, and there are enough bytes.
        let facts = unsafe { facts.as_ptr().cast::<KernelFacts>().read_unaligned() };
        Some(Self { entry, facts, parameters })
    }

    /// As the plugin interface asks for it.
    pub fn with_limits(self) -> (Self, plugin_abi::KernelFacts) {
        let KernelFacts { max_threads: max_threads_per_block, lanes: warp_size, .. } = self.facts;
        (self, plugin_abi::KernelFacts { max_threads_per_block, warp_size })
    }

    pub fn parameters(&self) -> Result<Vec<Parameter>> {
        self.parameters.clone().ok_or_else(|| Error::unsupported("the image lists none"))
    }
}
