//! Scores side by side, as a table.

use std::collections::{BTreeMap, BTreeSet};

use rollout_engine::{Estimate, Scores, printable};

/// A row for each figure that any column has. `prefix` goes before its name.
pub fn rows(prefix: &str, columns: &[&Scores]) -> Vec<Vec<String>> {
    let row = |name: &str, cell: &dyn Fn(&Scores) -> String| {
        let name = printable(&format!("{prefix}{name}"));
        [name].into_iter().chain(columns.iter().map(|scores| cell(scores))).collect::<Vec<_>>()
    };
    let rows_of = |label: &str, part: fn(&Scores) -> &BTreeMap<String, Estimate>| {
        let names = columns.iter().flat_map(|scores| part(scores).keys());
        // So that 16 comes after 2.
        let names: BTreeSet<_> = names.map(|name| (name.parse::<u64>().ok(), name)).collect();
        let estimate = |scores: &Scores, name: &String| {
            let estimate = part(scores).get(name);
            cell(estimate.map(|estimate| estimate.mean), estimate.and_then(|estimate| estimate.interval))
        };
        Vec::from_iter(
            names.into_iter().map(|(_, name)| row(&format!("{label}{name}"), &|scores| estimate(scores, name))),
        )
    };
    let mut rows = vec![row("reward", &|scores| cell(scores.reward, scores.reward_interval))];
    if columns.iter().any(|scores| scores.levels.len() > 1) {
        rows.extend(rows_of("reward, level ", |scores| &scores.levels));
    }
    rows.extend(rows_of("pass@", |scores| &scores.pass_at_k));
    rows.extend(rows_of("", |scores| &scores.metrics));
    if columns.iter().any(|scores| scores.left_out > 0) {
        rows.push(row("tasks left out", &|scores| scores.left_out.to_string()));
    }
    if columns.iter().any(|scores| scores.unscored > 0) {
        rows.push(row("not scored", &|scores| scores.unscored.to_string()));
    }
    rows
}

/// Heads each column with its name, and lines them up.
pub fn draw(corner: &str, names: &[&str], mut rows: Vec<Vec<String>>) -> String {
    rows.insert(0, [corner.to_owned()].into_iter().chain(names.iter().map(|name| format!("{name} [95%]"))).collect());
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..=names.len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        cells.join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

fn cell(mean: Option<f64>, interval: Option<[f64; 2]>) -> String {
    match (mean, interval) {
        (Some(mean), Some([low, high])) => format!("{mean:.3} [{low:.3}, {high:.3}]"),
        (Some(mean), None) => format!("{mean:.3}"),
        (None, _) => "-".into(),
    }
}
