//! Every relative link in a page, and every page that a source file names, leads somewhere.

use std::fs;
use std::path::{Path, PathBuf};

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use walkdir::{DirEntry, WalkDir};

use super::REPOSITORY;

const SOURCE_FOLDERS: [&str; 9] = [".ci", "benches", "docs", "engine", "plugins", "scripts", "sdk", "tests", "wit"];
const GENERATED_FOLDERS: [&str; 4] = ["target", "node_modules", ".venv", "__pycache__"];
/// Leaves out other folders at the top, which are a developer's own runs and projects.
fn is_source(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    match entry.depth() {
        1 if entry.file_type().is_dir() => SOURCE_FOLDERS.contains(&&*name),
        _ => !GENERATED_FOLDERS.contains(&&*name),
    }
}

/// The repository's text files, each with its text.
fn text_files() -> impl Iterator<Item = (PathBuf, String)> {
    let entries = WalkDir::new(REPOSITORY).min_depth(1).into_iter().filter_entry(is_source).map(Result::unwrap);
    entries.filter_map(|entry| {
        let text = fs::read_to_string(entry.path()).ok()?;
        Some((entry.into_path(), text))
    })
}

/// Where a page's links and images lead, including images in HTML.
fn targets(page: &str) -> Vec<String> {
    let target = |event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => Some(dest_url.to_string()),
        Event::Html(html) | Event::InlineHtml(html) => Some(html.split_once("src=\"")?.1.split_once('"')?.0.to_owned()),
        _ => None,
    };
    Parser::new_ext(page, Options::ENABLE_TABLES).filter_map(target).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let mut anchors = Vec::new();
    let mut heading = String::new();
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::Heading { .. }) => heading.clear(),
            Event::Text(text) | Event::Code(text) => heading.push_str(&text),
            Event::End(TagEnd::Heading(_)) => {
                heading.retain(|character| character.is_alphanumeric() || " -_".contains(character));
                anchors.push(heading.to_lowercase().replace(' ', "-"));
            }
            _ => {}
        }
    }
    anchors
}

fn resolves(page: &Path, target: &str) -> bool {
    let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
    let path = if file.is_empty() { page.to_owned() } else { page.with_file_name(file) };
    if anchor.is_empty() {
        return path.exists();
    }
    fs::read_to_string(path).is_ok_and(|text| anchors(&text).iter().any(|known| known == anchor))
}

#[test]
fn every_relative_link_resolves() {
    let mut checked = 0;
    let mut broken = Vec::new();
    for (path, text) in text_files().filter(|(path, _)| path.extension().is_some_and(|extension| extension == "md")) {
        for target in targets(&text).iter().filter(|target| !target.contains(':')) {
            checked += 1;
            if !resolves(&path, target) {
                broken.push(format!("{}: {target}", path.strip_prefix(REPOSITORY).unwrap().display()));
            }
        }
    }
    assert!(checked > 100, "only {checked} links were found");
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_that_a_source_names_exists() {
    let mut checked = 0;
    let mut missing = Vec::new();
    for (path, text) in text_files() {
        let words = text.split(|character: char| !character.is_alphanumeric() && !"/._-".contains(character));
        let names = words.map(|word| word.trim_start_matches("root/").trim_matches(['.', '/']));
        for name in names.filter(|name| name.starts_with("docs/")) {
            checked += 1;
            if !Path::new(REPOSITORY).join(name).exists() {
                missing.push(format!("{}: {name}", path.strip_prefix(REPOSITORY).unwrap().display()));
            }
        }
    }
    assert!(checked > 10, "only {checked} names were found");
    assert!(missing.is_empty(), "{missing:#?}");
}
