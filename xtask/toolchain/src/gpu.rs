//! The GPUs that programs are built for, and the vendor tools that this takes.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

use crate::compiler::{Compiler, Llvm};
use crate::setup::{self, Conda};

/// Everything that sets one maker's GPUs apart when programs are built and run.
pub struct Vendor {
    /// The NAME of its `plugin-NAME` and `stand-in-NAME`.
    pub backend: &'static str,
    /// What its stand-in driver pretends to be.
    pub usual_architecture: &'static str,
    /// The driver library as it is installed, and as LLVM's runtime asks for it.
    pub driver_names: [&'static str; 2],
    architecture_prefix: &'static str,
    tools: Conda,
    /// The compiler flag that names the tools, and the folder among them that it takes.
    tools_flag: (&'static str, &'static str),
}

pub const NVIDIA: Vendor = Vendor {
    backend: "cuda",
    usual_architecture: "sm_90",
    driver_names: ["libcuda.so.1", "libcuda.so"],
    architecture_prefix: "sm_",
    tools: Conda {
        name: "cuda",
        // LLVM 19's runtime, the reference, cannot read what CUDA 13 writes.
        packages: &[
            "--no-deps",
            "cuda-nvcc-tools=12.4.131",
            "cuda-nvvm-tools=12.4.131",
            "cuda-cudart-dev_linux-64=12.4.127",
        ],
        links: &[("include", "targets/x86_64-linux/include")],
        needed_by: "the tests of NVIDIA GPUs",
    },
    tools_flag: ("--cuda-path=", ""),
};

pub const AMD: Vendor = Vendor {
    backend: "amdgpu",
    usual_architecture: "gfx90a",
    driver_names: ["libhsa-runtime64.so.1", "libhsa-runtime64.so"],
    architecture_prefix: "gfx",
    tools: Conda {
        name: "rocm-device-libs",
        packages: &["--no-deps", "rocm-device-libs=6.4.3"],
        links: &[],
        needed_by: "the tests of AMD GPUs",
    },
    tools_flag: ("--rocm-device-lib-path=", "lib/amdgcn/bitcode"),
};

pub const VENDORS: [&Vendor; 2] = [&NVIDIA, &AMD];

impl Vendor {
    pub fn usual_gpu(&'static self) -> Gpu {
        Gpu { vendor: self, architecture: self.usual_architecture.into() }
    }

    /// Installs its tools if need be. False means that they cannot be had, which has been reported.
    pub fn install(&self) -> Result<bool> {
        if !setup::is_debian_12() {
            setup::leave_out("the GPU programs, which need Debian 12's clang 19")?;
            return Ok(false);
        }
        Ok(self.tools.get()?.is_some())
    }

    /// Lets a program include the driver's header.
    pub fn header_flag(&self) -> Result<String> {
        Ok(format!("-I{}", self.tools()?.join("include").display()))
    }

    pub fn tools(&self) -> Result<PathBuf> {
        self.tools.get()?.with_context(|| format!("{} needs micromamba", self.tools.name))
    }
}

#[derive(Clone)]
pub struct Gpu {
    pub vendor: &'static Vendor,
    /// As `--offload-arch` takes it.
    pub architecture: String,
}

impl Gpu {
    /// Debian packages no later release's device library.
    pub const COMPILER: Compiler = Compiler::Clang19;

    /// For [`Build::offload`](crate::Build::offload).
    pub fn flags(&self) -> Result<Vec<OsString>> {
        Ok([vec![format!("--offload-arch={self}").into()], self.tool_flags()?].concat())
    }

    /// Where the compiler finds the vendor's tools and OpenMP's device library.
    pub fn tool_flags(&self) -> Result<Vec<OsString>> {
        let with_path =
            |flag: &str, path: PathBuf| [flag.as_ref(), path.as_os_str()].join("".as_ref());
        let (flag, folder) = self.vendor.tools_flag;
        let mut flags = vec![with_path(flag, self.vendor.tools()?.join(folder))];
        if self.vendor.backend == NVIDIA.backend {
            flags.push(with_path("--libomptarget-nvptx-bc-path=", Llvm::V19.prefix().join("lib")));
        }
        Ok(flags)
    }
}

impl FromStr for Gpu {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let architecture = text.trim().to_lowercase();
        let vendor = VENDORS.into_iter().find(|v| architecture.starts_with(v.architecture_prefix));
        let vendor = vendor.with_context(|| {
            format!("{text:?} is no GPU architecture; two are sm_90 and gfx90a")
        })?;
        Ok(Self { vendor, architecture })
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.architecture)
    }
}
