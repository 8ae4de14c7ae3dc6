//! What goes on around a GPU's kernel, from before it is queued until it has been waited for.

use anyhow::{Context, Result, anyhow};

use super::{Kernel, KernelId, ThreadContext};
use crate::device::rpc::Server;

/// The kernel's calls to the host are served until [`Self::end`].
pub struct Launched {
    pub id: KernelId,
    /// What to add to the error if the kernel fails.
    note: Option<String>,
}

impl Launched {
    pub fn begin(context: &ThreadContext, kernel: &Kernel, id: &KernelId) -> Result<Self> {
        let begun = context.check_reach().and_then(|note| {
            kernel.server.as_deref().map_or(Ok(()), Server::begin)?;
            Ok(Self { id: id.clone(), note })
        });
        begun.with_context(|| context.failure_of(kernel))
    }

    /// Takes the result of launching and waiting, on any thread, and names the kernel in an error.
    pub fn end(self, context: &mut ThreadContext, mut result: Result<()>) -> Result<()> {
        let kernel = context.kernel(&self.id)?;
        if let Some(note) = &self.note {
            result = result.map_err(|error| anyhow!("{error:#}\n  note: {note}"));
        }
        if let Some(server) = &kernel.server {
            result = server.end(result);
        }
        result.with_context(|| context.failure_of(kernel))
    }
}

impl ThreadContext {
    /// How the error of the running construct's kernel starts. It follows the construct's place, if that
    /// is known, and the kernel's symbol would then add nothing.
    pub fn failure_of(&self, kernel: &Kernel) -> String {
        match self.list.location.place() {
            Some(at) => format!("the kernel in {} failed on {}", at.function, self.device.listing),
            None => format!("kernel {} failed on {}", kernel.name, self.device.listing),
        }
    }
}
