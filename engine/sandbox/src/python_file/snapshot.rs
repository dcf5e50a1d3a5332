//! Runs a Python file's top level once, and keeps the memory that it leaves. Each call starts from that image, as a
//! built component's do from its own.

use std::{
    fs,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use sha2::{Digest, Sha256};
use wasmtime::component::{ComponentNamedList, Lift, Lower, WasmList};

use super::{PythonFile, PythonOptions, environment::Environment, load_timed_out, split};
use crate::{
    Failure, FailureKind, Grants, Limits, LoadError,
    compiler::{Code, Compiler, on_own_threads},
    host::log::shortened,
    instance::Instance,
    python::carried,
    runtime::{InstanceUse, Runtime},
    template::Template,
};

const LOADER: &str = "rollout:plugin/loader@0.1.0";
/// Stands for what `split` does, in the names of cached code.
const SPLIT_VERSION: u32 = 1;

/// The component of `loader.wit`, compiled.
pub(crate) struct Cpython {
    name: String,
    code: Code,
    /// With the SDK imported, and no plugin.
    image: Code,
}

impl Cpython {
    /// Takes seconds where the cache does not have the code.
    pub fn load(compiler: &Compiler, notes: &(dyn Fn(&str) + Sync)) -> Result<Self, Failure> {
        on_own_threads(|| {
            let component = carried::loader()?;
            let name = format!("{}-{SPLIT_VERSION}", component.sha256);
            let image_name = format!("{name}-image");
            if let (Some(code), Some(image)) = (compiler.cached(&name), compiler.cached(&image_name)) {
                return Ok(Self { name, code, image });
            }
            let (code, memory) = split::split(&carried::unpack(component)?)?;
            notes("compiling the sandbox's Python, which is done once on this machine");
            let image = compiler.compile_image(&split::image(&memory), Some(&image_name))?;
            Ok(Self { code: compiler.compile(&code, &name)?, image, name })
        })
    }
}

pub(super) fn template(
    runtime: Arc<Runtime>,
    file: PythonFile,
    environment: &Environment,
    options: &PythonOptions,
    files: Option<PathBuf>,
) -> Result<Template, LoadError> {
    let cpython = runtime.cpython(options.notes).map_err(|failure| LoadError::Python(failure.message))?;
    let limits = Limits { timeout: options.load_timeout, ..file.limits };
    let start = |image: &Code, files: Option<PathBuf>, packages: &[PathBuf]| {
        let template =
            Template::of(Arc::clone(&runtime), &cpython.code, Some(image), String::new(), "{}".into(), limits)?;
        Loading::start(template, files, packages)
    };

    let (mut names,): (Vec<String>,) = start(&cpython.image, None, &[])?.call("packages", (&file.source,))?;
    let packages = if names.is_empty() { Vec::new() } else { environment.package_folders() };
    let folders = packages.len() as u32;
    names.retain(|name| {
        let top = name.split('.').next().unwrap_or_default();
        packages.iter().any(|folder| folder.join(top).is_dir() || folder.join(format!("{top}.py")).is_file())
    });
    let with_packages = if names.is_empty() {
        None
    } else {
        let name = image_name(cpython, &names, &packages);
        Some(match runtime.compiler.cached(&name) {
            Some(image) => image,
            None => {
                (options.notes)(&format!("importing {} into the sandbox, which is then cached", names.join(", ")));
                let mut loading = start(&cpython.image, None, &packages)?;
                loading.call::<_, ()>("import-packages", (&names, folders))?;
                runtime.compiler.compile_image(&loading.save()?, Some(&name))?
            }
        })
    };

    let mut loading = start(with_packages.as_ref().unwrap_or(&cpython.image), files, &packages)?;
    let (loaded,): (Result<(), String>,) = loading.call("load", (&file.source, folders))?;
    loaded.map_err(|report| LoadError::Python(shortened(report)))?;
    let image = runtime.compiler.compile_image(&loading.save()?, None)?;
    Template::of(Arc::clone(&runtime), &cpython.code, Some(&image), file.sha256, file.config, file.limits)
}

/// Installing, upgrading or removing a package changes the entries of its folder. The files of the packages that the
/// plugin names are looked at too, since its author may edit those in place.
fn image_name(cpython: &Cpython, names: &[String], packages: &[PathBuf]) -> String {
    let is_named = |entry: &fs::DirEntry| names.iter().any(|name| name.split('.').next() == entry.file_name().to_str());
    let mut stamps: Vec<(PathBuf, Option<SystemTime>)> = Vec::new();
    let mut pending: Vec<(PathBuf, bool)> = packages.iter().map(|folder| (folder.clone(), false)).collect();
    while let Some((folder, is_in_named)) = pending.pop() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().filter(|it| it.file_name() != "__pycache__") {
            let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_folder && (is_in_named || is_named(&entry)) {
                pending.push((entry.path(), true));
            } else {
                stamps.push((entry.path(), entry.metadata().and_then(|it| it.modified()).ok()));
            }
        }
    }
    stamps.sort();
    format!("{:x}", Sha256::digest(format!("{} {names:?} {packages:?} {stamps:?}", cpython.name)))
}

/// An instance on its way to becoming an image.
struct Loading {
    instance: Instance,
    exports: wasmtime::component::Instance,
    timeout: Duration,
}

impl Loading {
    fn start(template: Template, files: Option<PathBuf>, packages: &[PathBuf]) -> Result<Self, LoadError> {
        let timeout = template.limits.timeout;
        let grants = Grants { files, ..Grants::default() };
        let mut instance =
            Instance::new(&Arc::new(template), &grants, 0, InstanceUse::OneCall).map_err(LoadError::Start)?;
        let exports = instance.run(async |store, linked| {
            store.data_mut().mount_packages(packages)?;
            linked.imports.instantiate_async(store).await
        });
        Ok(Self { exports: exports.map_err(LoadError::Start)?, instance, timeout })
    }

    fn call<Arguments, Results>(&mut self, name: &str, arguments: Arguments) -> Result<Results, LoadError>
    where
        Arguments: ComponentNamedList + Lower,
        Results: ComponentNamedList + Lift + 'static,
    {
        let exports = self.exports;
        let results = self.instance.run(async |store, _| {
            let interface = exports.get_export_index(&mut *store, None, LOADER);
            let index = exports.get_export_index(&mut *store, interface.as_ref(), name);
            let index = index.ok_or_else(|| wasmtime::Error::msg(format!("the loader has no `{name}`")))?;
            exports.get_typed_func(&mut *store, index)?.call_async(store, arguments).await
        });
        results.map_err(|failure| self.failed(failure))
    }

    fn save(mut self) -> Result<Vec<u8>, LoadError> {
        let exports = self.exports;
        let image = self.instance.run(async |store, _| {
            store.set_hostcall_fuel(usize::MAX);
            let save = exports.get_typed_func::<(), (WasmList<u8>,)>(&mut *store, split::SAVE)?;
            let (memory,) = save.call_async(&mut *store, ()).await?;
            Ok(split::image(memory.as_le_slice(&*store)))
        });
        image.map_err(|failure| self.failed(failure))
    }

    fn failed(&self, failure: Failure) -> LoadError {
        if failure.kind == FailureKind::Timeout { load_timed_out(self.timeout) } else { LoadError::Start(failure) }
    }
}
