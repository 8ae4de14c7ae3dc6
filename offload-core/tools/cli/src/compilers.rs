//! Recognises offload code from compilers that this runtime does not serve.
//!
//! GCC's and NVHPC's code calls their own runtimes, and would never reach ours. AMD's and Intel's
//! calls a libomptarget, but expects it to launch kernels by rules of their own.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use object::read::elf::{Dyn, ElfFile64};
use object::{Object, ObjectSection, ObjectSymbol};
use offload_formats::foreign::{GCC_OPENACC, GCC_OPENMP, NVHPC};

use crate::binaries;
use crate::style::{self, plain};

pub const SERVED: &str = "LLVM's clang or flang";

/// What compilers link of their own accord. None has offload code, or needs a library that has.
const LANGUAGE_LIBRARIES: [&str; 12] = [
    "ld-linux-aarch64",
    "ld-linux-x86-64",
    "libatomic",
    "libc",
    "libdl",
    "libgcc_s",
    "libm",
    "libomp",
    "libomptarget",
    "libpthread",
    "librt",
    "libstdc++",
];

#[derive(Clone, Copy, PartialEq)]
enum Compiler {
    GccOpenMp,
    GccOpenAcc,
    Nvhpc,
    Amd,
    Intel,
    /// Its soname ends in `git`, and nothing says whose it is.
    Unreleased,
}

/// A file whose offload code is not for this runtime.
pub struct Foreign {
    file: PathBuf,
    compiler: Compiler,
}

/// What a file shows of how it was built.
#[derive(Default)]
struct Marks {
    imports: Vec<String>,
    libraries: Vec<String>,
    /// The compilers of its objects, as they sign the `.comment` section.
    signatures: Vec<String>,
    run_path: String,
    has_gcc_kernels: bool,
}

impl Marks {
    fn read(elf: &ElfFile64) -> Option<Self> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let imports = elf.dynamic_symbols().filter(ObjectSymbol::is_undefined);
        let comment = elf.section_by_name(".comment").and_then(|section| section.data().ok());
        let mut marks = Self {
            imports: imports.filter_map(|symbol| symbol.name_bytes().ok()).map(text).collect(),
            signatures: comment.unwrap_or_default().split(|&byte| byte == 0).map(text).collect(),
            has_gcc_kernels: elf
                .section_by_name(".gnu.offload_funcs")
                .is_some_and(|it| it.size() > 0),
            ..Self::default()
        };
        let (sections, order) = (elf.elf_section_table(), elf.endian());
        if let Some((entries, strings)) = sections.dynamic(order, elf.data()).ok()? {
            let strings = sections.strings(order, elf.data(), strings).ok()?;
            for entry in entries {
                let value = || entry.string(order, strings).map(text).unwrap_or_default();
                match entry.tag(order) {
                    object::elf::DT_NEEDED => marks.libraries.push(value()),
                    object::elf::DT_RPATH | object::elf::DT_RUNPATH => marks.run_path = value(),
                    _ => {}
                }
            }
        }
        Some(marks)
    }

    fn needs_only_language_libraries(&self) -> bool {
        self.libraries.iter().all(|file| {
            file.split_once(".so").is_some_and(|(name, _)| LANGUAGE_LIBRARIES.contains(&name))
        })
    }

    fn compiler(&self) -> Option<Compiler> {
        let any = |names: &[String], starts: &[&str]| {
            names.iter().any(|name| starts.iter().any(|start| name.starts_with(start)))
        };
        let imports = |starts: &[&str]| any(&self.imports, starts);
        let needs = |starts: &[&str]| any(&self.libraries, starts);
        let registers_images = imports(&["__tgt_register_lib"]);
        if imports(NVHPC)
            || needs(&["libaccdevice"])
            || needs(&["libnvomp"]) && imports(&["__tgt_"])
        {
            return Some(Compiler::Nvhpc);
        } else if imports(GCC_OPENACC) {
            return Some(Compiler::GccOpenAcc);
        } else if imports(GCC_OPENMP) || self.has_gcc_kernels {
            return Some(Compiler::GccOpenMp);
        } else if !registers_images {
            return None;
        }

        let runtime = self.libraries.iter().find(|name| name.starts_with("libomptarget.so"));
        let is_unreleased = runtime.is_some_and(|name| name.ends_with("git"));
        let is_signed = |words: &[&str]| {
            let signatures = self.signatures.iter().filter(|text| !text.starts_with("Linker"));
            signatures.clone().any(|text| words.iter().any(|word| text.contains(word)))
        };
        // A program from LLVM's compilers may hold some host code from a vendor's, or use its
        // libraries. LLVM's runtime has had a version in its soname since before release 19.
        let is_llvm = !is_unreleased && runtime.is_some_and(|name| name != "libomptarget.so");
        let has_llvm_code = self.signatures.iter().any(|text| {
            text.contains("lang version") && !text.contains("AMD") && !text.contains("AOMP")
        });
        let is_from_rocm = ["rocm", "aomp"].iter().any(|name| self.run_path.contains(name));
        if is_signed(&["AMD clang", "AMD flang", "AOMP"]) && !(is_llvm && has_llvm_code)
            || is_unreleased && is_from_rocm
        {
            Some(Compiler::Amd)
        } else if !is_llvm
            && (is_signed(&["Intel(R)"]) || needs(&["libiomp5", "libimf", "libsvml", "libintlc"]))
        {
            Some(Compiler::Intel)
        } else {
            is_unreleased.then_some(Compiler::Unreleased)
        }
    }
}

impl Foreign {
    pub fn of(file: &Path) -> Option<Self> {
        Some(Self {
            compiler: binaries::with_elf(file, Marks::read)?.compiler()?,
            file: file.into(),
        })
    }

    fn has_own_runtime(&self) -> bool {
        matches!(self.compiler, Compiler::GccOpenMp | Compiler::GccOpenAcc | Compiler::Nvhpc)
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (code, compiler, why) = match self.compiler {
            Compiler::GccOpenMp => ("OpenMP", "GCC", "it calls GCC's runtime, libgomp"),
            Compiler::GccOpenAcc => ("OpenACC", "GCC", "it calls GCC's runtime, libgomp"),
            Compiler::Nvhpc => ("offload", "NVHPC", "it calls NVIDIA's own runtime"),
            Compiler::Amd => ("OpenMP", "AMD's compiler", "its kernels need AMD's own runtime"),
            Compiler::Intel => {
                ("OpenMP", "Intel's compiler", "its kernels need Intel's own runtime")
            }
            Compiler::Unreleased => (
                "OpenMP",
                "AMD's compiler or an unreleased LLVM",
                "it asks for that compiler's own runtime",
            ),
        };
        let port = if code == "OpenMP" { "" } else { "; OpenACC directives must become OpenMP's" };
        write!(
            f,
            "{} has {code} code from {compiler}, which offload-rs does not serve: {why}\n  \
             help: build it with {SERVED}, of release 19 to 23, and -fopenmp with --offload-arch \
             or -fopenmp-targets{port}",
            plain(&self.file.to_string_lossy())
        )
    }
}

/// Fails if the command's program is not served, and warns of other foreign code that it may run.
pub fn check_command(words: &[OsString]) -> Result<()> {
    let program = words.first().and_then(|word| binaries::named(word));
    // Listing a program's libraries takes a process, and longer than a short program runs.
    let files = |program: PathBuf| match binaries::with_elf(&program, Marks::read) {
        Some(marks) if marks.needs_only_language_libraries() => vec![program],
        _ => binaries::with_libraries(&program),
    };
    for (position, file) in program.into_iter().flat_map(files).enumerate() {
        match Foreign::of(&file) {
            // The program may never call that part of the library. It gets a warning as it starts.
            Some(foreign) if position > 0 && foreign.has_own_runtime() => {}
            Some(foreign) => bail!("{foreign}"),
            None => {}
        }
    }
    // An argument may be a program that a launcher is to start, or only a file that is read.
    let arguments = binaries::among(words.get(1..).unwrap_or_default());
    arguments.filter_map(|file| Foreign::of(&file)).for_each(style::warning);
    Ok(())
}
