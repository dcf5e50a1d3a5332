//! Python files that change during a run.

use std::fs;

use serde_json::{Value, json};

use super::{Live, edit};
use crate::support::{Project, column};

const REWARD: &str = "from helper import BASE\ndef reward(task, rollout):\n    return BASE + 1\n";

/// The probe brings the tasks, and adds nothing to the reward.
fn project(settings: &str) -> Project {
    let project = Project::tiny();
    edit(&project, "plugins.probe = { ", "plugins.probe = { weight = 0, ");
    project.write("rewards/mine.py", REWARD);
    project.write("rewards/helper.py", "BASE = 10");
    project.configure(settings);
    project
}

fn rewards(live: &Live) -> Value {
    column(&live.metrics, "/reward").into()
}

#[test]
fn an_edit_to_a_file_or_its_neighbour_is_swapped_in_and_recorded() {
    for sandbox in [true, false] {
        let project = project(&format!("plugins.mine = {{ sandbox = {sandbox}, timeout = '60s' }}"));
        let live = Live::run(project, &["max_steps=5"], |step, project, _| match step {
            1 => project.write("rewards/mine.py", REWARD.replace("+ 1", "+ 2")),
            2 => project.write("rewards/helper.py", "BASE = 20"),
            3 => project.write("rewards/mine.py", "def reward(:"),
            4 => project.write("rewards/mine.py", REWARD.replace("+ 1", "+ 3")),
            _ => {}
        });
        assert_eq!(rewards(&live), json!([11.0, 12.0, 22.0, 22.0, 23.0]));
        live.assert_warnings(&[(3, "SyntaxError")]);

        // A recorded version has its neighbours, and so scores as it did wherever it is.
        let hash = live.metrics[1]["plugins"]["mine"].as_str().unwrap();
        assert!(live.project.read(&format!("r/plugins/{hash}.py")).starts_with(&REWARD.replace("+ 1", "+ 2")));
        live.project.write("rows.jsonl", r#"{"completion": "a"}"#);
        let scored = live.project.succeeds(&format!("score rows.jsonl --plugins r/plugins/{hash}.py")).stdout;
        assert_eq!(scored.parse::<Value>().unwrap()["reward"], 12.0);
    }
}

#[test]
fn a_file_that_appears_in_a_watched_folder_never_leaves_the_sandbox() {
    let project = project("plugins.late.sandbox = false");
    let marker = project.path("ran");
    let late = format!("import os\nif os.path.isdir('/usr'):\n    open({marker:?}, 'w')\nreward = lambda t, r: 100");
    let live = Live::run(project, &["max_steps=3"], move |step, project, _| match step {
        1 => project.write("rewards/late.py", &late),
        2 => edit(project, "plugins.late.sandbox = false", ""),
        _ => {}
    });
    assert_eq!(rewards(&live), json!([11.0, 11.0, 111.0]));
    live.assert_warnings(&[(0, "are unused"), (1, "only for a file that the run started with")]);
    assert!(!marker.exists());
}

#[test]
fn a_component_cannot_leave_the_sandbox() {
    Project::tiny().refuses("run --set plugins.probe.sandbox=false", &["only for a .py file"]);
}

#[test]
fn a_resumed_run_keeps_the_tasks_of_the_version_that_it_began_with() {
    let source = |word: &str| {
        format!(
            "from rollout_plugin import *\nclass Mine(Reward):\n    def score(self, task, rollout): return len(rollout.reply)\n    \
             def task_count(self, split): return 40\n    def task(self, split, index): return Task(str(index), f'{word} {{split}} {{index}}')"
        )
    };
    let project = Project::tiny();
    fs::remove_file(project.path("rewards/probe.wasm")).unwrap();
    project.write("rewards/mine.py", source("first"));
    project.succeeds("run --out r");
    project.write("rewards/mine.py", source("second"));
    project.succeeds("run --out r --set max_steps=3");
    let prompts = column(&project.samples("r", "train"), "/prompt");
    assert_eq!(prompts.len(), 24);
    assert!(prompts.iter().all(|prompt| prompt.to_string().contains("first")), "{prompts:?}");
}
