//! The part of LLVM's C interface that retargeting needs, from the `libLLVM` on this machine.
//!
//! The functions keep LLVM's names. They are not marked unsafe, though a wrong handle crashes:
//! that is why retargeting has a process of its own, which the runtime only waits for.

#![allow(non_snake_case)]

use std::ffi::{CString, c_char};
use std::path::Path;
use std::sync::OnceLock;

use anyhow::{Context as _, Result};
use libloading::Library;

macro_rules! handles {
    ($($name:ident)*) => {$(
        #[repr(transparent)]
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(usize);

        impl Handle for $name {}
    )*};
}

pub trait Handle: Copy + Default + PartialEq {
    fn non_null(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

handles!(Attribute Block Buffer Builder Context DebugBuilder Layout Machine Metadata Module Opaque Type Use Value);

/// A C string that lives for the rest of this short process.
pub fn text(text: &str) -> *const c_char {
    CString::new(text.replace('\0', "")).unwrap_or_default().into_raw()
}

macro_rules! functions {
    ($($name:ident($($parameter:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        struct Table {
            $($name: unsafe extern "C" fn($($type),*) $(-> $result)?,)*
        }

        static TABLE: OnceLock<Table> = OnceLock::new();

        fn resolve(library: &Library) -> Result<Table> {
            // SAFETY: the signatures are those of `llvm-c` in releases 19 to 23.
            Ok(unsafe { Table { $($name: *library.get(stringify!($name)).context(stringify!($name))?,)* } })
        }

        $(
            #[allow(clippy::too_many_arguments)]
            pub fn $name($($parameter: $type),*) $(-> $result)? {
                // SAFETY: see the comment at the top of this file.
                unsafe { (TABLE.get().expect("LLVM is loaded").$name)($($parameter),*) }
            }
        )*
    };
}

/// Loads the library that belongs to `clang`: the one in its own prefix, or else the system's.
/// Starts its code generator of this name.
pub fn load(clang: &Path, release: u32, back_end: &str) -> Result<()> {
    let name = format!("libLLVM.so.{release}.1");
    let beside = clang.ancestors().nth(2).unwrap_or(clang).join("lib").join(&name);
    // SAFETY: LLVM's constructors only register options, and the library is never closed.
    let library = unsafe { Library::new(&beside).or_else(|_| Library::new(&name)) };
    let library = library.with_context(|| {
        format!(
            "{} has no {name}\n  \
             help: set OFFLOAD_JIT_CLANG to a clang that was built with it, as Debian's, \
             Fedora's and conda-forge's are",
            clang.display()
        )
    })?;
    for part in ["TargetInfo", "Target", "TargetMC", "AsmPrinter"] {
        let function = format!("LLVMInitialize{back_end}{part}");
        // SAFETY: each takes and returns nothing.
        unsafe { library.get::<extern "C" fn()>(&*function).context(function)?() };
    }
    let _ = TABLE.set(resolve(Box::leak(Box::new(library)))?);
    Ok(())
}

type Text = *const c_char;
/// `LLVMBool`. Where it is a result that reports success, it is nonzero after a failure.
type Flag = i32;

functions! {
    LLVMParseCommandLineOptions(count: i32, words: *const Text, overview: Text);
    LLVMGetTargetFromTriple(triple: Text, target: *mut Opaque, error: *mut Text) -> Flag;
    LLVMCreateTargetMachine(target: Opaque, triple: Text, cpu: Text, features: Text, level: u32, relocation: u32, model: u32) -> Machine;
    LLVMTargetMachineEmitToFile(machine: Machine, module: Module, file: Text, kind: u32, error: *mut Text) -> Flag;
    LLVMCreatePassBuilderOptions() -> Opaque;
    LLVMRunPasses(module: Module, passes: Text, machine: Machine, options: Opaque) -> Opaque;
    LLVMGetErrorMessage(error: Opaque) -> Text;

    LLVMContextCreate() -> Context;
    LLVMCreateMemoryBufferWithContentsOfFile(file: Text, buffer: *mut Buffer, error: *mut Text) -> Flag;
    LLVMParseBitcodeInContext2(context: Context, buffer: Buffer, module: *mut Module) -> Flag;
    LLVMLinkModules2(into: Module, other: Module) -> Flag;
    LLVMVerifyModule(module: Module, action: u32, error: *mut Text) -> Flag;
    LLVMGetTarget(module: Module) -> Text;
    LLVMSetTarget(module: Module, triple: Text);
    LLVMGetModuleDataLayout(module: Module) -> Layout;
    LLVMSetModuleDataLayout(module: Module, layout: Layout);
    LLVMSetModuleInlineAsm2(module: Module, text: Text, length: usize);
    LLVMABISizeOfType(layout: Layout, of: Type) -> u64;
    LLVMStoreSizeOfType(layout: Layout, of: Type) -> u64;
    LLVMOffsetOfElement(layout: Layout, of: Type, index: u32) -> u64;
    LLVMABIAlignmentOfType(layout: Layout, of: Type) -> u32;

    LLVMVoidTypeInContext(context: Context) -> Type;
    LLVMIntTypeInContext(context: Context, bits: u32) -> Type;
    LLVMPointerTypeInContext(context: Context, space: u32) -> Type;
    LLVMFunctionType(result: Type, parameters: *const Type, count: u32, variadic: Flag) -> Type;
    LLVMArrayType2(element: Type, count: u64) -> Type;
    LLVMCountStructElementTypes(of: Type) -> u32;
    LLVMStructGetTypeAtIndex(of: Type, index: u32) -> Type;
    LLVMPrintTypeToString(of: Type) -> Text;
    LLVMGetTypeKind(of: Type) -> u32;
    LLVMGetPointerAddressSpace(of: Type) -> u32;
    LLVMGetReturnType(of: Type) -> Type;
    LLVMIsFunctionVarArg(of: Type) -> Flag;

    LLVMTypeOf(value: Value) -> Type;
    LLVMGetValueName2(value: Value, length: *mut usize) -> *const u8;
    LLVMSetValueName2(value: Value, name: *const u8, length: usize);
    LLVMPrintValueToString(value: Value) -> Text;
    LLVMReplaceAllUsesWith(old: Value, new: Value);
    LLVMGetFirstUse(value: Value) -> Use;
    LLVMGetNextUse(previous: Use) -> Use;
    LLVMGetUser(of: Use) -> Value;
    LLVMGetNumOperands(value: Value) -> i32;
    LLVMGetOperand(value: Value, index: u32) -> Value;
    LLVMSetOperand(value: Value, index: u32, operand: Value);
    LLVMIsAConstant(value: Value) -> Value;
    LLVMIsAConstantExpr(value: Value) -> Value;
    LLVMIsAConstantInt(value: Value) -> Value;
    LLVMIsAConstantVector(value: Value) -> Value;
    LLVMIsAFunction(value: Value) -> Value;
    LLVMIsAGlobalValue(value: Value) -> Value;
    LLVMIsAGlobalVariable(value: Value) -> Value;
    LLVMIsAInlineAsm(value: Value) -> Value;
    LLVMIsAInstruction(value: Value) -> Value;
    LLVMGetInlineAsmAsmString(value: Value, length: *mut usize) -> *const u8;

    LLVMConstInt(of: Type, value: u64, signed: Flag) -> Value;
    LLVMConstIntGetZExtValue(value: Value) -> u64;
    LLVMConstIntToPtr(value: Value, to: Type) -> Value;
    LLVMConstStructInContext(context: Context, fields: *const Value, count: u32, packed: Flag) -> Value;
    LLVMConstStringInContext2(context: Context, text: *const u8, length: usize, unterminated: Flag) -> Value;
    LLVMIsNull(value: Value) -> Flag;
    LLVMGetPoison(of: Type) -> Value;
    LLVMConstNull(of: Type) -> Value;
    LLVMGetConstOpcode(value: Value) -> u32;
    LLVMGetGEPSourceElementType(value: Value) -> Type;

    LLVMGetFirstGlobal(module: Module) -> Value;
    LLVMGetNextGlobal(previous: Value) -> Value;
    LLVMGetFirstGlobalAlias(module: Module) -> Value;
    LLVMGetNextGlobalAlias(previous: Value) -> Value;
    LLVMGetNamedGlobal(module: Module, name: Text) -> Value;
    LLVMAddGlobal(module: Module, of: Type, name: Text) -> Value;
    LLVMDeleteGlobal(global: Value);
    LLVMGetInitializer(global: Value) -> Value;
    LLVMSetInitializer(global: Value, value: Value);
    LLVMSetSection(global: Value, section: Text);
    LLVMIsGlobalConstant(global: Value) -> Flag;
    LLVMSetGlobalConstant(global: Value, constant: Flag);
    LLVMGlobalGetValueType(global: Value) -> Type;
    LLVMIsDeclaration(global: Value) -> Flag;
    LLVMGetLinkage(global: Value) -> u32;
    LLVMSetLinkage(global: Value, linkage: u32);
    LLVMSetVisibility(global: Value, visibility: u32);
    LLVMSetComdat(global: Value, comdat: Opaque);
    LLVMGetAlignment(value: Value) -> u32;
    LLVMSetAlignment(value: Value, bytes: u32);

    LLVMGetFirstFunction(module: Module) -> Value;
    LLVMGetNextFunction(previous: Value) -> Value;
    LLVMGetNamedFunction(module: Module, name: Text) -> Value;
    LLVMAddFunction(module: Module, name: Text, of: Type) -> Value;
    LLVMDeleteFunction(function: Value);
    LLVMCountParams(function: Value) -> u32;
    LLVMGetParam(function: Value, index: u32) -> Value;
    LLVMGetFunctionCallConv(function: Value) -> u32;
    LLVMSetFunctionCallConv(function: Value, convention: u32);

    LLVMGetEnumAttributeKindForName(name: *const u8, length: usize) -> u32;
    LLVMCreateEnumAttribute(context: Context, kind: u32, value: u64) -> Attribute;
    LLVMAddAttributeAtIndex(function: Value, index: u32, attribute: Attribute);
    LLVMGetEnumAttributeAtIndex(function: Value, index: u32, kind: u32) -> Attribute;
    LLVMGetTypeAttributeValue(attribute: Attribute) -> Type;
    LLVMGetStringAttributeAtIndex(function: Value, index: u32, name: *const u8, length: u32) -> Attribute;
    LLVMGetCallSiteStringAttribute(call: Value, index: u32, name: *const u8, length: u32) -> Attribute;
    LLVMGetStringAttributeValue(attribute: Attribute, length: *mut u32) -> *const u8;
    LLVMRemoveEnumAttributeAtIndex(function: Value, index: u32, kind: u32);
    LLVMRemoveStringAttributeAtIndex(function: Value, index: u32, name: *const u8, length: u32);
    LLVMRemoveCallSiteEnumAttribute(call: Value, index: u32, kind: u32);

    LLVMAppendBasicBlockInContext(context: Context, function: Value, name: Text) -> Block;
    LLVMGetFirstBasicBlock(function: Value) -> Block;
    LLVMGetNextBasicBlock(previous: Block) -> Block;
    LLVMGetBasicBlockParent(block: Block) -> Value;
    LLVMGetBasicBlockTerminator(block: Block) -> Value;
    LLVMGetNumSuccessors(terminator: Value) -> u32;
    LLVMGetSuccessor(terminator: Value, index: u32) -> Block;

    LLVMGetFirstInstruction(block: Block) -> Value;
    LLVMGetNextInstruction(previous: Value) -> Value;
    LLVMGetInstructionParent(instruction: Value) -> Block;
    LLVMGetInstructionOpcode(instruction: Value) -> u32;
    LLVMInstructionEraseFromParent(instruction: Value);
    LLVMGetCalledValue(call: Value) -> Value;
    LLVMGetNumArgOperands(call: Value) -> u32;
    LLVMGetAllocatedType(alloca: Value) -> Type;
    LLVMGetVolatile(access: Value) -> Flag;
    LLVMGetOrdering(access: Value) -> u32;
    LLVMGetCmpXchgSuccessOrdering(access: Value) -> u32;
    LLVMGetAtomicRMWBinOp(access: Value) -> u32;
    LLVMSetAtomicSingleThread(access: Value, single: Flag);

    LLVMCreateBuilderInContext(context: Context) -> Builder;
    LLVMPositionBuilderBefore(builder: Builder, instruction: Value);
    LLVMPositionBuilderAtEnd(builder: Builder, block: Block);
    LLVMSetCurrentDebugLocation2(builder: Builder, location: Metadata);
    LLVMBuildCall2(builder: Builder, of: Type, function: Value, arguments: *const Value, count: u32, name: Text) -> Value;
    LLVMBuildRet(builder: Builder, value: Value) -> Value;
    LLVMBuildRetVoid(builder: Builder) -> Value;
    LLVMBuildAlloca(builder: Builder, of: Type, name: Text) -> Value;
    LLVMBuildLoad2(builder: Builder, of: Type, pointer: Value, name: Text) -> Value;
    LLVMBuildStore(builder: Builder, value: Value, pointer: Value) -> Value;
    LLVMBuildGEP2(builder: Builder, of: Type, pointer: Value, indices: *const Value, count: u32, name: Text) -> Value;
    LLVMBuildCast(builder: Builder, opcode: u32, value: Value, to: Type, name: Text) -> Value;
    LLVMBuildPointerCast(builder: Builder, value: Value, to: Type, name: Text) -> Value;
    LLVMBuildIntCast2(builder: Builder, value: Value, to: Type, signed: Flag, name: Text) -> Value;
    LLVMBuildBinOp(builder: Builder, opcode: u32, left: Value, right: Value, name: Text) -> Value;
    LLVMBuildExtractValue(builder: Builder, aggregate: Value, index: u32, name: Text) -> Value;
    LLVMBuildInsertValue(builder: Builder, aggregate: Value, element: Value, index: u32, name: Text) -> Value;
    LLVMBuildInsertElement(builder: Builder, vector: Value, element: Value, index: Value, name: Text) -> Value;
    LLVMBuildGlobalString(builder: Builder, text: Text, name: Text) -> Value;

    LLVMGetMDKindIDInContext(context: Context, name: *const u8, length: u32) -> u32;
    LLVMGlobalCopyAllMetadata(global: Value, count: *mut usize) -> Opaque;
    LLVMValueMetadataEntriesGetKind(entries: Opaque, index: u32) -> u32;
    LLVMValueMetadataEntriesGetMetadata(entries: Opaque, index: u32) -> Metadata;
    LLVMMetadataAsValue(context: Context, metadata: Metadata) -> Value;
    LLVMValueAsMetadata(value: Value) -> Metadata;
    LLVMGetMetadataKind(metadata: Metadata) -> u32;
    LLVMReplaceMDNodeOperandWith(node: Value, index: u32, replacement: Metadata);
    LLVMGetSubprogram(function: Value) -> Metadata;
    LLVMInstructionGetDebugLoc(instruction: Value) -> Metadata;
    LLVMGetDebugLocLine(instruction: Value) -> u32;
    LLVMDILocationGetScope(location: Metadata) -> Metadata;
    LLVMDILocationGetInlinedAt(location: Metadata) -> Metadata;
    LLVMDIScopeGetFile(scope: Metadata) -> Metadata;
    LLVMCreateDIBuilder(module: Module) -> DebugBuilder;
    LLVMDIBuilderCreateCompileUnit(
        builder: DebugBuilder, language: u32, file: Metadata, producer: Text, producer_length: usize,
        optimised: Flag, flags: Text, flags_length: usize, runtime: u32, split: Text, split_length: usize,
        emission: u32, dwo: u32, split_inlining: Flag, profiling: Flag, root: Text, root_length: usize,
        sdk: Text, sdk_length: usize
    ) -> Metadata;
}

pub mod opcode {
    pub const RETURN: u32 = 1;
    pub const ADD: u32 = 8;
    pub const MULTIPLY: u32 = 12;
    pub const AND: u32 = 23;
    pub const XOR: u32 = 25;
    pub const ALLOCA: u32 = 26;
    pub const LOAD: u32 = 27;
    pub const STORE: u32 = 28;
    pub const ELEMENT_POINTER: u32 = 29;
    pub const FIRST_CAST: u32 = 30;
    pub const POINTER_TO_INTEGER: u32 = 39;
    pub const INTEGER_TO_POINTER: u32 = 40;
    pub const BIT_CAST: u32 = 41;
    pub const PHI: u32 = 44;
    pub const CALL: u32 = 45;
    pub const SELECT: u32 = 46;
    pub const EXTRACT_ELEMENT: u32 = 50;
    pub const INSERT_VALUE: u32 = 54;
    pub const FENCE: u32 = 55;
    pub const COMPARE_EXCHANGE: u32 = 56;
    pub const READ_MODIFY_WRITE: u32 = 57;
    pub const ADDRESS_SPACE_CAST: u32 = 60;
    pub const FREEZE: u32 = 68;
}

pub mod type_kind {
    pub const VOID: u32 = 0;
    pub const FLOAT: u32 = 2;
    pub const DOUBLE: u32 = 3;
    pub const INTEGER: u32 = 8;
    pub const STRUCT: u32 = 10;
    pub const ARRAY: u32 = 11;
    pub const POINTER: u32 = 12;
}

pub mod linkage {
    pub const EXTERNAL: u32 = 0;
    pub const INTERNAL: u32 = 8;
    pub const PRIVATE: u32 = 9;
    pub const EXTERNAL_WEAK: u32 = 12;
}

/// The index of a function's own attributes. Its parameters count from 1.
pub const FUNCTION_ATTRIBUTES: u32 = u32::MAX;
