//! Gives each block its own shared variables, and keeps AMD's 32-bit pointers working.
//!
//! On the host every address space is the same 64-bit one, so most pointers need no change.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, bail};
use virtual_gpu_engine::Model;

use crate::ir::NO_NAME;
use crate::library::Library;
use crate::llvm::*;
use crate::prepare::Gpu;

pub const SHARED: u32 = 3;
pub const STACK: u32 = 5;
/// The alignment of a block's shared memory, and so of its dynamic part.
const MAX_ALIGNMENT: u64 = 1024;

/// Finds how much shared memory a GPU would give each kernel: that of the variables which it can reach.
pub struct SharedUse {
    module: Module,
    /// The functions and variables that each function, or constant, names.
    named: HashMap<Value, Vec<Value>>,
}

impl SharedUse {
    pub fn new(module: Module) -> Self {
        Self { module, named: HashMap::new() }
    }

    pub fn of(&mut self, kernel: Value) -> u32 {
        let (mut pending, mut seen, mut bytes) = (vec![kernel], HashSet::new(), 0u64);
        while let Some(value) = pending.pop() {
            if !seen.insert(value) {
                continue;
            }
            if !value.is(LLVMIsAGlobalVariable) {
                pending.extend(&*self.named.entry(value).or_insert_with(|| constants_in(value)));
            } else if value.ty().address_space() == Some(SHARED) && !value.is_declaration() {
                bytes += self.module.size_of(LLVMGlobalGetValueType(value));
            }
        }
        bytes.try_into().unwrap_or(u32::MAX)
    }
}

fn constants_in(value: Value) -> Vec<Value> {
    let users = if value.is(LLVMIsAFunction) { value.instructions() } else { vec![value] };
    let is_wanted = |it: &Value| it.is(LLVMIsAGlobalValue) || it.is(LLVMIsAConstantExpr);
    users.into_iter().flat_map(Value::operands).filter(is_wanted).collect()
}

/// Turns each shared variable into an offset from the running block's shared memory, and returns
/// the bytes that they take. Those that are only declared all name the dynamic part, which follows.
/// `gap` unused bytes lie between them.
pub fn place_shared_variables(
    library: &Library,
    gpu: Gpu,
    functions: &[Value],
    gap: u64,
) -> Result<u32> {
    let module = library.editor.module;
    let is_shared = |variable: &Value| variable.ty().address_space() == Some(SHARED);
    let (dynamic, fixed): (Vec<_>, Vec<_>) =
        module.variables().into_iter().filter(is_shared).partition(|it| it.is_declaration());
    let (mut offsets, mut end) = (HashMap::new(), gap);
    for variable in fixed {
        let contents = LLVMGlobalGetValueType(variable);
        let alignment = module.alignment_of(contents).max(LLVMGetAlignment(variable).into());
        let offset = end.next_multiple_of(alignment);
        offsets.insert(variable, offset);
        end = offset + module.size_of(contents) + gap;
    }
    end = end.next_multiple_of(MAX_ALIGNMENT);
    offsets.extend(dynamic.into_iter().map(|variable| (variable, end)));

    let dependent = with_dependent_constants(offsets.keys().copied().collect());
    for &function in functions {
        let mut built = HashMap::new();
        let instructions = function.instructions();
        // At the start of the function, where it comes before every use.
        library.editor.at_start_of(function);
        for instruction in instructions {
            for (index, operand) in (0..).zip(instruction.operands()) {
                if dependent.contains(&operand) {
                    let value = build(library, operand, (&offsets, &dependent), &mut built)?;
                    LLVMSetOperand(instruction, index, value);
                }
            }
        }
        if gpu.model != Model::Nvidia {
            use_offsets_for_short_pointers(library, function);
        }
    }
    // What is left are the tables in which AMD's functions look up a variable's offset.
    for (variable, offset) in offsets {
        let offset = LLVMConstIntToPtr(library.editor.integer(64, offset), variable.ty());
        LLVMReplaceAllUsesWith(variable, offset);
        LLVMDeleteGlobal(variable);
    }
    u32::try_from(end).context("the shared variables take more than 4 GiB")
}

/// These variables, and every constant that is computed from one of them.
fn with_dependent_constants(mut pending: Vec<Value>) -> HashSet<Value> {
    let mut found = HashSet::from_iter(pending.clone());
    while let Some(constant) = pending.pop() {
        let is_computed = |user: &Value| user.is(LLVMIsAConstant) && !user.is(LLVMIsAGlobalValue);
        pending.extend(
            constant.users().into_iter().filter(is_computed).filter(|&user| found.insert(user)),
        );
    }
    found
}

/// Computes such a constant with instructions, since it now differs from block to block.
fn build(
    library: &Library,
    constant: Value,
    known @ (offsets, dependent): (&HashMap<Value, u64>, &HashSet<Value>),
    built: &mut HashMap<Value, Value>,
) -> Result<Value> {
    let (editor, builder) = (library.editor, library.editor.builder);
    if !dependent.contains(&constant) {
        return Ok(constant);
    }
    if let Some(&value) = built.get(&constant) {
        return Ok(value);
    }
    let value = if let Some(&offset) = offsets.get(&constant) {
        editor.convert(library.call("shared_address", &[editor.integer(32, offset)]), constant.ty())
    } else {
        let operands =
            constant.operands().into_iter().map(|operand| build(library, operand, known, built));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        let operation = constant.is(LLVMIsAConstantExpr).then(|| LLVMGetConstOpcode(constant));
        match (operation, &operands[..]) {
            (Some(opcode::ELEMENT_POINTER), [base, indices @ ..]) => {
                let (element, count) =
                    (LLVMGetGEPSourceElementType(constant), indices.len() as u32);
                LLVMBuildGEP2(builder, element, *base, indices.as_ptr(), count, NO_NAME)
            }
            (Some(cast), &[value]) => LLVMBuildCast(builder, cast, value, constant.ty(), NO_NAME),
            (Some(operation @ opcode::ADD..=opcode::XOR), &[left, right]) => {
                LLVMBuildBinOp(builder, operation, left, right, NO_NAME)
            }
            (Some(other), _) => bail!("a shared variable is used in a constant of opcode {other}"),
            (None, elements) => (0..).zip(elements).fold(
                LLVMGetPoison(constant.ty()),
                |whole, (index, &element)| match constant.is(LLVMIsAConstantVector) {
                    true => LLVMBuildInsertElement(
                        builder,
                        whole,
                        element,
                        editor.integer(32, index.into()),
                        NO_NAME,
                    ),
                    false => LLVMBuildInsertValue(builder, whole, element, index, NO_NAME),
                },
            ),
        }
    };
    built.insert(constant, value);
    Ok(value)
}

/// On AMD a pointer to shared memory or to the stack is a 32-bit offset. It keeps that form
/// wherever code treats it as a number or stores it.
fn use_offsets_for_short_pointers(library: &Library, function: Value) {
    let (editor, builder) = (library.editor, library.editor.builder);
    let region = |pointer: Value| match pointer.ty().address_space() {
        Some(SHARED) => Some("shared"),
        Some(STACK) => Some("stack"),
        _ => None,
    };
    for instruction in function.instructions() {
        let operation = instruction.opcode();
        let pointer = match operation {
            opcode::POINTER_TO_INTEGER | opcode::STORE => instruction.operand(0),
            opcode::INTEGER_TO_POINTER | opcode::LOAD => instruction,
            _ => continue,
        };
        let Some(region) = region(pointer) else { continue };
        editor.before(instruction);
        let to_offset = || library.call(&format!("{region}_offset"), &[pointer]);
        let to_pointer = |offset| library.call(&format!("{region}_address"), &[offset]);
        let value = match operation {
            opcode::POINTER_TO_INTEGER => to_offset(),
            opcode::INTEGER_TO_POINTER => to_pointer(instruction.operand(0)),
            opcode::STORE => LLVMBuildStore(builder, to_offset(), instruction.operand(1)),
            _ => to_pointer(LLVMBuildLoad2(
                builder,
                editor.integer_type(32),
                instruction.operand(0),
                NO_NAME,
            )),
        };
        instruction.replace_with(editor.convert(value, instruction.ty()));
    }
}
