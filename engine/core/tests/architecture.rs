//! The shape of the source, as `docs/architecture.md` describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use syn::visit::{self, Visit};
use syn::{Attribute, ItemMod, ItemUse, UseTree, Visibility};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const MAX_FILES: usize = 20;

/// A path from the crate's root, such as `["train", "learner"]`.
type ModulePath = Vec<String>;
/// For each file of a crate, the files that define what it uses.
type Imports = BTreeMap<ModulePath, BTreeSet<ModulePath>>;

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if path.is_dir() && !path.is_symlink() && !["target", "node_modules"].contains(&name) && !name.starts_with('.')
        {
            files.extend(rust_files(&path));
        } else if name.ends_with(".rs") {
            files.push(path);
        }
    }
    files
}

/// The paths that one file names, outside its tests.
#[derive(Default)]
struct Names {
    module: ModulePath,
    used: Vec<ModulePath>,
    /// From the name under which it passes an item on, to that item. Passing on is no import.
    re_exported: BTreeMap<ModulePath, ModulePath>,
}

impl Names {
    fn absolute(&self, path: &[String]) -> ModulePath {
        let mut absolute = self.module.clone();
        for part in path {
            match part.as_str() {
                "crate" => absolute.clear(),
                "super" => drop(absolute.pop()),
                "self" => {}
                _ => absolute.push(part.clone()),
            }
        }
        absolute
    }
}

/// Each path with the name that it gets.
fn leaves(tree: &UseTree, prefix: &[String]) -> Vec<(ModulePath, String)> {
    let with = |part: &syn::Ident| [prefix, &[part.to_string()]].concat();
    match tree {
        UseTree::Path(path) => leaves(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![(with(&name.ident), name.ident.to_string())],
        UseTree::Rename(rename) => vec![(with(&rename.ident), rename.rename.to_string())],
        UseTree::Glob(_) => vec![(prefix.to_vec(), "*".to_owned())],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| leaves(tree, prefix)).collect(),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter(|it| it.path().is_ident("cfg")).filter_map(|it| it.meta.require_list().ok());
    lists
        .into_iter()
        .any(|list| list.tokens.to_string().split(|c: char| !c.is_alphanumeric()).any(|word| word == "test"))
}

impl Visit<'_> for Names {
    fn visit_item_use(&mut self, item: &ItemUse) {
        for (path, name) in leaves(&item.tree, &[]) {
            let path = self.absolute(&path);
            match item.vis {
                Visibility::Inherited => self.used.push(path),
                _ => drop(self.re_exported.insert(self.absolute(&[name]), path)),
            }
        }
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !is_for_tests(&item.attrs) {
            self.module.push(item.ident.to_string());
            visit::visit_item_mod(self, item);
            self.module.pop();
        }
    }

    /// `pub(super)` names no item.
    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.used.push(self.absolute(&Vec::from_iter(path.segments.iter().map(|it| it.ident.to_string()))));
        }
        visit::visit_path(self, path);
    }
}

/// `files` are paths below `src`, with their text.
fn imports(files: impl IntoIterator<Item = (PathBuf, String)>) -> Imports {
    let mut all = BTreeMap::new();
    for (path, text) in files {
        let parts = path.with_extension("");
        let parts = parts.iter().map(|part| part.to_str().unwrap().to_owned());
        let module: ModulePath = parts.filter(|part| part != "mod" && part != "lib").collect();
        if !module.last().is_some_and(|name| name.ends_with("tests")) {
            let mut names = Names { module: module.clone(), ..Names::default() };
            names.visit_file(&syn::parse_file(&text).unwrap());
            all.insert(module, names);
        }
    }
    // A path into another crate comes out as the file that names it, or that passes it on.
    let defining_file = |mut path: ModulePath| loop {
        let depth = (0..=path.len()).rfind(|&depth| all.contains_key(&path[..depth])).unwrap();
        match path.get(..=depth).and_then(|item| all[&path[..depth]].re_exported.get(item)) {
            Some(item) if item[..] != path[..=depth] => path = item.clone(),
            _ => return path[..depth].to_vec(),
        }
    };
    let of_file = |(module, names): (&ModulePath, &Names)| {
        let files = names.used.iter().cloned().map(defining_file).filter(|file| file != module && !file.is_empty());
        (module.clone(), files.collect())
    };
    all.iter().map(of_file).collect()
}

fn imports_of(krate: &str) -> Imports {
    let source = Path::new(ROOT).join("engine").join(krate).join("src");
    let read = |path: PathBuf| (path.strip_prefix(&source).unwrap().to_owned(), fs::read_to_string(&path).unwrap());
    imports(rust_files(&source).into_iter().map(read))
}

/// The files that lie on a circle of imports, or between two circles.
fn files_in_circles(mut imports: Imports) -> Vec<String> {
    loop {
        let before = imports.clone();
        imports.retain(|file, used| {
            used.iter().any(|used| before.contains_key(used)) && before.values().any(|used| used.contains(file))
        });
        if imports.len() == before.len() {
            return imports.keys().map(|file| file.join("::")).collect();
        }
    }
}

/// The modules in the first column of the table of floors, in order.
fn documented_floors() -> Vec<String> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| floor |")).take_while(|line| line.starts_with('|'));
    table.flat_map(|row| row.split('|').nth(1).unwrap().split('`').skip(1).step_by(2)).map(String::from).collect()
}

#[test]
fn each_floor_of_core_imports_only_those_before_it() {
    let floors = documented_floors();
    let imports = imports_of("core");
    let modules = BTreeSet::from_iter(imports.keys().filter_map(|file| file.first()));
    assert_eq!(modules, BTreeSet::from_iter(&floors), "docs/architecture.md must list each module");
    let floor = |file: &ModulePath| floors.iter().position(|floor| Some(floor) == file.first());
    for (file, used) in imports.iter().filter(|(file, _)| !file.is_empty()) {
        let later = Vec::from_iter(used.iter().filter(|used| floor(used) > floor(file)));
        assert!(later.is_empty(), "{file:?} imports {later:?}");
    }
}

#[test]
fn no_files_of_core_import_each_other() {
    let imports = imports_of("core");
    assert!(imports.values().flatten().count() > 500, "the imports were not found");
    assert_eq!(files_in_circles(imports), [""; 0]);
}

#[test]
fn a_circle_is_found_through_re_exports_and_inline_paths() {
    let circles = |last: &str| {
        let files = [
            ("lib.rs", "pub use a::A;"),
            ("a/mod.rs", "pub(crate) use self::inner::A;"),
            ("a/inner.rs", "use crate::{b::{self, B}}; pub struct A;"),
            ("b.rs", last),
        ];
        files_in_circles(imports(files.map(|(path, text)| (path.into(), text.to_owned()))))
    };
    assert_eq!(circles("use crate::A;"), ["a::inner", "b"]);
    assert_eq!(circles("fn f() { super::a::A::new(); }"), ["a::inner", "b"]);
    assert_eq!(circles("#[cfg(test)] mod tests { use crate::A; }"), [""; 0]);
}

#[test]
fn no_folder_has_more_than_twenty_rust_files() {
    let mut counts: BTreeMap<PathBuf, usize> = BTreeMap::new();
    for file in rust_files(Path::new(ROOT)) {
        *counts.entry(file.parent().unwrap().to_owned()).or_default() += 1;
    }
    assert!(counts.len() > 50, "the source was not found");
    counts.retain(|_, count| *count > MAX_FILES);
    assert!(counts.is_empty(), "{counts:?}");
}
