//! Gives the arrays on a thread's stack unused bytes on both sides, and tells the sanitizer of them.

use virtual_gpu_sanitizer::interface::GAP;

use super::values::base_of;
use crate::ir::NO_NAME;
use crate::library::Library;
use crate::llvm::*;

/// The function's variables that are arrays or hold some.
pub fn find(instructions: &[Value]) -> Vec<Value> {
    let is_array = |&it: &Value| {
        it.fixed_count().is_some_and(|count| count > 1 || holds_array(LLVMGetAllocatedType(it)))
            && LLVMGetInstructionParent(it) == LLVMGetFirstBasicBlock(it.function())
    };
    instructions.iter().copied().filter(is_array).collect()
}

fn holds_array(of: Type) -> bool {
    of.kind() == type_kind::ARRAY || of.fields().into_iter().any(holds_array)
}

pub fn announce(library: &Library, function: Value, arrays: &[Value], instructions: &[Value]) {
    if arrays.is_empty() {
        return;
    }
    let (editor, builder) = (library.editor, library.editor.builder);
    for &instruction in instructions {
        // Arrays that are not in use at the same time must not share their place.
        let is_lifetime = instruction.callee().is_some_and(|callee| {
            callee.name().starts_with("llvm.lifetime.")
                && instruction.arguments().into_iter().any(|it| arrays.contains(&base_of(it)))
        });
        if is_lifetime {
            LLVMInstructionEraseFromParent(instruction);
        } else if instruction.opcode() == opcode::RETURN {
            editor.before(instruction);
            library.call("remove_arrays", &[editor.integer(64, arrays.len() as u64)]);
        }
    }
    for &array in arrays {
        let element = editor.module.size_of(LLVMGetAllocatedType(array));
        let size = element.saturating_mul(array.fixed_count().unwrap_or(1));
        let alignment = LLVMGetAlignment(array);
        let gap = u64::from(alignment).max(GAP as u64);
        editor.before(LLVMGetFirstInstruction(LLVMGetFirstBasicBlock(function)));
        let padded = LLVMBuildAlloca(builder, editor.bytes_type(size + 2 * gap), NO_NAME);
        LLVMSetAlignment(padded, alignment);
        let start = editor.at_start_of(function).offset(padded, gap);
        library.call("add_array", &[start, editor.integer(64, size)]);
        array.replace_with(editor.convert(start, array.ty()));
    }
}
