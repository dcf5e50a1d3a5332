//! The crate's modules form no import circle.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may import only those before it.
const MODULES: [&str; 15] = [
    "error", "threads", "hub", "io", "text", "params", "model", "device", "options", "memory", "policy", "generate",
    "train", "export", "encoders",
];

fn source_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| source_files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn a_module_imports_only_those_before_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let position = |name: &str| MODULES.iter().position(|module| *module == name);
    for file in source_files(&root).into_iter().filter(|file| *file != root.join("lib.rs")) {
        let top = file.strip_prefix(&root).unwrap().iter().next().unwrap().to_str().unwrap();
        let own = position(top.trim_end_matches(".rs")).unwrap_or_else(|| panic!("{top} is not in MODULES"));
        let source = fs::read_to_string(&file).unwrap();
        let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
        for path in code.flat_map(|line| line.split("crate::").skip(1)) {
            let imported = path.split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap();
            assert!(position(imported).is_some_and(|it| it <= own), "{} imports crate::{path}", file.display());
        }
    }
}
