//! Has device code take its heap memory from the sanitizer, which then knows each block's bounds.

use super::values::base_of;
use super::variables::{HEAP, is_merged, is_runtimes};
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

const COMPARE_INTEGERS: u32 = 42;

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
        let is_comparison = |it: Value| it.opcode() == COMPARE_INTEGERS;
        let finds_heap_full =
            |it: &Value| it.opcode() == opcode::ADD && it.users().into_iter().all(is_comparison);
        let tests = addition.users().into_iter().filter(finds_heap_full);
        let tests = Vec::from_iter(tests.map(|test| (test, test.operands())));
        editor.before(addition);
        let memory = library.call("allocate", &[addition.operand(1)]);
        LLVMReplaceAllUsesWith(addition, editor.convert(memory, addition.ty()));
        for (test, operands) in tests {
            (0..).zip(operands).for_each(|(index, operand)| LLVMSetOperand(test, index, operand));
        }
    }
}

/// Each thread that needs the runtime's table of thread states allocates one, and tries to put it in
/// place with this kind of instruction. The others then use the winner's without acquiring it.
pub fn exempt_thread_states(library: &Library, compare_exchange: Value) {
    let (place, new) = (base_of(compare_exchange.operand(0)), compare_exchange.operand(2));
    if place.is(LLVMIsAGlobalVariable) && (is_runtimes(place) || is_merged(place)) {
        library.editor.before(compare_exchange);
        library.call("exempt", &[new]);
    }
}
