//! Gives each kernel an entry that the engine can call, and makes the kernels that a GPU's code
//! generator would: those that run constructors and destructors.

use virtual_gpu_engine::interface::{FACTS_SUFFIX, PARAMETERS_SUFFIX};
use virtual_gpu_engine::{MAX_THREADS_PER_BLOCK, Model};

use crate::ir::{Editor, NO_NAME, attribute_kind};
use crate::library::Library;
use crate::llvm::*;
use crate::memory::SharedUse;
use crate::prepare::Gpu;

/// `ptx_kernel` and `amdgpu_kernel`.
const KERNEL_CONVENTIONS: [u32; 2] = [71, 91];

pub struct Kernel {
    name: String,
    function: Value,
    shared_bytes: u32,
}

/// Makes them ordinary functions.
pub fn find(editor: Editor, gpu: Gpu) -> Vec<Kernel> {
    let prefix = if gpu.model == Model::Nvidia { "nvptx$device$" } else { "amdgcn.device." };
    let routines = [("llvm.global_ctors", "init"), ("llvm.global_dtors", "fini")];
    let routines =
        routines.map(|(list, name)| call_routines(editor, list, &format!("{prefix}{name}")));
    let is_kernel = |&function: &Value| {
        let mark =
            LLVMGetStringAttributeAtIndex(function, FUNCTION_ATTRIBUTES, b"kernel".as_ptr(), 6);
        KERNEL_CONVENTIONS.contains(&LLVMGetFunctionCallConv(function))
            || mark.non_null().is_some()
            || routines.contains(&Some(function))
    };
    let functions = editor.module.functions().into_iter().filter(|it| !it.is_declaration());
    let mut shared_use = SharedUse::new(editor.module);
    let kernels = functions.filter(is_kernel).map(|function| {
        LLVMSetFunctionCallConv(function, 0);
        // It reads AMD's launch data as constants, so it must not be mixed with what writes them.
        LLVMRemoveEnumAttributeAtIndex(
            function,
            FUNCTION_ATTRIBUTES,
            attribute_kind("alwaysinline"),
        );
        editor.add_attribute(function, "noinline", 0);
        Kernel { name: function.name(), function, shared_bytes: shared_use.of(function) }
    });
    kernels.collect()
}

/// Replaces a list of constructors or destructors with a function that calls them.
fn call_routines(editor: Editor, list_name: &str, name: &str) -> Option<Value> {
    let list = editor.module.variable(list_name)?;
    let mut routines = LLVMGetInitializer(list).operands();
    routines.sort_by_key(|routine| LLVMConstIntGetZExtValue(routine.operand(0)));
    if list_name == "llvm.global_dtors" {
        routines.reverse();
    }
    let function = editor.add_procedure(name, &[]);
    let (builder, signature) = (editor.define(function).builder, LLVMGlobalGetValueType(function));
    for routine in routines {
        LLVMBuildCall2(builder, signature, routine.operand(1), std::ptr::null(), 0, NO_NAME);
    }
    LLVMBuildRetVoid(builder);
    LLVMDeleteGlobal(list);
    Some(function)
}

/// The entry has the kernel's name, and unpacks its arguments.
pub fn add_entries(library: &Library, gpu: Gpu, kernels: &[Kernel], shared_room: u32) {
    let (editor, module) = (library.editor, library.editor.module);
    for &Kernel { ref name, function, shared_bytes } in kernels {
        let entry = editor.add_procedure(name, &[editor.pointer_type()]);
        let builder = editor.define(entry).builder;
        library.call("begin", &[amd_kernel_id(editor, function)]);
        let (mut end, mut places) = (0u64, Vec::new());
        let unpack = |(position, parameter): (u32, Value)| {
            let attribute = |name| {
                LLVMGetEnumAttributeAtIndex(function, position, attribute_kind(name)).non_null()
            };
            let in_place = attribute("byval").or(attribute("byref")).map(LLVMGetTypeAttributeValue);
            let stored = in_place.unwrap_or(parameter.ty());
            let offset = end.next_multiple_of(module.alignment_of(stored));
            end = offset + module.size_of(stored);
            places.extend([offset, end - offset].map(|number| editor.integer(64, number)));
            let place = editor.offset(LLVMGetParam(entry, 0), offset);
            if in_place.is_some() {
                return place;
            }
            let value = LLVMBuildLoad2(builder, stored, place, NO_NAME);
            LLVMSetAlignment(value, 1);
            value
        };
        editor.call(function, &Vec::from_iter((1..).zip(function.parameters()).map(unpack)));
        LLVMBuildRetVoid(builder);

        let limit = function
            .text_attribute("omp_target_thread_limit")
            .parse()
            .ok()
            .filter(|&limit| limit > 0);
        let max_threads = limit.unwrap_or(u32::MAX).min(MAX_THREADS_PER_BLOCK);
        // In the order of `KernelFacts`.
        let is_partial = has_partial_teams(module, name).into();
        let fields =
            [gpu.model.lanes(), max_threads, end as u32, shared_room, is_partial, shared_bytes];
        let fields = fields.map(|field| editor.integer(32, field.into()));
        for (suffix, fields) in [(FACTS_SUFFIX, &fields[..]), (PARAMETERS_SUFFIX, &places)] {
            editor.add_variable(&format!("{name}{suffix}"), editor.structure(fields));
        }
    }
}

/// In a generic kernel that LLVM has turned into SPMD form, its own barriers are reached by the first
/// threads only: those of a `num_threads` clause, or the one that stores a reduction's result.
fn has_partial_teams(module: Module, kernel: &str) -> bool {
    const GENERIC_AS_SPMD: u64 = 3;
    const MODE_FIELD: usize = 2;
    let environment = module.variable(&format!("{kernel}_kernel_environment"));
    let settings = environment.and_then(|it| LLVMGetInitializer(it).operands().first().copied());
    let mode = settings.and_then(|it| it.operands().get(MODE_FIELD).copied());
    mode.is_some_and(|mode| LLVMConstIntGetZExtValue(mode) == GENERIC_AS_SPMD)
}

/// The number by which AMD's functions find the running kernel's shared variables.
fn amd_kernel_id(editor: Editor, kernel: Value) -> Value {
    const NAME: &str = "llvm.amdgcn.lds.kernel.id";
    let wanted = LLVMGetMDKindIDInContext(editor.context, NAME.as_ptr(), NAME.len() as u32);
    let mut count = 0;
    let entries = LLVMGlobalCopyAllMetadata(kernel, &raw mut count);
    let index =
        (0..count as u32).find(|&index| LLVMValueMetadataEntriesGetKind(entries, index) == wanted);
    index.map_or(editor.integer(32, 0), |index| {
        LLVMMetadataAsValue(editor.context, LLVMValueMetadataEntriesGetMetadata(entries, index))
            .operand(0)
    })
}
