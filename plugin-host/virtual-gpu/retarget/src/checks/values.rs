//! Where an access's address and value come from, and where they go.

use std::collections::HashMap;

use plugin_abi::strict::Action;

use crate::llvm::*;

/// How many instructions a search looks at.
const REACH: usize = 96;

/// What a pointer is computed from, by offsets and casts.
pub fn base_of(mut pointer: Value) -> Value {
    loop {
        let is_constant = pointer.is(LLVMIsAConstantExpr);
        match if is_constant { LLVMGetConstOpcode(pointer) } else { pointer.opcode() } {
            opcode::ELEMENT_POINTER | opcode::ADDRESS_SPACE_CAST => pointer = pointer.operand(0),
            _ => return pointer,
        }
    }
}

/// Zero if the instruction has none.
pub fn line_of(instruction: Value) -> u32 {
    LLVMGetDebugLocLine(instruction)
}

/// The instruction `start` and those that `next` leads to from it, nearest first.
fn search(start: Value, next: impl Fn(Value) -> Vec<Value>) -> impl Iterator<Item = Value> {
    let (mut found, mut position) = (vec![start], 0);
    std::iter::from_fn(move || {
        let value = *found.get(position).filter(|_| position < REACH)?;
        position += 1;
        for other in next(value).into_iter().take(REACH).filter(|it| it.is(LLVMIsAInstruction)) {
            if !found.contains(&other) {
                found.push(other);
            }
        }
        Some(value)
    })
}

/// An access that the optimiser has moved or merged has no line. What uses its value, or gives it, has.
pub fn nearest_with_line(access: Value) -> Value {
    if line_of(access) != 0 || LLVMGetSubprogram(access.function()).non_null().is_none() {
        return access;
    }
    let next = if access.opcode() == opcode::STORE { Value::operands } else { Value::users };
    // A phi has the line of its loop.
    search(access, next)
        .find(|&it| line_of(it) != 0 && it.opcode() != opcode::PHI)
        .unwrap_or(access)
}

/// What becomes of a load's value.
pub fn use_of(load: Value) -> Action {
    let passes_on = |value: Value| {
        value == load
            || matches!(
                value.opcode(),
                opcode::FIRST_CAST..=opcode::BIT_CAST
                    | opcode::ADDRESS_SPACE_CAST
                    | opcode::EXTRACT_ELEMENT..=opcode::INSERT_VALUE
                    | opcode::FREEZE
            )
    };
    let users = search(load, |value| if passes_on(value) { value.users() } else { Vec::new() });
    let uses = users.filter(|&user| !passes_on(user)).map(|user| match user.opcode() {
        opcode::AND | opcode::SELECT => (0, Action::ReadAndMask),
        opcode::PHI | opcode::RETURN => (1, Action::Read),
        opcode::STORE => (2, Action::ReadAndCopy),
        _ => (3, Action::ReadAndUse),
    });
    uses.max_by_key(|&(certainty, _)| certainty).map_or(Action::ReadAndMask, |(_, action)| action)
}

/// Maps each store whose value is computed from a load of the same address, and that load, to the store.
pub fn updates(instructions: &[Value]) -> HashMap<Value, Value> {
    let stores = instructions.iter().copied().filter(|it| it.opcode() == opcode::STORE);
    let pairs = stores.filter_map(|store| {
        let inputs = |value: Value| match value.opcode() {
            opcode::LOAD => Vec::new(),
            opcode::STORE => vec![value.operand(0)],
            _ => value.operands(),
        };
        let is_it = |it: &Value| it.opcode() == opcode::LOAD && it.operand(0) == store.operand(1);
        Some([(search(store, inputs).find(is_it)?, store), (store, store)])
    });
    pairs.flatten().collect()
}
