//! Estimates what compiling a component would cost, in one pass over it, and refuses one that is past a limit.
//!
//! The weights are measured. A unit is about a microsecond, and some hundred bytes while its function is compiled.

mod function;

use wasmparser::{
    BinaryReaderError, ComponentAlias, ComponentExternalKind, ComponentInstance, ComponentOuterAliasKind,
    ComponentTypeRef, ConstExpr, DataKind, ElementItems, Encoding, Operator, Parser, Payload, SectionLimited, TypeRef,
    ValidPayload, Validator,
};

use super::MAX_IMAGE_BYTES;
use crate::{LoadError, limits::MAX_TABLE_ELEMENTS};

/// Of an empty function, or a trampoline.
const FUNCTION: u64 = 200;
/// Of one parameter or result in a trampoline.
const SIGNATURE_VALUE: u64 = 10;
/// Of the code that sets one element, global or table.
const INITIALISER: u64 = 20;
const DATA_SEGMENT: u64 = 100;
const IMAGE_BYTES_PER_UNIT: u64 = 8;
const PAGE_BYTES: u64 = 64 << 10;

/// The most that may be estimated.
#[derive(Clone, Copy)]
pub(super) struct Budget {
    /// For what is worked on in one piece: a function, a module's start-up code, or the links between instances.
    piece: u64,
    total: u64,
}

impl Budget {
    /// Where nothing else bounds the compiler. The runtimes of JavaScript and Python fit with room to spare.
    pub const STRICT: Self = Self { piece: 2_000_000, total: 60_000_000 };
    /// Where the estimate only saves waiting for a real limit. It overrates unoptimised code, which this lets through.
    pub const LENIENT: Self = Self { piece: 20_000_000, total: 200_000_000 };
}

pub(super) fn check(component: &[u8], budget: Budget) -> Result<(), LoadError> {
    let mut validator = Validator::new();
    let mut estimate = Estimate::new(budget);
    for payload in Parser::new(0).parse_all(component) {
        let payload = payload?;
        // First, since validating a section can be costly too.
        estimate.add_section(&payload)?;
        if let ValidPayload::Func(function, body) = validator.payload(&payload)? {
            let validator = function.into_validator(Default::default());
            estimate.add(function::cost(validator, &body, budget.piece)?)?;
        }
    }
    Ok(())
}

impl From<BinaryReaderError> for LoadError {
    fn from(error: BinaryReaderError) -> Self {
        Self::Invalid(error.to_string())
    }
}

struct Estimate {
    budget: Budget,
    total: u64,
    /// Of any core module so far. Instantiating one links them all.
    most_imports: u64,
    module: Module,
    in_module: bool,
    /// The current component, after those around it.
    scopes: Vec<Scope>,
}

#[derive(Default)]
struct Module {
    /// The cost of the function that wasmtime generates to fill its tables, globals and memories.
    start_up: u64,
    /// How much of its first memory an image can cover. Data that all lies there needs no code.
    image_bytes: Option<u64>,
}

/// wasmtime inlines a component wherever it is instantiated, so nesting can double the work at each level.
#[derive(Default)]
struct Scope {
    /// Of inlining this component once.
    cost: u64,
    /// The same for each component that it can name, or `None` if that depends on how it is instantiated.
    components: Vec<Option<u64>>,
}

impl Estimate {
    fn new(budget: Budget) -> Self {
        Self { budget, total: 0, most_imports: 0, module: Module::default(), in_module: false, scopes: Vec::new() }
    }

    fn add(&mut self, cost: u64) -> Result<(), LoadError> {
        self.total += cost;
        within(self.total, self.budget.total, || "the component as a whole".to_owned())
    }

    fn add_start_up(&mut self, cost: u64) -> Result<(), LoadError> {
        self.module.start_up += cost;
        within(self.module.start_up, self.budget.piece, || {
            "filling one module's tables, globals and memories".to_owned()
        })?;
        self.add(cost)
    }

    fn add_section(&mut self, payload: &Payload) -> Result<(), LoadError> {
        match payload {
            Payload::Version { encoding: Encoding::Component, .. } => self.scopes.push(Scope::default()),
            Payload::Version { encoding: Encoding::Module, .. } => {
                self.in_module = true;
                self.module = Module::default();
            }
            Payload::End(_) if self.in_module => self.in_module = false,
            Payload::End(_) => {
                let cost = self.scopes.pop().map(|scope| scope.cost);
                if let Some(outer) = self.scopes.last_mut() {
                    outer.components.push(cost);
                }
            }
            Payload::CustomSection(_) | Payload::ModuleSection { .. } | Payload::ComponentSection { .. } => {}
            _ if self.in_module => self.add_module_section(payload)?,
            _ => self.add_component_section(payload)?,
        }
        Ok(())
    }

    fn add_module_section(&mut self, payload: &Payload) -> Result<(), LoadError> {
        match payload {
            // Each signature gets a trampoline.
            Payload::TypeSection(types) => {
                self.add(u64::from(types.count()) * FUNCTION + types.range().len() as u64 * SIGNATURE_VALUE)?
            }
            Payload::ImportSection(imports) => {
                self.most_imports = self.most_imports.max(imports.count().into());
                for import in imports.clone().into_imports() {
                    if let TypeRef::Memory(_) = import?.ty {
                        self.module.image_bytes = Some(0);
                    }
                }
            }
            Payload::GlobalSection(globals) => self.add_start_up(initialisers(globals))?,
            Payload::TableSection(tables) => {
                self.add_start_up(initialisers(tables))?;
                for table in tables.clone() {
                    self.add(table?.ty.initial.min(MAX_TABLE_ELEMENTS as u64))?;
                }
            }
            Payload::MemorySection(memories) => {
                for memory in memories.clone() {
                    let image_bytes = memory?.initial.saturating_mul(PAGE_BYTES).min(MAX_IMAGE_BYTES);
                    self.module.image_bytes.get_or_insert(image_bytes);
                    self.add(image_bytes / IMAGE_BYTES_PER_UNIT)?;
                }
            }
            Payload::ElementSection(segments) => {
                self.add_start_up(initialisers(segments))?;
                for segment in segments.clone() {
                    let elements = match segment?.items {
                        ElementItems::Functions(functions) => functions.count(),
                        ElementItems::Expressions(_, expressions) => expressions.count(),
                    };
                    self.add_start_up(u64::from(elements) * INITIALISER)?;
                }
            }
            Payload::DataSection(segments) => {
                let mut code = 0;
                let mut all_in_image = true;
                for segment in segments.clone() {
                    let segment = segment?;
                    if let DataKind::Active { memory_index, offset_expr } = segment.kind {
                        code += DATA_SEGMENT + offset_expr.get_binary_reader().bytes_remaining() as u64;
                        let end = constant(&offset_expr).map(|start| start + segment.data.len() as u64);
                        all_in_image &= memory_index == 0 && end.is_some() && end <= self.module.image_bytes;
                    }
                }
                if !all_in_image {
                    self.add_start_up(code)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn add_component_section(&mut self, payload: &Payload) -> Result<(), LoadError> {
        let mut cost = payload.as_section().map_or(0, |(_, range)| range.len() as u64);
        match payload {
            Payload::InstanceSection(instances) => cost += u64::from(instances.count()) * self.most_imports,
            // Each gets a trampoline or an adapter.
            Payload::ComponentCanonicalSection(functions) => cost += u64::from(functions.count()) * FUNCTION,
            Payload::ComponentInstanceSection(instances) => {
                for instance in instances.clone() {
                    if let ComponentInstance::Instantiate { component_index, .. } = instance? {
                        cost += self.component(0, component_index).ok_or_else(|| {
                            LoadError::TooCostly("it instantiates a component that it is passed".to_owned())
                        })?;
                    }
                }
            }
            Payload::ComponentImportSection(imports) => {
                for import in imports.clone() {
                    if let ComponentTypeRef::Component(_) = import?.ty {
                        self.scope().components.push(None);
                    }
                }
            }
            Payload::ComponentExportSection(exports) => {
                for export in exports.clone() {
                    let export = export?;
                    if export.kind == ComponentExternalKind::Component {
                        let same = self.component(0, export.index);
                        self.scope().components.push(same);
                    }
                }
            }
            Payload::ComponentAliasSection(aliases) => {
                for alias in aliases.clone() {
                    let same = match alias? {
                        ComponentAlias::Outer { kind: ComponentOuterAliasKind::Component, count, index } => {
                            self.component(count, index)
                        }
                        ComponentAlias::InstanceExport { kind: ComponentExternalKind::Component, .. } => None,
                        _ => continue,
                    };
                    self.scope().components.push(same);
                }
            }
            _ => {}
        }
        self.scope().cost += cost;
        within(self.scope().cost, self.budget.piece, || "linking its instances".to_owned())?;
        self.add(cost)
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("a section that is in no module is in a component")
    }

    /// The cost of inlining a component that is named `levels_out` from the current one.
    fn component(&self, levels_out: u32, index: u32) -> Option<u64> {
        *self.scopes.iter().rev().nth(levels_out as usize)?.components.get(index as usize)?
    }
}

/// The bytes count too, since a constant expression may have any length.
fn initialisers<T>(section: &SectionLimited<T>) -> u64 {
    u64::from(section.count()) * INITIALISER + section.range().len() as u64
}

fn constant(offset: &ConstExpr) -> Option<u64> {
    let mut operators = offset.get_operators_reader();
    match (operators.read().ok()?, operators.read().ok()?) {
        (Operator::I32Const { value }, Operator::End) => Some(value.cast_unsigned().into()),
        _ => None,
    }
}

fn within(cost: u64, limit: u64, what: impl FnOnce() -> String) -> Result<(), LoadError> {
    if cost > limit {
        return Err(LoadError::TooCostly(format!("{} is over the limit of {limit} on estimated cost", what())));
    }
    Ok(())
}
