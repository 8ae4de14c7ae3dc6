//! Has device code take its heap memory from the sanitizer, which then knows each block's bounds.

use super::variables::HEAP;
use crate::library::Library;
use crate::llvm::*;
use crate::prepare::SUFFIX;

/// `__kmpc_alloc_shared` gives room to a local variable that other threads may see.
const REPLACEMENTS: [[&str; 2]; 4] = [
    ["malloc", "allocate"],
    ["free", "release"],
    ["__kmpc_alloc_shared", "allocate"],
    ["__kmpc_free_shared", "release_shared"],
];

pub fn replace(library: &Library) {
    let (editor, module) = (library.editor, library.editor.module);
    for [name, helper] in REPLACEMENTS {
        let helper = library.helper(helper);
        // The optimiser may have changed how a function is called, if the image defines it.
        let is_unchanged = |&function: &Value| {
            LLVMGetFunctionCallConv(function) == 0
                && LLVMGlobalGetValueType(function) == LLVMGlobalGetValueType(helper)
        };
        if let Some(function) = module.function(&format!("{name}{SUFFIX}")).filter(is_unchanged) {
            LLVMReplaceAllUsesWith(function, helper);
        }
    }
    // Where AMD's `malloc` has been inlined, it adds the rounded size to a pointer into the heap.
    let users = module.variable(HEAP).map(Value::users).unwrap_or_default();
    for addition in users.into_iter().filter(|it| it.opcode() == opcode::READ_MODIFY_WRITE) {
        let is_block = |it: &Value| it.opcode() == opcode::INTEGER_TO_POINTER;
        let blocks = Vec::from_iter(addition.users().into_iter().filter(is_block));
        editor.before(addition);
        let memory = library.call("allocate", &[addition.operand(1)]);
        blocks.into_iter().for_each(|block| {
            let pointer = editor.before(block).convert(memory, block.ty());
            block.replace_with(pointer);
        });
    }
}
