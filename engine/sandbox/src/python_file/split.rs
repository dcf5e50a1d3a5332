//! Splits componentize-py's component into its code and its memory.
//!
//! Compiling the code takes seconds, and it is the same for every Python file. So the component is made to import its
//! memory from a core module, the image, which has no code and takes milliseconds. It also gains an export that gives
//! an instance's memory, for the next image. Between calls, an instance's globals and tables are as they started.

use std::convert::Infallible;

use wasm_encoder::{
    Alias, CanonicalFunctionSection, CanonicalOption, CodeSection, Component, ComponentAliasSection,
    ComponentExportKind, ComponentExportSection, ComponentImportSection, ComponentSectionId, ComponentTypeRef,
    ComponentTypeSection, ComponentValType, ConstExpr, CoreTypeSection, DataSection, EntityType, ExportKind,
    ExportSection, Function, FunctionSection, ImportSection, InstanceSection, MemArg, MemorySection, MemoryType,
    Module, ModuleArg, ModuleSection, ModuleType, PrimitiveValType, RawSection, TypeSection, ValType,
    reencode::{self, Reencode, ReencodeComponent, RoundtripReencoder},
};
use wasmparser::{DataKind, Instance, Operator, Parser, Payload, Validator, WasmFeatures};

/// The component's import of the image.
pub(crate) const IMAGE: &str = "image";
/// Its export, a `func() -> list<u8>`. The instance is of no further use after it.
pub(super) const SAVE: &str = "save";

const PAGE_BYTES: usize = 1 << 16;
/// wasi-libc's. It forgets the instance's WASI handles, which would mean nothing in another.
const FORGET_HANDLES: &str = "__wasilibc_reset_preopens";

type Error = reencode::Error<Infallible>;

/// Gives the component without its memory, and the memory.
pub(super) fn split(component: &[u8]) -> wasmtime::Result<(Vec<u8>, Vec<u8>)> {
    let mut splitter = Splitter::default();
    let mut code = Component::new();
    splitter.parse_component(&mut code, Parser::new(0), component)?;
    let libc = splitter.libc_instance.ok_or_else(|| wasmtime::Error::msg("the component has no wasi-libc"))?;
    export_memory(&mut code, libc)?;
    Ok((code.finish(), splitter.memory))
}

/// A core module that exports a memory with these contents.
pub(super) fn image(memory: &[u8]) -> Vec<u8> {
    let mut module = Module::new();
    module.section(MemorySection::new().memory(memory_type(memory.len())));
    module.section(ExportSection::new().export("memory", ExportKind::Memory, 0));
    // Trailing zeros, and `save`'s own answer at the start, are left out.
    let contents = &memory[8..=memory.iter().rposition(|&byte| byte != 0).unwrap_or_default().max(8)];
    module.section(DataSection::new().active(0, &ConstExpr::i32_const(8), contents.iter().copied()));
    module.finish()
}

fn memory_type(bytes: usize) -> MemoryType {
    let minimum = (bytes / PAGE_BYTES) as u64;
    MemoryType { minimum, maximum: None, memory64: false, shared: false, page_size_log2: None }
}

/// The image comes first among the modules and the core instances, so each other index of those is one more.
#[derive(Default)]
struct Splitter {
    memory: Vec<u8>,
    modules: u32,
    instances: u32,
    memory_module: Option<u32>,
    libc_module: Option<u32>,
    libc_instance: Option<u32>,
}

impl Reencode for Splitter {
    type Error = Infallible;
}

impl ReencodeComponent for Splitter {
    fn module_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index + 1
    }

    fn parse_component_submodule(&mut self, code: &mut Component, _: Parser, module: &[u8]) -> Result<(), Error> {
        let payloads = Parser::new(0).parse_all(module).collect::<Result<Vec<_>, _>>()?;
        for payload in &payloads {
            if let Payload::ExportSection(exports) = payload
                && exports.clone().into_iter().flatten().any(|export| export.name == FORGET_HANDLES)
            {
                self.libc_module = Some(self.modules);
            }
        }
        if payloads.iter().any(|payload| matches!(payload, Payload::MemorySection(_))) {
            self.memory_module = Some(self.modules);
            let module = self.take_memory(payloads, module)?;
            import_image(code, self.memory.len());
            code.section(&ModuleSection(&module));
        } else {
            code.section(&RawSection { id: ComponentSectionId::CoreModule.into(), data: module });
        }
        self.modules += 1;
        Ok(())
    }

    fn parse_instance(&mut self, instances: &mut InstanceSection, instance: Instance<'_>) -> Result<(), Error> {
        self.instances += 1;
        if let Instance::Instantiate { module_index, args } = &instance {
            if Some(*module_index) == self.libc_module {
                self.libc_instance = Some(self.instances);
            }
            if Some(*module_index) == self.memory_module {
                let own = args.iter().map(|argument| (argument.name, ModuleArg::Instance(argument.index + 1)));
                let arguments: Vec<_> = own.chain([(IMAGE, ModuleArg::Instance(0))]).collect();
                instances.instantiate(module_index + 1, arguments);
                return Ok(());
            }
        }
        reencode::component_utils::parse_instance(self, instances, instance)
    }

    /// The names in these go by the old indices.
    fn parse_component_custom_section(
        &mut self,
        _: &mut Component,
        _: wasmparser::CustomSectionReader<'_>,
    ) -> Result<(), Error> {
        Ok(())
    }
}

impl Splitter {
    /// The module with an import in place of its memory and data.
    fn take_memory(&mut self, payloads: Vec<Payload>, bytes: &[u8]) -> Result<Module, Error> {
        for payload in &payloads {
            if let Payload::MemorySection(memories) = payload {
                let pages: u64 = memories.clone().into_iter().flatten().map(|memory| memory.initial).sum();
                self.memory = vec![0; pages as usize * PAGE_BYTES];
            }
        }
        let mut module = Module::new();
        for payload in payloads {
            match payload {
                Payload::ImportSection(section) => {
                    let mut imports = ImportSection::new();
                    RoundtripReencoder.parse_import_section(&mut imports, section)?;
                    module.section(imports.import(IMAGE, "memory", memory_type(self.memory.len())));
                }
                Payload::DataSection(segments) => {
                    for segment in segments {
                        let segment = segment?;
                        let DataKind::Active { offset_expr, .. } = segment.kind else {
                            return Err(Error::InvalidConstExpr);
                        };
                        let Operator::I32Const { value } = offset_expr.get_operators_reader().read()? else {
                            return Err(Error::InvalidConstExpr);
                        };
                        self.memory[value as usize..][..segment.data.len()].copy_from_slice(segment.data);
                    }
                }
                Payload::MemorySection(_) | Payload::DataCountSection { .. } => {}
                other => {
                    if let Some((id, range)) = other.as_section() {
                        module.section(&RawSection { id, data: &bytes[range] });
                    }
                }
            }
        }
        Ok(module)
    }
}

/// The module with the memory is the component's first, and no core type or instance comes before it.
fn import_image(code: &mut Component, bytes: usize) {
    let mut types = CoreTypeSection::new();
    types.ty().module(ModuleType::new().export("memory", memory_type(bytes).into()));
    code.section(&types);
    code.section(ComponentImportSection::new().import(IMAGE, ComponentTypeRef::Module(0)));
    code.section(InstanceSection::new().instantiate::<_, &str>(0, []));
}

fn export_memory(code: &mut Component, libc: u32) -> wasmtime::Result<()> {
    let counts = Validator::new_with_features(WasmFeatures::all()).validate_all(code.as_slice())?;
    let counts = counts.as_ref();
    code.section(&ModuleSection(&saver()));
    let arguments = [(IMAGE, ModuleArg::Instance(0)), ("libc", ModuleArg::Instance(libc))];
    code.section(InstanceSection::new().instantiate(counts.module_count(), arguments));

    let mut aliases = ComponentAliasSection::new();
    let instance = counts.core_instance_count();
    aliases.alias(Alias::CoreInstanceExport { instance, kind: ExportKind::Func, name: SAVE });
    aliases.alias(Alias::CoreInstanceExport { instance: 0, kind: ExportKind::Memory, name: "memory" });
    code.section(&aliases);

    let list = counts.component_type_count();
    let mut types = ComponentTypeSection::new();
    types.defined_type().list(PrimitiveValType::U8);
    types.function().params::<_, ComponentValType>([]).result(Some(ComponentValType::Type(list)));
    code.section(&types);

    let options = [CanonicalOption::Memory(counts.memory_count())];
    code.section(CanonicalFunctionSection::new().lift(counts.function_count(), list + 1, options));
    let function = counts.component_function_count();
    code.section(ComponentExportSection::new().export(SAVE, ComponentExportKind::Func, function, None));
    Ok(())
}

/// Its function answers with a list that starts at 0 and is as long as the memory.
fn saver() -> Module {
    let mut types = TypeSection::new();
    types.ty().function([], []);
    types.ty().function([], [ValType::I32]);
    let mut imports = ImportSection::new();
    imports.import(IMAGE, "memory", memory_type(0)).import("libc", FORGET_HANDLES, EntityType::Function(0));

    let word = |offset| MemArg { offset, align: 2, memory_index: 0 };
    let mut save = Function::new([]);
    let mut body = save.instructions();
    body.call(0);
    // C never uses the memory at the null pointer, so the answer can go there.
    body.i32_const(0).i32_const(0).i32_store(word(0));
    body.i32_const(0).memory_size(0).i32_const(PAGE_BYTES as i32).i32_mul().i32_store(word(4));
    body.i32_const(0).end();

    let mut module = Module::new();
    module.section(&types).section(&imports).section(FunctionSection::new().function(1));
    module.section(ExportSection::new().export(SAVE, ExportKind::Func, 1));
    module.section(CodeSection::new().function(&save));
    module
}
