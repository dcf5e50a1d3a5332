//! Which of a data set's files make a split, by the rules of the `datasets` library.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use globset::GlobBuilder;
use serde_json::Value;

/// Endings, each with the format that `datasets` reads it as. Among equally common ones, the first is taken.
const ENDINGS: [(&str, &str); 5] =
    [("parquet", "parquet"), ("jsonl", "json"), ("json", "json"), ("csv", "csv"), ("tsv", "csv")];
const COMPRESSIONS: [&str; 6] = [".gz", ".zst", ".bz2", ".xz", ".lz4", ".zip"];
const NOT_DATA: [&str; 4] = ["dataset_infos.json", "dataset_info.json", "dataset_dict.json", "config.json"];
const KEYWORDS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "dev", "val"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];

/// Or why nothing can be.
type Chosen<T> = Result<T, String>;

/// By the `configs` of the data set's card, or else by the files' names.
pub(crate) fn choose<'a>(listed: &[&'a str], card: &Value, subset: Option<&str>, split: &str) -> Chosen<Vec<&'a str>> {
    let is_data = |file: &&str| {
        ending(file).is_some()
            && !file.contains('\\')
            && file.split('/').all(|part| !part.is_empty() && !part.starts_with('.') && !NOT_DATA.contains(&part))
    };
    let data: Vec<&str> = listed.iter().copied().filter(is_data).collect();
    let files = match card["configs"].as_array().filter(|configs| !configs.is_empty()) {
        Some(configs) => {
            let config = config(configs, subset)?;
            match &config["data_files"] {
                Value::Null => by_name(&data, config["data_dir"].as_str(), split)?,
                entries => by_pattern(&data, entries, config["data_dir"].as_str(), split)?,
            }
        }
        None => by_name(&data, subset, split)?,
    };
    let mut files = in_commonest_format(&files);
    if files.is_empty() {
        let some = &data[..data.len().min(10)];
        return Err(format!(
            "it has no Parquet, JSONL, JSON, CSV or TSV file for the split {split:?}. Its data files include {some:?}"
        ));
    }
    files.sort_unstable();
    Ok(files)
}

/// Whether their names put all of the files in the same split.
pub(crate) fn are_one_split(files: &[String], folder: Option<&str>) -> bool {
    let files: Vec<&str> = files.iter().map(String::as_str).collect();
    // A card's subset need not be a folder.
    let folder = folder.filter(|folder| files.iter().all(|file| Path::new(file).starts_with(folder)));
    named_splits(&files, folder).values().any(|split| split.len() == files.len())
}

fn config<'a>(configs: &'a [Value], subset: Option<&str>) -> Chosen<&'a Value> {
    let is_default =
        |config: &&Value| configs.len() == 1 || config["default"] == true || config["config_name"] == "default";
    let found = match subset {
        Some(subset) => configs.iter().find(|config| config["config_name"] == subset),
        None => configs.iter().find(is_default),
    };
    let names: Vec<&str> = configs.iter().filter_map(|config| config["config_name"].as_str()).collect();
    found.ok_or_else(|| format!("set `data_subset` to one of its subsets: {names:?}"))
}

/// An entry is a `split` with its `path` patterns, or a bare pattern for the split "train".
fn by_pattern<'a>(data: &[&'a str], entries: &Value, folder: Option<&str>, split: &str) -> Chosen<Vec<&'a str>> {
    fn list(value: &Value) -> &[Value] {
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
    }
    fn split_of(entry: &Value) -> &str {
        entry["split"].as_str().unwrap_or("train")
    }
    let wanted = list(entries).iter().filter(|entry| split_of(entry) == split);
    let mut globs = Vec::new();
    for pattern in wanted.flat_map(|entry| list(entry.get("path").unwrap_or(entry))).filter_map(Value::as_str) {
        let folder = folder.map(|folder| format!("{}/", folder.trim_end_matches('/'))).unwrap_or_default();
        let glob = GlobBuilder::new(&(folder + pattern.trim_start_matches("./"))).literal_separator(true).build();
        globs.push(glob.map_err(|error| format!("its card is not valid: {error}"))?.compile_matcher());
    }
    if globs.is_empty() {
        return Err(no_such_split(split, list(entries).iter().map(split_of).collect()));
    }
    Ok(data.iter().copied().filter(|file| globs.iter().any(|glob| glob.is_match(file))).collect())
}

fn by_name<'a>(data: &[&'a str], folder: Option<&str>, split: &str) -> Chosen<Vec<&'a str>> {
    let mut splits = named_splits(data, folder);
    let files = splits.remove(split).unwrap_or_default();
    if files.is_empty() && !splits.is_empty() {
        return Err(no_such_split(split, splits.into_keys().collect()));
    }
    // `datasets` would pass over a whole folder whose format is not the commonest.
    let folders = top_folders(&files);
    if folders.len() > 1 && top_folders(&in_commonest_format(&files)) != folders {
        return Err(format!("set `data_subset` to one of its folders: {folders:?}"));
    }
    Ok(files)
}

fn no_such_split(split: &str, splits: BTreeSet<&str>) -> String {
    format!("it has no split {split:?}. Set `data_split` or `eval_split` to one of {splits:?}")
}

fn top_folders<'a>(files: &[&'a str]) -> BTreeSet<&'a str> {
    files.iter().filter_map(|file| Some(file.split_once('/')?.0)).collect()
}

/// The first rule that places any file of `folder` decides, and a file that it does not place is in no split.
fn named_splits<'a>(data: &[&'a str], folder: Option<&str>) -> BTreeMap<&'a str, Vec<&'a str>> {
    let folder = folder.unwrap_or_default().trim_start_matches("./");
    let inside = |file: &'a str| Path::new(file).strip_prefix(folder).ok()?.to_str();
    let rules: [fn(&'a str) -> Vec<&'a str>; 4] = [
        |path| Vec::from_iter(shard_split(path)),
        |path| keyword_splits(folder_and_name(path).0),
        |path| keyword_splits(folder_and_name(path).1),
        |_| vec!["train"],
    ];
    let is_special = |path: &str| folder_and_name(path).0.split('/').any(|folder| folder.starts_with("__"));
    let mut splits = BTreeMap::<_, Vec<_>>::new();
    for rule in rules {
        for &file in data {
            for split in inside(file).filter(|path| !is_special(path)).map(rule).unwrap_or_default() {
                splits.entry(split).or_default().push(file);
            }
        }
        if !splits.is_empty() {
            break;
        }
    }
    splits
}

fn folder_and_name(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The SPLIT of `data/SPLIT-00000-of-00003.parquet`.
fn shard_split(path: &str) -> Option<&str> {
    let ("data", name) = folder_and_name(path) else { return None };
    let (start, rest) = name.rsplit_once("-of-")?;
    let (split, index) = start.rsplit_once('-')?;
    let is_number = |text: &str| text.len() == 5 && text.bytes().all(|byte| byte.is_ascii_digit());
    (is_number(index) && rest.get(..5).is_some_and(is_number)).then_some(split)
}

/// The splits that have a keyword among the words of `text`.
fn keyword_splits<'a>(text: &str) -> Vec<&'a str> {
    let words: Vec<&str> = text.split(|c: char| c.is_ascii_digit() || "-._ /".contains(c)).collect();
    let named = KEYWORDS.into_iter().filter(|(_, keywords)| keywords.iter().any(|keyword| words.contains(keyword)));
    named.map(|(split, _)| split).collect()
}

fn in_commonest_format<'a>(files: &[&'a str]) -> Vec<&'a str> {
    // Files of this name describe a folder of images or sounds.
    let counts = |file: &str| !folder_and_name(file).1.starts_with("metadata.");
    let count = |known: &(&str, &str)| {
        let with_ending = files.iter().filter(|file| ending(file).is_some_and(|found| found.0 == known.0));
        (with_ending.clone().filter(|file| counts(file)).count(), with_ending.count())
    };
    let format = ENDINGS.into_iter().rev().max_by_key(count).map(|(_, format)| format);
    files.iter().copied().filter(|file| ending(file).map(|(_, format)| format) == format).collect()
}

fn ending(file: &str) -> Option<(&'static str, &'static str)> {
    let plain = COMPRESSIONS.iter().find_map(|compression| file.strip_suffix(compression)).unwrap_or(file);
    let (_, ending) = plain.rsplit_once('.')?;
    ENDINGS.into_iter().find(|(known, _)| *known == ending)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_fall_into_the_splits_that_datasets_finds() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/expected/splits.json");
        let cases: Vec<Value> = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        assert!(!cases.is_empty());
        for case in cases {
            let files: Vec<&str> = case["files"].as_array().unwrap().iter().filter_map(Value::as_str).collect();
            for split in ["train", "validation", "test", "val", "train_hard"] {
                let ours = choose(&files, &Value::Null, None, split).ok();
                assert_eq!(serde_json::json!(ours), case["splits"][split], "{split} of {files:?}");
            }
        }
    }
}
