//! What the command has asked of the checker.

use std::path::PathBuf;

use offload_formats::findings::{
    EXACT_VARIABLE, KERNEL_VARIABLE, LAUNCH_VARIABLE, is_for_virtual_gpu,
};
use offload_formats::request::{Launches, is_kernel_chosen};

use super::construct::Construct;
use crate::runtime;

pub struct Settings {
    /// Where the logs go.
    pub folder: PathBuf,
    /// Launches are examined whatever that costs: all of them, or those that the next two choose.
    is_exact: bool,
    kernels: Option<String>,
    launches: Option<Launches>,
    is_for_virtual_gpu: bool,
}

impl Settings {
    pub fn read(folder: PathBuf) -> Self {
        let text = |variable| std::env::var(variable).ok().filter(|text| !text.is_empty());
        Self {
            folder,
            is_for_virtual_gpu: is_for_virtual_gpu(),
            is_exact: runtime::read(EXACT_VARIABLE).unwrap_or(false),
            kernels: text(KERNEL_VARIABLE),
            launches: text(LAUNCH_VARIABLE).and_then(|range| range.parse().ok()),
        }
    }

    pub fn is_all_exact(&self) -> bool {
        self.is_exact && self.kernels.is_none() && self.launches.is_none()
    }

    /// `launch` counts the launches of the construct's kernel, from one.
    pub fn is_exact(&self, construct: &Construct, launch: u64) -> bool {
        let is_chosen = |pattern: &String| {
            let (file, line) = (construct.site.file.as_deref(), construct.site.line);
            let place = format!("{}:{}", file.unwrap_or_default(), line.unwrap_or_default());
            is_kernel_chosen(pattern, &construct.kernel, &place)
        };
        // The virtual GPU sees every access in any case.
        self.is_for_virtual_gpu
            || self.is_exact
                && self.launches.is_none_or(|launches| launches.contains(launch))
                && self.kernels.as_ref().is_none_or(is_chosen)
    }
}
