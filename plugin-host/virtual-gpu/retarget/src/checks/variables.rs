//! Lists the image's variables for the sanitizer, and tells the program's from the device runtime's.

use offload_symbols::names::readable;
use virtual_gpu_sanitizer::interface::{GAP, Purpose, VARIABLES_SYMBOL};

use crate::ir::{Editor, c_string};
use crate::llvm::*;
use crate::memory::SHARED;

pub const HEAP: &str = "__omp_rtl_device_memory_pool";

/// How the names of the runtime's variables start. It reads some of them while one thread writes,
/// and relies on the hardware's timing there. `SharedMemorySmartStack` holds the program's data.
const RUNTIME_NAMES: [&str; 13] = [
    "__omp_rtl_",
    "__omp_offloading_",
    "__openmp_nvptx_",
    "IsSPMDMode",
    "_ZN4ompx",
    "_ZN4impl",
    "_ZZ35__kmpc_",
    "_ZL20KernelEnvironmentPtr",
    "_ZL26KernelLaunchEnvironmentPtr",
    "_ZL29SharedMemVariableSharingSpace",
    "_ZL32SharedMemVariableSharingSpacePtr",
    "_ZL3Cnt",
    "_ZL9ThreadDST",
];

fn is_shared(variable: Value) -> bool {
    variable.ty().address_space() == Some(SHARED)
}

pub fn is_runtimes(variable: Value) -> bool {
    let name = variable.name();
    RUNTIME_NAMES.iter().any(|start| name.starts_with(start))
}

/// For AMD, LLVM makes one struct of a kernel's shared variables, whose fields have no names.
pub fn is_merged(variable: Value) -> bool {
    is_shared(variable) && variable.is_llvms()
}

/// For an access through `pointer`, which is computed from the variable.
pub fn needs_no_check(variable: Value, pointer: Value, is_atomic: bool) -> bool {
    let is_hosts = variable.is_declaration() && !is_shared(variable);
    let is_fixed = LLVMIsGlobalConstant(variable) != 0 && pointer.is(LLVMIsAConstant);
    // The runtime's atomics order the program's accesses, apart from those that only allocate.
    let orders = is_atomic && !variable.name().starts_with(HEAP);
    is_hosts || is_fixed || is_runtimes(variable) && !orders
}

/// Makes the array of `Variable`.
pub fn describe(editor: Editor, variables: &[Value]) {
    let (module, mut entries) = (editor.module, Vec::new());
    for (position, &variable) in variables.iter().enumerate() {
        // AMD's code reads some of the variables that LLVM makes. The others only instruct LLVM.
        let is_instruction = variable.is_llvms() && !variable.name().starts_with("llvm.amdgcn.");
        if variable.is_declaration() || is_instruction {
            continue;
        }
        let mut add = |offset: u64, of: Type, name: &str, purpose: Purpose| {
            let name = editor.add_variable("", editor.string(name));
            name.make_internal();
            entries.push(editor.structure(&[
                variable,
                editor.integer(64, offset),
                editor.integer(64, module.size_of(of)),
                name,
                editor.integer(8, purpose as u64),
                editor.integer(8, is_shared(variable).into()),
            ]));
        };
        let contents = LLVMGlobalGetValueType(variable);
        if is_merged(variable) {
            for (index, field) in (0..).zip(contents.fields()) {
                let offset = LLVMOffsetOfElement(LLVMGetModuleDataLayout(module), contents, index);
                add(offset, field, "", purpose_of_field(field));
            }
            continue;
        }
        let purpose = purpose_of(variable);
        add(0, contents, &source_name(&variable.name()), purpose);
        if purpose == Purpose::Data && !is_shared(variable) {
            leave_gap(editor, variable, position);
        }
    }
    editor.add_variable(&VARIABLES_SYMBOL.to_string_lossy(), editor.structure(&entries));
}

fn purpose_of(variable: Value) -> Purpose {
    if variable.name().contains("gomp_critical_user_") {
        Purpose::Critical
    } else if is_runtimes(variable) || LLVMIsGlobalConstant(variable) != 0 {
        Purpose::Exempt
    } else {
        Purpose::Data
    }
}

/// Only its type tells. Clang gives a variable that it moves to shared memory the type of an array.
fn purpose_of_field(field: Type) -> Purpose {
    let is_runtimes = match field.kind() {
        type_kind::INTEGER | type_kind::POINTER => true,
        _ => c_string(LLVMPrintTypeToString(field)).contains("ompx::"),
    };
    if is_runtimes { Purpose::Exempt } else { Purpose::Data }
}

/// Empty for a variable that the compiler made.
fn source_name(symbol: &str) -> String {
    const MADE: [&str; 6] =
        ["_shared", "__", ".", "anon.", "llvm.", "_ZN12_GLOBAL__N_122SharedMem"];
    if MADE.iter().any(|start| symbol.starts_with(start)) || symbol.contains("guarded.output") {
        return String::new();
    }
    // Clang writes `function.variable` in C, and the optimiser adds a number to each of its parts.
    let mut parts = symbol.rsplit(['.', '$']);
    readable(parts.find(|part| !part.starts_with(|it: char| it.is_ascii_digit())).unwrap_or(symbol))
}

/// A section of its own keeps the unused bytes right after the variable.
fn leave_gap(editor: Editor, variable: Value, position: usize) {
    const HIDDEN: u32 = 1;
    let is_zero = LLVMIsNull(LLVMGetInitializer(variable)) != 0;
    let section = text(&format!(".{}.{position}", if is_zero { "bss" } else { "data" }));
    let unused = LLVMConstNull(editor.bytes_type(2 * GAP as u64));
    let gap = editor.add_variable(&format!("sanitizer.gap.{position}"), unused);
    LLVMSetVisibility(gap, HIDDEN);
    LLVMSetSection(gap, section);
    LLVMSetSection(variable, section);
}
