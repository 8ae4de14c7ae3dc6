//! Makes an image that shows the sanitizer each access, fence and barrier, for `offload check`.
//!
//! LLVM's own sanitizer passes do not fit. They skip pointers outside address space 0, which is where
//! shared memory is, and leave out accesses that cannot race but can be out of bounds. Nor do they
//! say which variable an address came from, or what becomes of a value that is read.

mod arrays;
mod heap;
mod values;
mod variables;

use std::collections::HashMap;

use plugin_abi::strict::Action;
use virtual_gpu_engine::Model;
use virtual_gpu_sanitizer::interface::flag::*;

use self::values::{base_of, line_of};
use crate::ir::c_string;
use crate::library::Library;
use crate::llvm::*;
use crate::memory::SHARED;
use crate::prepare::Gpu;

/// The helpers that note where they are called from, so that two calls must not become one.
const LOCATED: [&str; 8] = [
    "touch",
    "touch_to_read",
    "touch_to_write",
    "call",
    "arrive",
    "allocate",
    "release",
    "release_shared",
];
/// How the names of barriers start. Without optimisation, a program calls the runtime's functions.
const BARRIERS: [&str; 6] = [
    "llvm.nvvm.barrier",
    "llvm.nvvm.bar.sync",
    "llvm.amdgcn.s.barrier",
    "__kmpc_barrier",
    "__kmpc_cancel_barrier",
    "ompx_sync_block",
];
const CONSTANT: u32 = 4;

/// It comes before the other changes, while the functions hold only the program's own accesses.
pub fn add(library: &Library, gpu: Gpu, functions: &[Value], variables: &[Value]) {
    LOCATED
        .iter()
        .for_each(|name| library.editor.add_attribute(library.helper(name), "nomerge", 0));
    variables::describe(library.editor, variables);
    for &function in functions {
        let instructions = function.instructions();
        let checks = Checks {
            library,
            gpu,
            arrays: arrays::find(&instructions),
            updates: values::updates(&instructions),
            has_lines: LLVMGetSubprogram(function).non_null().is_some(),
        };
        instructions.iter().for_each(|&instruction| checks.add_to(instruction));
        arrays::announce(library, function, &checks.arrays, &instructions);
    }
    heap::replace(library);
}

/// For one function.
struct Checks<'a> {
    library: &'a Library,
    gpu: Gpu,
    arrays: Vec<Value>,
    /// The loads and stores of statements such as `x += y`, each with the store.
    updates: HashMap<Value, Value>,
    has_lines: bool,
}

impl Checks<'_> {
    fn add_to(&self, instruction: Value) {
        let editor = self.library.editor;
        let ordering = || atomic_flags(LLVMGetOrdering(instruction));
        let update = if self.updates.contains_key(&instruction) { UPDATES } else { 0 };
        let (pointer, value, flags, action) = match instruction.opcode() {
            opcode::LOAD => {
                // The optimiser takes the line from a load that it moves to another block.
                let is_moved = self.has_lines && line_of(instruction) == 0 && update == 0;
                let moved = if is_moved { MOVED } else { 0 };
                // A reduction passes values between warps so, and reads more than were written.
                let is_transfer = LLVMGetVolatile(instruction) != 0
                    && instruction.operand(0).ty().address_space() == Some(SHARED);
                let action =
                    if is_transfer { Action::ReadAndMask } else { values::use_of(instruction) };
                (0, instruction, READS | ordering() | update | moved, action)
            }
            opcode::STORE => {
                (1, instruction.operand(0), WRITES | ordering() | update, Action::Write)
            }
            opcode::READ_MODIFY_WRITE => {
                const EXCHANGE: u32 = 0;
                let is_exchange = LLVMGetAtomicRMWBinOp(instruction) == EXCHANGE;
                let action = if is_exchange { Action::Write } else { Action::ReadAndUse };
                // That is how a lock is initialised and given up, and neither acquires anything.
                let reads = if is_exchange && instruction.users().is_empty() { 0 } else { READS };
                (0, instruction, reads | WRITES | ordering(), action)
            }
            opcode::COMPARE_EXCHANGE => {
                heap::exempt_thread_states(self.library, instruction);
                let ordering = atomic_flags(LLVMGetCmpXchgSuccessOrdering(instruction));
                (0, instruction.operand(1), READS | WRITES | ordering, Action::ReadAndUse)
            }
            opcode::FENCE => {
                // The C interface of LLVM 19 shows a scope only in the instruction's text.
                let text = c_string(LLVMPrintValueToString(instruction));
                let scopes = ["\"workgroup", "\"wavefront", "\"block"];
                return self.add_fence(instruction, scopes.iter().any(|it| text.contains(it)));
            }
            opcode::CALL => return self.add_to_call(instruction),
            _ => return,
        };
        let is_short = self.gpu.model != Model::Nvidia
            && matches!(value.ty().address_space(), Some(SHARED | crate::memory::STACK));
        let size = if is_short { 4 } else { editor.module.stored_size_of(value.ty()) };
        self.add_touch(instruction, pointer, editor.integer(64, size), flags, action);
    }

    fn add_to_call(&self, call: Value) {
        let (library, callee) = (self.library, LLVMGetCalledValue(call));
        let name = callee.name();
        if name.starts_with("llvm.memcpy") || name.starts_with("llvm.memmove") {
            self.add_touch(call, 1, call.operand(2), READS, Action::ReadAndCopy);
            self.add_touch(call, 0, call.operand(2), WRITES | BULK, Action::Write);
        } else if name.starts_with("llvm.memset") {
            self.add_touch(call, 0, call.operand(2), WRITES | BULK, Action::Write);
        } else if name.starts_with("llvm.nvvm.atomic.load.") {
            let size = library.editor.integer(64, library.editor.module.size_of(call.ty()));
            self.add_touch(call, 0, size, READS | WRITES | ATOMIC, Action::ReadAndUse);
        } else if let Some(scope) = name.strip_prefix("llvm.nvvm.membar.") {
            self.add_fence(call, scope == "cta");
        } else if BARRIERS.iter().any(|start| name.starts_with(start)) && line_of(call) != 0 {
            library.call("arrive", &[self.site(call, 0, Action::Execute)]);
        } else if !callee.is(LLVMIsAConstant) && !callee.is(LLVMIsAInlineAsm) {
            library.call("call", &[self.site(call, 0, Action::Execute), callee]);
        }
    }

    fn add_fence(&self, instruction: Value, is_for_team: bool) {
        let editor = self.library.editor.before(instruction);
        self.library.call("fence", &[editor.integer(32, is_for_team.into())]);
    }

    /// Has the instruction's operand at `index` checked, and use the address that the check gives.
    fn add_touch(&self, instruction: Value, index: u32, size: Value, flags: u16, action: Action) {
        let (editor, pointer) = (self.library.editor, instruction.operand(index));
        let base = base_of(pointer);
        let is_known = if base.is(LLVMIsAGlobalVariable) {
            if variables::needs_no_check(base, pointer, flags & ATOMIC != 0) {
                return;
            }
            !variables::is_merged(base)
        } else if base.opcode() == opcode::ALLOCA {
            if !self.arrays.contains(&base) {
                return;
            }
            true
        } else if base.opcode() == opcode::CALL && base.ty().address_space() == Some(CONSTANT) {
            // AMD's description of the launch.
            return;
        } else {
            false
        };
        let base = if is_known { base } else { LLVMConstNull(editor.pointer_type()) };
        let site = self.site(instruction, flags, action);
        let helper = match flags & (ATOMIC | WRITES) {
            0 => "touch_to_read",
            WRITES => "touch_to_write",
            _ => "touch",
        };
        let checked = self.library.call(helper, &[site, pointer, size, base]);
        LLVMSetOperand(instruction, index, editor.convert(checked, pointer.ty()));
    }

    /// Makes the instruction's `Site`, and puts the editor before it.
    fn site(&self, instruction: Value, flags: u16, action: Action) -> Value {
        let editor = self.library.editor.before(instruction);
        // The load of an update may have been moved out of its loop, and have that loop's line.
        let block = LLVMGetInstructionParent;
        let is_moved =
            |&&store: &&Value| line_of(instruction) == 0 || block(store) != block(instruction);
        let store = self.updates.get(&instruction).filter(is_moved);
        let located = values::nearest_with_line(*store.unwrap_or(&instruction));
        LLVMSetCurrentDebugLocation2(editor.builder, LLVMInstructionGetDebugLoc(located));
        let line = line_of(located).into();
        let fields =
            [(64, 0), (32, 0), (32, 0), (32, line), (16, flags.into()), (8, action as u64)];
        let fields = fields.map(|(bits, value)| editor.integer(bits, value));
        let site = editor.add_variable("", editor.structure(&fields));
        site.make_internal();
        site
    }
}

/// For one of `LLVMAtomicOrdering`.
fn atomic_flags(ordering: u32) -> u16 {
    match ordering {
        0 => 0,
        1..=3 => ATOMIC,
        4 => ATOMIC | ACQUIRES,
        5 => ATOMIC | RELEASES,
        _ => ATOMIC | ACQUIRES | RELEASES,
    }
}
