//! Embeds the SDKs, so that `engine plugin` works from the binary alone.
//!
//! `sdk/` here holds links to the repository's SDKs, which `cargo package` follows. It would skip any folder with a
//! `Cargo.toml`, so those are named `Cargo.toml.in`.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const LEFT_OUT_ANYWHERE: &[&str] = &["node_modules", "target", "__pycache__"];
/// What only the SDK's own development needs. A template keeps its tests and settings.
const LEFT_OUT_OF_AN_SDK: &[&str] =
    &["tests", "test", "examples", "package-lock.json", "tsconfig.json", "ruff.toml", "mypy.ini"];

fn is_left_out(name: &str, parent: &str) -> bool {
    let is_for_development =
        LEFT_OUT_OF_AN_SDK.contains(&name) || name.starts_with("eslint.config.") || name.ends_with(".lock");
    name.starts_with('.')
        || LEFT_OUT_ANYWHERE.contains(&name)
        || (parent.matches('/').count() == 1 && is_for_development)
}

fn collect(folder: &Path, prefix: &str, files: &mut Vec<(String, PathBuf)>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = entry.path();
        if is_left_out(&name, prefix) {
            continue;
        }
        if path.is_dir() {
            collect(&path, &format!("{prefix}{name}/"), files)?;
        } else if path.is_file() {
            files.push((format!("{prefix}{}", name.replace("Cargo.toml.in", "Cargo.toml")), path));
        }
    }
    Ok(())
}

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=sdk");
    let mut files = Vec::new();
    collect(Path::new("sdk"), "", &mut files)?;
    files.sort();
    let entry = |(name, path): &(String, PathBuf)| {
        format!("({name:?}, include_bytes!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n")
    };
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(out.join("sdk_files.rs"), format!("&[\n{}]", files.iter().map(entry).collect::<String>()))
}
