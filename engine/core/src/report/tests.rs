use std::fs::{self, OpenOptions};
use std::io::Write;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::curve::Curve;
use super::record::Record;
use super::{LiveReport, PAGE, listing, page, plots};

fn append(folder: &TempDir, name: &str, text: &str) {
    let mut file = OpenOptions::new().create(true).append(true).open(folder.path().join(name)).unwrap();
    file.write_all(text.as_bytes()).unwrap();
}

fn lines(lines: impl IntoIterator<Item = Value>) -> String {
    lines.into_iter().map(|line| format!("{line}\n")).collect()
}

#[test]
fn a_thinned_curve_holds_the_means_of_its_steps() {
    let mut curve = Curve::default();
    (1..=1000).for_each(|step| curve.push(step, (step % 4) as f64));
    assert_eq!(curve.steps_per_point(), 4);
    assert_eq!(curve.points(), (0..250).map(|index| (f64::from(index) * 4.0 + 2.5, 1.5)).collect::<Vec<_>>());
}

#[test]
fn each_line_is_read_once_and_only_when_it_is_whole() {
    let folder = TempDir::new().unwrap();
    let mut record = Record::new(folder.path());
    let mut after = |text: &str| {
        append(&folder, "metrics.jsonl", text);
        record.catch_up().unwrap();
        (record.steps.curves["reward"].points(), record.damaged_lines)
    };
    assert_eq!(after("{\"step\":1,\"reward\":1}\nrubbish\n{\"step\":2,"), (vec![(1.0, 1.0)], 1));
    assert_eq!(after("\"reward\":3}\n"), (vec![(1.0, 1.0), (2.0, 3.0)], 1));
    fs::write(folder.path().join("metrics.jsonl"), "").unwrap();
    assert_eq!(after("{\"step\":1,\"reward\":7}\n"), (vec![(1.0, 7.0)], 0));
}

#[test]
fn a_long_run_shows_its_widest_groups_from_first_step_to_last_on_a_small_page() {
    let folder = TempDir::new().unwrap();
    let step = |step: u64| json!({"step": step, "reward": step % 7, format!("plugins/p/m{}", step % 500): 1});
    append(&folder, "metrics.jsonl", &lines((1..=2000).map(step)));
    let sample = |index: u64| {
        let step = index / 30 + 1;
        let group = index / 10 % 3;
        let sample = index % 10;
        let reward = if group == 1 { sample } else { 0 };
        json!({"step": step, "phase": "train", "group": group, "sample": sample, "reward": reward})
    };
    append(&folder, "samples.jsonl", &lines((0..30 * 500).map(sample)));
    let mut record = Record::new(folder.path());
    record.catch_up().unwrap();
    let chosen = record.groups.chosen();
    assert_eq!(chosen.iter().map(|group| group.step).collect::<Vec<_>>(), [1, 65, 129, 193, 257, 321, 385, 449, 500]);
    for group in chosen {
        let rewards: Vec<Value> = group.samples().iter().map(|sample| sample["reward"].clone()).collect();
        assert_eq!(rewards, [9, 8, 7, 6, 3, 2, 1, 0]);
    }
    assert_eq!(record.steps.curves.len(), 49);
    assert!(page::of_run(&record).to_string().len() < 200_000 + listing::MOST_BYTES);
}

#[test]
fn a_long_run_lists_whole_groups_from_all_of_it_and_its_rare_failure() {
    let folder = TempDir::new().unwrap();
    let sample = |index: u64| {
        let reward = (index != 9).then_some(1);
        let completion = format!("reply {index}:{}", "<".repeat(1000));
        json!({"step": index / 4 + 1, "phase": "train", "group": 0, "sample": index % 4, "reward": reward, "completion": completion})
    };
    append(&folder, "samples.jsonl", &lines((0..4 * 800).map(sample)));
    let mut record = Record::new(folder.path());
    record.catch_up().unwrap();
    let html = record.listing.to_string();
    let listed = Vec::from_iter(
        html.split(">reply ").skip(1).map(|rest| rest.split_once(':').unwrap().0.parse::<u64>().unwrap()),
    );
    let every_eighth_group = (0..4 * 800).filter(|index| index / 4 % 8 == 7);
    assert_eq!(listed, Vec::from_iter([9].into_iter().chain(every_eighth_group)));
    assert!(html.len() < listing::MOST_BYTES && html.contains("401 of the run's 3200 completions"));
}

#[test]
fn each_function_of_a_plugin_is_a_curve_of_its_chart() {
    let folder = TempDir::new().unwrap();
    let step = |step: u64| {
        json!({
            "step": step, "rewards/gsm/mean": 2.5, "plugins/gsm/correctness": 2, "plugins/gsm/xml_count": 0.5,
            "plugins/gsm/characters": 900, "rewards/one/mean": 1, "plugins/one/correct": 1,
        })
    };
    append(&folder, "metrics.jsonl", &lines((1..=3).map(step)));
    let mut record = Record::new(folder.path());
    record.catch_up().unwrap();
    let charts = Vec::from_iter(plots::metrics_by_plugin(&record).iter().map(|picture| picture.to_svg()));
    let [chart] = &charts[..] else { panic!("{charts:?}") };
    let names = [">Metrics of gsm<", ">correctness<", ">xml_count<", ">characters<"];
    assert_eq!(names.map(|name| chart.contains(name)), [true, true, true, false]);
    assert!(page::of_run(&record).to_string().contains(chart));
}

#[test]
fn every_kind_of_swap_is_found() {
    let folder = TempDir::new().unwrap();
    let steps = [
        json!({"step": 1, "plugins": {"a": "11"}, "rewards/a/weight": 1, "plugin_settings": {"a": {"x": 1}}}),
        json!({"step": 2, "plugins": {"a": "11"}, "rewards/a/weight": 1}),
        json!({"step": 3, "plugins": {"a": "22"}, "rewards/a/weight": 2}),
        json!({"step": 4, "plugins": {"a": "22", "b": "33"}, "plugin_settings": {"a": {"x": 2}, "b": {}}}),
        json!({"step": 5, "plugins": {"b": "33"}, "plugin_settings": {"b": {}}}),
    ];
    append(&folder, "metrics.jsonl", &lines(steps));
    let mut record = Record::new(folder.path());
    record.catch_up().unwrap();
    let swaps = record.steps.swaps.iter().map(|swap| format!("{} {} {}", swap.step, swap.plugin, swap.change));
    let expected = ["3 a version 11 → 22, weight 1 → 2", "4 a new settings", "4 b added", "5 a removed"];
    assert_eq!(swaps.collect::<Vec<_>>(), expected);
}

#[test]
fn a_refresh_waits_until_it_is_due_and_the_finish_does_not() {
    let folder = TempDir::new().unwrap();
    let mut report = LiveReport::new(folder.path());
    let shows = |text: &str| fs::read_to_string(folder.path().join(PAGE)).unwrap().contains(text);
    append(&folder, "metrics.jsonl", &lines([json!({"step": 1, "reward": 1e308})]));
    let began = std::time::Instant::now();
    report.refresh().unwrap();
    assert!(shows(">step 1<") && report.due >= began + super::LEAST_PAUSE);
    report.due += std::time::Duration::from_secs(3600);
    append(&folder, "metrics.jsonl", &lines([json!({"step": 2, "reward": -1e308})]));
    report.refresh().unwrap();
    assert!(shows(">step 1<"));
    report.finish().unwrap();
    assert!(shows(">step 2<") && !shows("NaN"));
}

#[cfg(unix)]
#[test]
fn a_page_has_the_permissions_of_any_new_file_and_a_link_stays_one() {
    let folder = TempDir::new().unwrap();
    let [page, link] = ["page.html", "link.html"].map(|name| folder.path().join(name));
    fs::write(&page, "old").unwrap();
    let usual = page.metadata().unwrap().permissions();
    std::os::unix::fs::symlink("page.html", &link).unwrap();

    super::write_atomically(&link, |file| file.write_all(b"new")).unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&page).unwrap(), b"new");
    assert_eq!(page.metadata().unwrap().permissions(), usual);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}
