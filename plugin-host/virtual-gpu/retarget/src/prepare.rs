//! Takes from a module what ties it to its GPU: the target, calling conventions and attributes.

use anyhow::{Result, bail};
use offload_symbols::names::readable;
use virtual_gpu_engine::Model;

use crate::ir::{Editor, attribute_kind, c_string};
use crate::llvm::*;

/// Ends the name of each of the module's functions. They would otherwise be taken for the C
/// library's, which the code generator and our own library call.
pub const SUFFIX: &str = ".gpu";

/// The variables of the host's C library that device code may name.
const HOST_VARIABLES: [&str; 2] = ["stdout", "stderr"];

/// True on a GPU, where a barrier is one instruction. Here other threads run inside such a call.
const PROMISES: [&str; 6] =
    ["memory", "nosync", "nofree", "nocallback", "speculatable", "willreturn"];

#[derive(Clone, Copy)]
pub struct Gpu {
    pub model: Model,
    /// A warp's lanes never run apart, and code may rely on that. NVIDIA's can from `sm_70` on.
    pub in_lockstep: bool,
}

impl Gpu {
    pub fn of(module: Module) -> Result<Self> {
        let triple = c_string(LLVMGetTarget(module));
        let attributes =
            |name| module.functions().into_iter().map(move |it| it.text_attribute(name));
        let model = match triple.split('-').next() {
            Some("nvptx64") => Model::Nvidia,
            Some("amdgcn")
                if attributes("target-features").any(|it| it.contains("+wavefrontsize32")) =>
            {
                Model::AmdWave32
            }
            Some("amdgcn") => Model::AmdWave64,
            _ => bail!("the bitcode is for {triple}, which is no GPU of NVIDIA's or AMD's"),
        };
        let is_old = |cpu: String| {
            cpu.strip_prefix("sm_")
                .and_then(|number| number.parse().ok())
                .is_some_and(|number: u32| number < 70)
        };
        Ok(Self {
            model,
            in_lockstep: model != Model::Nvidia || attributes("target-cpu").any(is_old),
        })
    }
}

/// Device code reads variable arguments from one buffer, where the host would pass registers.
pub fn lower_variadic_functions(module: Module) -> Result<()> {
    let is_variadic =
        |function: &Value| LLVMIsFunctionVarArg(LLVMGlobalGetValueType(*function)) != 0;
    match module.functions().iter().any(is_variadic) {
        true => module.run_passes("expand-variadics", Machine::default()),
        false => Ok(()),
    }
}

/// Gives the module the target of `library`, and returns the functions that it defines.
pub fn for_host(editor: Editor, library: Module) -> Result<Vec<Value>> {
    let module = editor.module;
    LLVMSetTarget(module, LLVMGetTarget(library));
    LLVMSetModuleDataLayout(module, LLVMGetModuleDataLayout(library));
    LLVMSetModuleInlineAsm2(module, text(""), 0);
    let kept_lists = ["llvm.used", "llvm.compiler.used"].map(|name| module.variable(name));
    kept_lists.into_iter().flatten().for_each(LLVMDeleteGlobal);
    for variable in module.variables() {
        export_or_refuse(variable)?;
    }
    for alias in module.aliases() {
        alias.make_internal();
    }
    let mut defined = Vec::new();
    for function in module.functions().into_iter().filter(|function| !function.is_llvms()) {
        function.rename(&(function.name() + SUFFIX));
        for kind in PROMISES.map(attribute_kind) {
            LLVMRemoveEnumAttributeAtIndex(function, FUNCTION_ATTRIBUTES, kind);
        }
        if !function.is_declaration() {
            function.make_internal();
            LLVMSetComdat(function, Opaque::default());
            drop_promises(function);
            defined.push(function);
        }
    }
    Ok(defined)
}

/// The runtime finds variables by name, and may write to any of them.
fn export_or_refuse(variable: Value) -> Result<()> {
    let (name, linkage) = (variable.name(), LLVMGetLinkage(variable));
    let is_shared = variable.ty().address_space() == Some(crate::memory::SHARED);
    if is_shared || variable.is_llvms() || [linkage::INTERNAL, linkage::PRIVATE].contains(&linkage)
    {
        return Ok(());
    }
    if !variable.is_declaration() {
        const PROTECTED: u32 = 2;
        LLVMSetLinkage(variable, linkage::EXTERNAL);
        LLVMSetVisibility(variable, PROTECTED);
        LLVMSetComdat(variable, Opaque::default());
    } else if HOST_VARIABLES.contains(&&*name) {
        LLVMSetVisibility(variable, 0);
    } else if linkage == linkage::EXTERNAL_WEAK || variable.users().is_empty() {
        LLVMReplaceAllUsesWith(variable, LLVMConstNull(variable.ty()));
        LLVMDeleteGlobal(variable);
    } else {
        bail!(
            "device code uses the variable `{}`, which its image does not define\n  \
             help: define it inside `declare target`, in the same executable or library",
            readable(&name)
        );
    }
    Ok(())
}

fn drop_promises(function: Value) {
    for position in 1..=LLVMCountParams(function) {
        LLVMRemoveEnumAttributeAtIndex(function, position, attribute_kind("noalias"));
    }
    let kinds = PROMISES.map(attribute_kind);
    for call in function.instructions().into_iter().filter(|it| it.callee().is_some()) {
        kinds
            .iter()
            .for_each(|&kind| LLVMRemoveCallSiteEnumAttribute(call, FUNCTION_ATTRIBUTES, kind));
    }
}

/// Makes every function one for the chosen processor, through which a debugger can unwind.
pub fn use_host_processor(editor: Editor) {
    const ASYNCHRONOUS: u64 = 2;
    for function in editor.module.functions().into_iter().filter(|it| !it.is_llvms()) {
        for name in ["target-cpu", "tune-cpu", "target-features", "denormal-fp-math-f32"] {
            LLVMRemoveStringAttributeAtIndex(
                function,
                FUNCTION_ATTRIBUTES,
                name.as_ptr(),
                name.len() as u32,
            );
        }
        editor.add_attribute(function, "uwtable", ASYNCHRONOUS);
    }
}

/// A GPU lets the host write to constants. The optimiser has used their values by now.
pub fn finish(editor: Editor) {
    for variable in editor.module.variables() {
        if LLVMGetLinkage(variable) == linkage::EXTERNAL && !variable.is_declaration() {
            LLVMSetGlobalConstant(variable, 0);
        }
    }
}
