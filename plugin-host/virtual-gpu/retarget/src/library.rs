//! Links in the C library of `library/`, and makes the module call it in place of the hardware.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use offload_symbols::names::readable;
use virtual_gpu_engine::Model;
use virtual_gpu_engine::interface::{PATH_LENGTH, STACK_LIMIT, STACK_SLOT};

use crate::ir::{Editor, NO_NAME, string_at};
use crate::llvm::*;
use crate::prepare::{self, Gpu, SUFFIX};

macro_rules! sources {
    ($($file:literal),*) => { concat!($("#line 1 \"", $file, "\"\n", include_str!(concat!("../library/", $file))),*) };
}

/// How the library's macros `REPLACE` and `HELPER` start a name.
const REPLACEMENT: &str = "gpu.";
const HELPER: &str = "engine.";

/// Returns a file of bitcode in `folder`.
pub fn compile(mut clang: Command, gpu: Gpu, is_checked: bool, folder: &Path) -> Result<PathBuf> {
    let vendor = match gpu.model {
        Model::Nvidia => sources!("nvptx.c", "nvptx_math.c"),
        Model::AmdWave64 | Model::AmdWave32 => sources!("amdgcn.c"),
    };
    let [source, bitcode] = ["library.c", "library.bc"].map(|name| folder.join(name));
    let checks = if is_checked { sources!("checks.c") } else { "" };
    fs::write(
        &source,
        [sources!("threads.h", "threads.c", "services.c"), vendor, checks].concat(),
    )?;
    let settings = [
        format!("-DSTACK_SLOT={STACK_SLOT}"),
        format!("-DSTACK_LIMIT={STACK_LIMIT}"),
        format!("-DSTACK_LIMIT_TEXT=\"{} KiB\"", STACK_LIMIT >> 10),
        format!("-DPATH_LENGTH={PATH_LENGTH}"),
        format!("-DLANES={}", gpu.model.lanes()),
        format!("-DLOCKSTEP={}", u8::from(gpu.in_lockstep)),
        format!("-DCHECKED={}", u8::from(is_checked)),
    ];
    // Most of it is never used, so it is optimised only once that has been removed.
    clang.args(["-O1", "-Xclang", "-disable-llvm-passes", "-fPIC", "-c", "-emit-llvm", "-w"]);
    clang.args([
        "-fsigned-char",
        "-fno-math-errno",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        "-fno-stack-protector",
    ]);
    crate::run(clang.args(settings).arg(source).arg("-o").arg(&bitcode))?;
    Ok(bitcode)
}

pub struct Library {
    pub editor: Editor,
}

impl Library {
    pub fn link(editor: Editor, library: Module) -> Result<Self> {
        ensure!(LLVMLinkModules2(editor.module, library) == 0, "cannot link the library in");
        prepare::use_host_processor(editor);
        Ok(Self { editor })
    }

    pub fn helper(&self, name: &str) -> Value {
        self.editor.module.function(&format!("{HELPER}{name}")).expect("the library defines it")
    }

    /// Calls a helper, at the editor's place.
    pub fn call(&self, name: &str, arguments: &[Value]) -> Value {
        self.editor.call(self.helper(name), arguments)
    }

    /// Replaces each use of a GPU's intrinsic or of inline assembly.
    pub fn replace_calls(&self, functions: &[Value]) {
        for call in functions.iter().flat_map(|function| function.instructions()) {
            let Some(callee) = call.callee() else { continue };
            let (name, description) = if callee.is(LLVMIsAInlineAsm) {
                let mut length = 0;
                let code = string_at(LLVMGetInlineAsmAsmString(callee, &raw mut length), length);
                let code = Vec::from_iter(code.split_whitespace()).join(" ");
                if code.is_empty() && call.ty().kind() == type_kind::VOID {
                    LLVMInstructionEraseFromParent(call);
                    continue;
                }
                (format!("asm {code}"), format!("the inline assembly {code:?}"))
            } else if callee.is_llvms() {
                (intrinsic_name(call, callee), format!("the intrinsic {}", callee.name()))
            } else {
                continue;
            };
            let replacement = self.replacement(&name, call.arguments().len());
            let is_gpus = ["asm ", "llvm.nvvm.", "llvm.amdgcn.", "llvm.r600."]
                .iter()
                .any(|start| name.starts_with(start));
            if replacement.is_some() || is_gpus {
                self.editor.before(call);
                let lack = format!("used {description}, which the virtual GPU lacks");
                call.replace_with(self.call_or_fail(
                    replacement,
                    &call.arguments(),
                    call.ty(),
                    &lack,
                ));
            }
        }
        let functions = self.editor.module.functions().into_iter();
        functions
            .filter(|it| it.is_declaration() && it.users().is_empty())
            .for_each(LLVMDeleteFunction);
    }

    /// Gives a body to each function that the module only declares. A kernel fails if it calls one
    /// that a GPU's driver would not provide, and the module's other kernels still run.
    pub fn define_missing_functions(&self) {
        for function in self.editor.module.functions().into_iter().filter(|it| it.is_declaration())
        {
            let Some(name) = function.name().strip_suffix(SUFFIX).map(String::from) else {
                continue;
            };
            let parameters = function.parameters();
            let result = LLVMGetReturnType(LLVMGlobalGetValueType(function));
            let lack = format!(
                "called `{}`, which its image does not define\n  \
                 help: define it inside `declare target`, in the same executable or library",
                readable(&name)
            );
            let builder = self.editor.define(function).builder;
            let value = self.call_or_fail(
                self.replacement(&name, parameters.len()),
                &parameters,
                result,
                &lack,
            );
            match result.kind() {
                type_kind::VOID => LLVMBuildRetVoid(builder),
                _ => LLVMBuildRet(builder, value),
            };
            function.make_internal();
        }
    }

    fn replacement(&self, name: &str, arguments: usize) -> Option<Value> {
        let function =
            self.editor.module.function(&format!("{REPLACEMENT}{}", name.replace(".ftz", "")));
        function.filter(|&function| LLVMCountParams(function) as usize == arguments)
    }

    fn call_or_fail(
        &self,
        function: Option<Value>,
        arguments: &[Value],
        result: Type,
        lack: &str,
    ) -> Value {
        let value = match function {
            Some(function) => self.editor.call(function, arguments),
            None => self
                .call("fail", &[LLVMBuildGlobalString(self.editor.builder, text(lack), NO_NAME)]),
        };
        self.editor.convert(value, result)
    }

    /// Lets the optimiser remove the library's functions, apart from the `kept` helpers.
    pub fn hide(&self, kept: &[&str]) {
        for function in self.editor.module.functions() {
            let name = function.name();
            let is_hidden_helper =
                name.strip_prefix(HELPER).is_some_and(|name| !kept.contains(&name));
            if is_hidden_helper || name.starts_with(REPLACEMENT) {
                function.make_internal();
            }
        }
    }
}

/// AMD has one barrier instruction. The device runtime marks the uses that all threads must reach.
fn intrinsic_name(call: Value, callee: Value) -> String {
    let is_marked = |it: Value| it.text_attribute("llvm.assume").contains("ompx_aligned_barrier");
    match callee.name() {
        name if name == "llvm.amdgcn.s.barrier"
            && (is_marked(call) || is_marked(call.function())) =>
        {
            name + ".aligned"
        }
        // Every address space is the same here.
        name if name.starts_with("llvm.nvvm.atomic.load.") => {
            name.rsplit_once(".p").map_or(&*name, |(start, _)| start).into()
        }
        name => name,
    }
}
