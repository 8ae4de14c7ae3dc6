//! Reading and building LLVM's IR, in Rust's terms. Nothing here is about GPUs.

use std::ffi::{CStr, c_char};
use std::path::Path;

use anyhow::{Result, bail, ensure};

use crate::llvm::*;

pub const NO_NAME: *const c_char = c"".as_ptr();

/// Collected first, so that the caller can change the list.
fn list<T: Handle>(first: T, next: impl Fn(T) -> T) -> Vec<T> {
    std::iter::successors(first.non_null(), |&previous| next(previous).non_null()).collect()
}

pub fn string_at(start: *const u8, length: usize) -> String {
    if length == 0 {
        return String::new();
    }
    // SAFETY: LLVM gave this text with its length.
    String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(start, length) }).into_owned()
}

pub fn c_string(start: *const c_char) -> String {
    // SAFETY: LLVM gave this C string.
    unsafe { CStr::from_ptr(start) }.to_string_lossy().into_owned()
}

/// Calls a function that reports failure with a flag and a message.
pub fn checked(call: impl FnOnce(*mut *const c_char) -> i32) -> Result<()> {
    let mut message = NO_NAME;
    ensure!(call(&raw mut message) == 0, "{}", c_string(message).trim_end());
    Ok(())
}

pub fn attribute_kind(name: &str) -> u32 {
    LLVMGetEnumAttributeKindForName(name.as_ptr(), name.len())
}

impl Module {
    pub fn read(context: Context, file: &Path) -> Result<Self> {
        let (mut buffer, mut module) = Default::default();
        let name = text(&file.to_string_lossy());
        checked(|error| LLVMCreateMemoryBufferWithContentsOfFile(name, &raw mut buffer, error))?;
        let status = LLVMParseBitcodeInContext2(context, buffer, &raw mut module);
        ensure!(status == 0, "the bitcode is damaged");
        Ok(module)
    }

    pub fn functions(self) -> Vec<Value> {
        list(LLVMGetFirstFunction(self), LLVMGetNextFunction)
    }

    pub fn variables(self) -> Vec<Value> {
        list(LLVMGetFirstGlobal(self), LLVMGetNextGlobal)
    }

    pub fn aliases(self) -> Vec<Value> {
        list(LLVMGetFirstGlobalAlias(self), LLVMGetNextGlobalAlias)
    }

    pub fn function(self, name: &str) -> Option<Value> {
        LLVMGetNamedFunction(self, text(name)).non_null()
    }

    pub fn variable(self, name: &str) -> Option<Value> {
        LLVMGetNamedGlobal(self, text(name)).non_null()
    }

    pub fn size_of(self, of: Type) -> u64 {
        LLVMABISizeOfType(LLVMGetModuleDataLayout(self), of)
    }

    /// Without the padding that follows it in an array.
    pub fn stored_size_of(self, of: Type) -> u64 {
        LLVMStoreSizeOfType(LLVMGetModuleDataLayout(self), of)
    }

    pub fn alignment_of(self, of: Type) -> u64 {
        LLVMABIAlignmentOfType(LLVMGetModuleDataLayout(self), of).into()
    }

    pub fn run_passes(self, passes: &str, machine: Machine) -> Result<()> {
        let error = LLVMRunPasses(self, text(passes), machine, LLVMCreatePassBuilderOptions());
        match error.non_null() {
            Some(error) => bail!("{}", c_string(LLVMGetErrorMessage(error))),
            None => Ok(()),
        }
    }
}

impl Type {
    pub fn kind(self) -> u32 {
        LLVMGetTypeKind(self)
    }

    /// Empty if it is not a struct.
    pub fn fields(self) -> Vec<Type> {
        let is_struct = self.kind() == type_kind::STRUCT;
        let count = if is_struct { LLVMCountStructElementTypes(self) } else { 0 };
        (0..count).map(|index| LLVMStructGetTypeAtIndex(self, index)).collect()
    }

    /// `None` if it is not a pointer.
    pub fn address_space(self) -> Option<u32> {
        (self.kind() == type_kind::POINTER).then(|| LLVMGetPointerAddressSpace(self))
    }
}

impl Block {
    pub fn instructions(self) -> Vec<Value> {
        list(LLVMGetFirstInstruction(self), LLVMGetNextInstruction)
    }

    pub fn successors(self) -> impl Iterator<Item = Block> {
        let terminator = LLVMGetBasicBlockTerminator(self);
        (0..LLVMGetNumSuccessors(terminator)).map(move |index| LLVMGetSuccessor(terminator, index))
    }

    /// The first instruction that is neither a phi nor an allocation of fixed size.
    pub fn start(self) -> Value {
        let mut instruction = LLVMGetFirstInstruction(self);
        while instruction.opcode() == opcode::PHI || instruction.fixed_count().is_some() {
            instruction = LLVMGetNextInstruction(instruction);
        }
        instruction
    }
}

impl Value {
    pub fn name(self) -> String {
        let mut length = 0;
        string_at(LLVMGetValueName2(self, &raw mut length), length)
    }

    pub fn rename(self, name: &str) {
        LLVMSetValueName2(self, name.as_ptr(), name.len());
    }

    pub fn ty(self) -> Type {
        LLVMTypeOf(self)
    }

    pub fn is(self, test: fn(Value) -> Value) -> bool {
        test(self).non_null().is_some()
    }

    pub fn is_declaration(self) -> bool {
        LLVMIsDeclaration(self) != 0
    }

    /// Whether its name is one of those that LLVM keeps for intrinsics and special variables.
    pub fn is_llvms(self) -> bool {
        self.name().starts_with("llvm.")
    }

    pub fn users(self) -> Vec<Value> {
        list(LLVMGetFirstUse(self), LLVMGetNextUse).into_iter().map(LLVMGetUser).collect()
    }

    pub fn operand(self, index: u32) -> Value {
        LLVMGetOperand(self, index)
    }

    pub fn operands(self) -> Vec<Value> {
        (0..LLVMGetNumOperands(self).max(0) as u32).map(|index| self.operand(index)).collect()
    }

    pub fn parameters(self) -> Vec<Value> {
        (0..LLVMCountParams(self)).map(|index| LLVMGetParam(self, index)).collect()
    }

    pub fn blocks(self) -> Vec<Block> {
        list(LLVMGetFirstBasicBlock(self), LLVMGetNextBasicBlock)
    }

    pub fn instructions(self) -> Vec<Value> {
        self.blocks().into_iter().flat_map(Block::instructions).collect()
    }

    pub fn opcode(self) -> u32 {
        LLVMGetInstructionOpcode(self)
    }

    /// The function that an instruction is in.
    pub fn function(self) -> Value {
        LLVMGetBasicBlockParent(LLVMGetInstructionParent(self))
    }

    /// `None` if the instruction is not a call.
    pub fn callee(self) -> Option<Value> {
        (self.opcode() == opcode::CALL).then(|| LLVMGetCalledValue(self))
    }

    pub fn arguments(self) -> Vec<Value> {
        (0..LLVMGetNumArgOperands(self)).map(|index| self.operand(index)).collect()
    }

    /// The number of elements, if the instruction allocates a constant number on the stack.
    pub fn fixed_count(self) -> Option<u64> {
        let count = (self.opcode() == opcode::ALLOCA).then(|| self.operand(0))?;
        count.is(LLVMIsAConstantInt).then(|| LLVMConstIntGetZExtValue(count))
    }

    /// Of a function or a call; empty if it has no such attribute.
    pub fn text_attribute(self, name: &str) -> String {
        let get = match self.is(LLVMIsAFunction) {
            true => LLVMGetStringAttributeAtIndex,
            false => LLVMGetCallSiteStringAttribute,
        };
        let attribute = get(self, FUNCTION_ATTRIBUTES, name.as_ptr(), name.len() as u32);
        let mut length = 0;
        attribute.non_null().map_or_else(String::new, |attribute| {
            string_at(LLVMGetStringAttributeValue(attribute, &raw mut length), length as usize)
        })
    }

    pub fn make_internal(self) {
        LLVMSetLinkage(self, linkage::INTERNAL);
        LLVMSetVisibility(self, 0);
    }

    /// Puts `value` in the place of this instruction.
    pub fn replace_with(self, value: Value) {
        if self.ty().kind() != type_kind::VOID {
            LLVMReplaceAllUsesWith(self, value);
        }
        LLVMInstructionEraseFromParent(self);
    }
}

/// A module, and a place in it where instructions are added.
#[derive(Clone, Copy)]
pub struct Editor {
    pub context: Context,
    pub module: Module,
    pub builder: Builder,
}

impl Editor {
    pub fn new(context: Context, module: Module) -> Self {
        Self { context, module, builder: LLVMCreateBuilderInContext(context) }
    }

    pub fn before(self, instruction: Value) -> Self {
        LLVMPositionBuilderBefore(self.builder, instruction);
        self
    }

    pub fn after(self, instruction: Value) -> Self {
        self.before(LLVMGetNextInstruction(instruction))
    }

    pub fn at_start_of(self, function: Value) -> Self {
        self.before(LLVMGetFirstBasicBlock(function).start())
    }

    /// Gives a declaration its first block.
    pub fn define(self, function: Value) -> Self {
        let block = LLVMAppendBasicBlockInContext(self.context, function, NO_NAME);
        LLVMPositionBuilderAtEnd(self.builder, block);
        LLVMSetCurrentDebugLocation2(self.builder, Metadata::default());
        self
    }

    /// A function without a result, declared.
    pub fn add_procedure(self, name: &str, parameters: &[Type]) -> Value {
        let void = LLVMVoidTypeInContext(self.context);
        let signature = LLVMFunctionType(void, parameters.as_ptr(), parameters.len() as u32, 0);
        LLVMAddFunction(self.module, text(name), signature)
    }

    pub fn add_variable(self, name: &str, value: Value) -> Value {
        let variable = LLVMAddGlobal(self.module, value.ty(), text(name));
        LLVMSetInitializer(variable, value);
        variable
    }

    pub fn add_attribute(self, function: Value, name: &str, value: u64) {
        let attribute = LLVMCreateEnumAttribute(self.context, attribute_kind(name), value);
        LLVMAddAttributeAtIndex(function, FUNCTION_ATTRIBUTES, attribute);
    }

    pub fn integer_type(self, bits: u32) -> Type {
        LLVMIntTypeInContext(self.context, bits)
    }

    pub fn pointer_type(self) -> Type {
        LLVMPointerTypeInContext(self.context, 0)
    }

    pub fn integer(self, bits: u32, value: u64) -> Value {
        LLVMConstInt(self.integer_type(bits), value, 0)
    }

    pub fn bytes_type(self, count: u64) -> Type {
        LLVMArrayType2(self.integer_type(8), count)
    }

    pub fn structure(self, fields: &[Value]) -> Value {
        LLVMConstStructInContext(self.context, fields.as_ptr(), fields.len() as u32, 0)
    }

    pub fn string(self, text: &str) -> Value {
        LLVMConstStringInContext2(self.context, text.as_ptr(), text.len(), 0)
    }

    /// Calls a function, converting each argument to its parameter's type.
    pub fn call(self, function: Value, arguments: &[Value]) -> Value {
        let convert =
            |(&argument, parameter): (&Value, Value)| self.convert(argument, parameter.ty());
        let arguments = Vec::from_iter(arguments.iter().zip(function.parameters()).map(convert));
        let (signature, count) = (LLVMGlobalGetValueType(function), arguments.len() as u32);
        LLVMBuildCall2(self.builder, signature, function, arguments.as_ptr(), count, NO_NAME)
    }

    /// The same bits as another type: a pointer in another address space, a wider or narrower
    /// integer, or something else of the same size.
    pub fn convert(self, value: Value, to: Type) -> Value {
        use type_kind::{INTEGER, POINTER, VOID};
        match (value.ty().kind(), to.kind()) {
            _ if value.ty() == to => value,
            (_, VOID) => value,
            (VOID, _) => LLVMGetPoison(to),
            (POINTER, POINTER | INTEGER) => LLVMBuildPointerCast(self.builder, value, to, NO_NAME),
            (INTEGER, INTEGER) => LLVMBuildIntCast2(self.builder, value, to, 0, NO_NAME),
            _ => self.through_memory(value, to),
        }
    }

    fn through_memory(self, value: Value, to: Type) -> Value {
        // The slot must be in the first block, where the optimiser removes it again.
        let slot = Self::new(self.context, self.module).at_start_of(value.function());
        let slot = LLVMBuildAlloca(slot.builder, self.integer_type(128), NO_NAME);
        LLVMBuildStore(self.builder, value, slot);
        LLVMBuildLoad2(self.builder, to, slot, NO_NAME)
    }

    pub fn offset(self, pointer: Value, bytes: u64) -> Value {
        let index = self.integer(64, bytes);
        LLVMBuildGEP2(self.builder, self.integer_type(8), pointer, &raw const index, 1, NO_NAME)
    }
}
