//! A code object that is loaded on one GPU.

use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

use hsa_sys::*;
use offload_images::code_object::{CodeObject, KernelMetadata};
use plugin_abi::{Error, Global, Result};

use crate::hsa::{Attribute, Hsa, attribute, call};

pub struct Module {
    hsa: &'static Hsa,
    agent: hsa_agent_t,
    code: CodeObject,
    executable: Option<hsa_executable_t>,
    /// Has to outlive the executable, as the bytes have to outlive it.
    reader: hsa_code_object_reader_t,
    _bytes: Vec<u8>,
}

impl Module {
    pub fn load(hsa: &'static Hsa, agent: hsa_agent_t, image: &[u8]) -> Result<Self> {
        let code = CodeObject::parse(image)?;
        let bytes = image.to_vec();
        let (mut reader, mut executable) = Default::default();
        // SAFETY: the module keeps the bytes, and destroys each handle once.
        unsafe {
            let (start, size) = (bytes.as_ptr(), bytes.len());
            call!(hsa, hsa_code_object_reader_create_from_memory(start, size, &mut reader))?;
            let mut module = Self { hsa, agent, code, executable: None, reader, _bytes: bytes };
            // Profile and rounding only matter to HSAIL; a kernel's descriptor sets its own.
            let (profile, rounding) = (HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR);
            call!(hsa, hsa_executable_create_alt(profile, rounding, null(), &mut executable))?;
            module.executable = Some(executable);
            call!(
                hsa,
                hsa_executable_load_agent_code_object(
                    executable,
                    agent,
                    reader,
                    null(),
                    null_mut()
                )
            )?;
            call!(hsa, hsa_executable_freeze(executable, null()))?;
            Ok(module)
        }
    }

    pub fn variable(&self, name: &CStr) -> Result<Option<Global>> {
        let Some(&size) = self.code.variables.get(&*name.to_string_lossy()) else {
            return Ok(None);
        };
        let address = self.symbol_info(name, attribute::VARIABLE_ADDRESS)? as usize;
        Ok(Some(Global { address, size }))
    }

    /// A kernel's metadata, and the address of its descriptor on the GPU.
    pub fn kernel(&self, name: &str) -> Result<Option<(&KernelMetadata, u64)>> {
        let Some(metadata) = self.code.kernels.get(name) else {
            return Ok(None);
        };
        let symbol = CString::new(&*metadata.symbol).map_err(Error::failed)?;
        Ok(Some((metadata, self.symbol_info(&symbol, attribute::KERNEL_OBJECT)?)))
    }

    fn symbol_info(
        &self,
        name: &CStr,
        attribute: Attribute<hsa_executable_symbol_t, u64>,
    ) -> Result<u64> {
        let (executable, mut symbol) = (self.executable.unwrap_or_default(), Default::default());
        // SAFETY: the executable is alive.
        unsafe {
            call!(
                self.hsa,
                hsa_executable_get_symbol_by_name(
                    executable,
                    name.as_ptr(),
                    &self.agent,
                    &mut symbol
                )
            )?;
            self.hsa.symbol_info(symbol, attribute)
        }
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: none of the module's kernels is running.
        unsafe {
            if let Some(executable) = self.executable {
                (self.hsa.hsa_executable_destroy)(executable);
            }
            (self.hsa.hsa_code_object_reader_destroy)(self.reader);
        }
    }
}
