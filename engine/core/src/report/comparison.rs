//! Several runs on one page.

use std::collections::{BTreeMap, BTreeSet};

use super::chart::{self, ChartSize, PALETTE, Series};
use super::estimate::RecordedEstimate;
use super::html::{self, ABSENT, element, optional, with_interval};
use super::picture::{Colour, charts};
use super::plots;
use super::record::{FIGURES, Record};

pub(super) fn page(records: &[Record]) -> String {
    let names: Vec<String> = records.iter().map(name).collect();
    let legend: Vec<(&str, Colour)> = names.iter().map(String::as_str).zip(PALETTE.into_iter().cycle()).collect();
    let runs = || records.iter().zip(&legend);
    let curves = |key: &str| -> Vec<Series> {
        runs().filter_map(|(record, (name, colour))| plots::curve(record, key, name, *colour)).collect()
    };
    let last_step = records.iter().map(|record| record.steps.last).max().unwrap_or(0);

    let mut rewards = curves("reward");
    rewards.extend(runs().filter_map(|(record, (_, colour))| plots::held_out(record, "", *colour)));
    let swaps: Vec<u64> = records.iter().flat_map(|record| &record.steps.swaps).map(|swap| swap.step).collect();
    let after: Vec<_> = records.iter().map(|record| record.evaluation("after")).collect();
    let large = [
        chart::curves("Reward: training as lines, held out as dots", ChartSize::Large, &rewards, last_step, &swaps),
        chart::intervals("Held-out reward after training, with 95% intervals", &legend, &plots::by_level(&after)),
    ];
    let small = FIGURES.iter().map(|(key, title)| (title, curves(key))).filter(|(_, series)| !series.is_empty());
    let small: Vec<_> =
        small.map(|(title, series)| chart::curves(title, ChartSize::Small, &series, last_step, &[])).collect();

    let differing = differing_settings(records);
    let parts = [
        element("h1", "", &format!("{} runs compared", records.len())),
        element("p", "hint", "Rewards compare only if the runs share their plugins and held-out tasks."),
        html::table(&table(records)),
        charts("charts large", &large),
        charts("charts", &small),
        element("h2", "", "Settings that differ"),
        if differing.len() > 1 { html::table(&differing) } else { element("p", "hint", "None.") },
    ];
    html::document("Runs compared", &parts.join("\n")).to_string()
}

/// A row for each run, after the header.
pub(super) fn table(records: &[Record]) -> Vec<Vec<String>> {
    let header = ["run", "status", "steps", "time", "first", "best", "last ten", "held out before", "held out after"];
    let row = |record: &Record| {
        let steps = &record.steps;
        let time = html::duration(record.summary["seconds"].as_f64());
        let mut row = vec![name(record), record.status().to_owned(), steps.last.to_string(), time];
        row.extend([steps.first_reward, steps.best_reward, steps.last_ten_reward()].map(optional));
        row.extend(["before", "after"].map(|which| with_interval(RecordedEstimate::of(record.evaluation(which)))));
        row
    };
    [header.map(String::from).to_vec()].into_iter().chain(records.iter().map(row)).collect()
}

/// By their dotted names. Headers may hold a key, and a page gets passed around.
pub(super) fn settings(record: &Record) -> BTreeMap<String, String> {
    let mut settings = BTreeMap::new();
    let mut tables = vec![(String::new(), &record.config)];
    while let Some((prefix, table)) = tables.pop() {
        for (key, value) in table.iter().filter(|(key, _)| !["headers", "output_dir"].contains(&key.as_str())) {
            match value.as_table() {
                Some(inner) => tables.push((format!("{prefix}{key}."), inner)),
                None => drop(settings.insert(format!("{prefix}{key}"), value.to_string())),
            }
        }
    }
    settings
}

fn differing_settings(records: &[Record]) -> Vec<Vec<String>> {
    let all: Vec<_> = records.iter().map(settings).collect();
    let keys: BTreeSet<&String> = all.iter().flat_map(BTreeMap::keys).collect();
    let mut rows = vec![["setting".to_owned()].into_iter().chain(records.iter().map(name)).collect()];
    for key in keys.into_iter().filter(|key| all.iter().any(|settings| settings.get(*key) != all[0].get(*key))) {
        let values = all.iter().map(|settings| settings.get(key).map_or(ABSENT.into(), String::clone));
        rows.push([key.clone()].into_iter().chain(values).collect());
    }
    rows
}

fn name(record: &Record) -> String {
    record.folder.display().to_string()
}
