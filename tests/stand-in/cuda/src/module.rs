//! Modules, their variables and kernels, and launches.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use goblin::elf::Elf;
use goblin::elf::header::{EI_ABIVERSION, EM_CUDA};
use stand_in::image::{self, number};
use stand_in::launch::{DEVICE_ENVIRONMENT, Launch};
use stand_in::log;
use stand_in::memory::{self, Block, Kind, Span};
use stand_in::twin::{self, Twin};

use crate::context::{self, Context};
use crate::device::*;
use crate::handles::{Handle, Handles};
use crate::memory::is_out_of_reach;
use crate::status::*;
use crate::stream::Stream;

/// Set in `st_other` of a function that is a kernel.
const ENTRY_POINT: u8 = 0x10;
// Attributes in a kernel's `.nv.info` section.
const MAX_THREADS_ATTRIBUTE: u8 = 0x05;
const PARAMETER_ATTRIBUTE: u8 = 0x17;
const PARAMETER_BYTES_ATTRIBUTE: u8 = 0x19;
/// `cuLaunchKernel`'s `extra` list, apart from its values.
const EXTRA_KEYS: [usize; 3] = [1, 2, 0];

#[derive(Clone)]
struct Signature {
    parameter_bytes: usize,
    /// Each one's offset and size, by its position.
    parameters: BTreeMap<usize, (usize, usize)>,
    max_threads: u32,
    static_shared_bytes: u32,
    environment: Option<Vec<u8>>,
}

struct Module {
    context: Arc<Context>,
    kernels: BTreeMap<String, Signature>,
    variables: BTreeMap<String, Block>,
    twin: Option<Arc<Twin>>,
    /// Loading is lazy, as it is by default from CUDA 12.2: the first look-up loads a kernel.
    loaded_kernels: Mutex<BTreeSet<String>>,
    unloaded: AtomicBool,
}

struct Function {
    module: Arc<Module>,
    name: String,
    signature: Signature,
    max_dynamic_bytes: AtomicU32,
}

static MODULES: Handles<Module> = Handles::new();
static FUNCTIONS: Handles<Function> = Handles::new();

impl Signature {
    fn read(elf: &Elf, image: &[u8], name: &str, environment: Option<&Vec<u8>>) -> Self {
        let section = |prefix: &str| {
            let wanted = format!("{prefix}.{name}");
            elf.section_headers.iter().find(|s| elf.shdr_strtab.get_at(s.sh_name) == Some(&wanted))
        };
        let mut signature = Self {
            parameter_bytes: 0,
            parameters: BTreeMap::new(),
            max_threads: MAX_THREADS,
            static_shared_bytes: section(".nv.shared").map_or(0, |section| section.sh_size as u32),
            environment: environment.cloned(),
        };
        let info = section(".nv.info").and_then(|section| section.file_range());
        let mut records = &image[info.expect("a kernel has attributes")];
        while let [format, attribute, _, _, rest @ ..] = records {
            let value = number(records, 2, 2);
            match *attribute {
                PARAMETER_ATTRIBUTE => {
                    let place = (number(rest, 6, 2), number(rest, 8, 4) >> 18);
                    signature.parameters.insert(number(rest, 4, 2), place);
                }
                PARAMETER_BYTES_ATTRIBUTE => signature.parameter_bytes = value,
                MAX_THREADS_ATTRIBUTE => {
                    let threads: usize = (0..3).map(|axis| number(rest, 4 * axis, 4)).product();
                    signature.max_threads = MAX_THREADS.min(threads as u32);
                }
                _ => {}
            }
            // In format 4 the value is the size of data that follows.
            records = &rest[if *format == 4 { value } else { 0 }..];
        }
        signature
    }
}

fn load(image: &[u8]) -> Outcome<Module> {
    let context = context::current()?;
    let elf = Elf::parse(image).ok().filter(|elf| elf.header.e_machine == EM_CUDA);
    let elf = elf.ok_or_else(|| misuse(INVALID_IMAGE, "the image is not a cubin"))?;
    let shift = if elf.header.e_ident[EI_ABIVERSION] >= 8 { 8 } else { 0 };
    let (built_for, gpu) = (elf.header.e_flags >> shift & 0xff, GPUS[context.device]);
    let fits = built_for / 10 == gpu / 10 && built_for <= gpu;
    require(fits, NO_BINARY_FOR_GPU, format_args!("sm_{built_for} code on an sm_{gpu} GPU"))?;
    context.running.hold_up("loading a module");
    log::line(format_args!("module device={} sm_{built_for}", context.device));

    let values = image::variables(&elf, image);
    let entries = elf.syms.iter().filter(|s| s.is_function() && s.st_other & ENTRY_POINT != 0);
    let signature = |name: &str| {
        let environment = values.get(&format!("{name}_kernel_environment"));
        (name.to_owned(), Signature::read(&elf, image, name, environment))
    };
    let kernels: BTreeMap<_, _> = entries.map(|s| signature(&elf.strtab[s.st_name])).collect();

    let names: Vec<&str> = kernels.keys().chain(values.keys()).map(String::as_str).collect();
    let twin = Twin::load(&names, &values).map(Arc::new);
    let variables = twin::place_variables(context.device, twin.as_deref(), &values);
    let variables = variables.ok_or(OUT_OF_MEMORY)?;
    let loaded_kernels = Mutex::default();
    Ok(Module { context, kernels, variables, twin, loaded_kernels, unloaded: false.into() })
}

impl Function {
    fn check(&self, launch: &Launch) -> Outcome {
        let Launch { blocks, threads, dynamic_shared_bytes: shared, arguments, .. } = launch;
        let Signature { parameter_bytes, max_threads, .. } = self.signature;
        let within =
            |size: &[u32; 3], most: [u32; 3]| (0..3).all(|i| (1..=most[i]).contains(&size[i]));
        let check =
            |holds, cause| require(holds, INVALID_VALUE, format_args!("{}: {cause}", self.name));
        check(within(blocks, MAX_GRID), format!("a grid of {blocks:?}"))?;
        let fits = within(threads, MAX_BLOCK) && threads.iter().product::<u32>() <= max_threads;
        check(fits, format!("a block of {threads:?}, where {max_threads} threads are allowed"))?;
        let fits = *shared <= self.max_dynamic_bytes.load(SeqCst);
        check(fits, format!("{shared} bytes of dynamic shared memory were not asked for"))?;
        let given = arguments.len();
        check(
            given == parameter_bytes,
            format!("{given} bytes of arguments, not {parameter_bytes}"),
        )
    }

    /// The constructor and destructor kernels call what lies between two variables.
    fn record_array(&self) {
        let Some(array) = self.name.strip_prefix("nvptx$device$") else { return };
        let bound = |end: &str| {
            let block = self.module.variables.get(&format!("__{array}_array_{end}"))?;
            // SAFETY: the span is not pageable memory.
            Some(number(&unsafe { Span::known(block.start, 8).ok()?.read() }, 0, 8))
        };
        let Some((start, end)) = bound("start").zip(bound("end")) else { return };
        let span = Span::known(start, end - start).unwrap_or_else(|cause| log::fatal(cause));
        // SAFETY: as above.
        let functions = log::hex(&unsafe { span.read() });
        log::line(format_args!("{array}-array device={} {functions}", self.module.context.device));
    }
}

unsafe fn text<'a>(name: *const c_char) -> &'a str {
    // SAFETY: the caller passes a C string.
    unsafe { CStr::from_ptr(name) }.to_str().expect("names are UTF-8")
}

api! {
    fn cuModuleLoadData(module: *mut Handle, start: *const u8) {
        let image = image::at(start).ok_or_else(|| misuse(INVALID_IMAGE, "the image is not ELF"))?;
        *module = MODULES.insert(load(image)?);
    }

    fn cuModuleLoadDataEx(module: *mut Handle, start: *const u8, options: u32, _keys: usize, _values: usize) {
        require(options == 0, INVALID_VALUE, "options are not modelled")?;
        *module = MODULES.insert(load(image::at(start).ok_or(INVALID_IMAGE)?)?);
    }

    fn cuModuleUnload(module: Handle) {
        context::current()?.require_same(&MODULES.get(module)?.context, "module")?;
        let module = MODULES.remove(module)?;
        module.unloaded.store(true, SeqCst);
        FUNCTIONS.remove_all(|function| Arc::ptr_eq(&function.module, &module));
        for variable in module.variables.values() {
            memory::release(variable.start, &[Kind::Variable]);
        }
    }

    #[needs(current)]
    fn cuModuleGetGlobal_v2(start: *mut usize, size: *mut usize, module: Handle, name: *const c_char) {
        let block = *MODULES.get(module)?.variables.get(text(name)).ok_or(NOT_FOUND)?;
        (*start, *size) = (block.start, block.size);
    }

    #[needs(current)]
    fn cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char) {
        let (module, name) = (MODULES.get(module)?, text(name).to_owned());
        let signature = module.kernels.get(&name).ok_or(NOT_FOUND)?.clone();
        if module.loaded_kernels.lock().unwrap().insert(name.clone()) {
            module.context.running.hold_up("loading a kernel");
        }
        let max_dynamic_bytes = DEFAULT_SHARED_BYTES.saturating_sub(signature.static_shared_bytes).into();
        *function = FUNCTIONS.insert(Function { module, name, signature, max_dynamic_bytes });
    }

    #[needs(started)]
    fn cuFuncGetAttribute(value: *mut u32, attribute: u32, function: Handle) {
        let function = FUNCTIONS.get(function)?;
        *value = match attribute {
            0 => function.signature.max_threads,
            1 => function.signature.static_shared_bytes,
            8 => function.max_dynamic_bytes.load(SeqCst),
            _ => return Err(misuse(INVALID_VALUE, "this kernel attribute is not modelled")),
        };
    }

    #[needs(started)]
    fn cuFuncGetParamInfo(function: Handle, index: usize, offset: *mut usize, size: *mut usize) {
        (*offset, *size) = *FUNCTIONS.get(function)?.signature.parameters.get(&index).ok_or(INVALID_VALUE)?;
    }

    #[needs(started)]
    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: u32) {
        let function = FUNCTIONS.get(function)?;
        require(attribute == 8, INVALID_VALUE, "this kernel attribute cannot be set")?;
        let fits = value <= MAX_SHARED_BYTES - function.signature.static_shared_bytes;
        require(fits, INVALID_VALUE, "more shared memory than a block can have")?;
        function.max_dynamic_bytes.store(value, SeqCst);
    }

    fn cuLaunchKernel(
        function: Handle, bx: u32, by: u32, bz: u32, tx: u32, ty: u32, tz: u32, shared: u32,
        stream: Handle, parameters: usize, extra: *const [usize; 5],
    ) {
        let (stream, function) = (Stream::current(stream)?, FUNCTIONS.get(function)?);
        let module = &function.module;
        stream.context.require_same(&module.context, "kernel")?;
        require(parameters == 0, NOT_SUPPORTED, "only packed arguments are modelled")?;
        let mut arguments = Vec::new();
        if let Some(&[buffer_key, buffer, size_key, size, end]) = extra.as_ref() {
            require([buffer_key, size_key, end] == EXTRA_KEYS, INVALID_VALUE, "a malformed list")?;
            let size = *(size as *const usize);
            arguments.extend((0..size).map(|offset| *((buffer + offset) as *const u8)));
        }
        let launch = Launch {
            device: stream.context.device,
            kernel: function.name.clone(),
            blocks: [bx, by, bz],
            threads: [tx, ty, tz],
            dynamic_shared_bytes: shared,
            arguments,
            kernel_environment: function.signature.environment.clone(),
            device_environment: module.variables.get(DEVICE_ENVIRONMENT).map(|block| block.start),
            twin: module.twin.clone(),
        };
        function.check(&launch)?;
        stream.context.has_launched.store(true, SeqCst);
        let strays = launch.arguments.as_chunks().0.iter().any(|&w| is_out_of_reach(usize::from_ne_bytes(w)));
        log::line(format_args!("queued {}", function.name));
        let run = launch.submit();
        stream.push(move || {
            if function.module.unloaded.load(SeqCst) {
                log::fatal(format_args!("{} was unloaded before it ran", function.name));
            }
            function.record_array();
            if strays || function.module.context.running.during(run).is_err() {
                function.module.context.faulted.store(true, SeqCst);
            }
        });
    }
}
