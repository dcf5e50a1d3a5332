//! The engine deletes, moves and overwrites only what it wrote.
#![cfg(unix)]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use crate::support::Project;

const WEIGHTS: &str = "adapter/adapter_model.safetensors";

/// Each holds its own name.
fn add(project: &Project, names: &[&str]) {
    names.iter().for_each(|name| project.write(name, name));
}

#[track_caller]
fn assert_intact(project: &Project, names: &[&str]) {
    for name in names {
        assert_eq!(fs::read_to_string(project.path(name)).ok().as_deref(), Some(*name));
    }
}

/// Sorted, without hidden ones.
fn files_below(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        if entry.path().is_dir() {
            names.extend(files_below(&entry.path()).iter().map(|inner| format!("{name}/{inner}")));
        } else if !name.starts_with('.') {
            names.push(name);
        }
    }
    names.sort();
    names
}

#[test]
fn extending_a_run_keeps_the_users_files_beside_the_weights() {
    for (flags, result, weights) in
        [("", "adapter", "adapter_model.safetensors"), ("--set use_peft=false", "model", "model.safetensors")]
    {
        let project = Project::tiny();
        project.configure("beta = 0.1\nweight_decay = 0.5");
        project.succeeds(&format!("run --out r --steps 1 {flags}"));
        let names = ["/README.md", "/.git/HEAD", ".partial/notes", ".being-deleted/notes"];
        let names = names.map(|name| format!("r/{result}{name}"));
        let mut mine: Vec<&str> = names.iter().map(String::as_str).collect();
        mine.push("r/summary.json.partial");
        add(&project, &mine);
        let weights = project.path(&format!("r/{result}/{weights}"));
        let first = fs::read(&weights).unwrap();

        project.succeeds(&format!("run --out r --steps 3 {flags}"));
        assert_intact(&project, &mine);
        assert!(fs::read(&weights).unwrap() != first);
    }
}

#[test]
fn a_result_folder_that_is_a_link_stays_one() {
    let project = Project::tiny();
    project.succeeds("run --out r --steps 1");
    fs::rename(project.path("r/adapter"), project.path("adapter")).unwrap();
    symlink("../adapter", project.path("r/adapter")).unwrap();
    project.succeeds("run --out r --steps 3");
    assert!(project.path("r/adapter").is_symlink());
    let last = fs::read(project.path(&format!("r/checkpoints/step-3/{WEIGHTS}"))).unwrap();
    assert!(fs::read(project.path(WEIGHTS)).unwrap() == last);
}

#[test]
fn pruning_deletes_only_a_checkpoints_own_files() {
    let project = Project::tiny();
    project.configure("save_steps = 1");
    project.succeeds("run --out r --steps 3");
    let mine = [
        "r/checkpoints/step-1/notes.txt",
        "r/checkpoints/step-1/adapter/README.md",
        "r/checkpoints/step-0/notes.txt",
        "r/checkpoints/step-99/notes.txt",
        "r/checkpoints/download.partial/part",
    ];
    add(&project, &mine);
    fs::rename(project.path("r/checkpoints/step-2"), project.path("kept")).unwrap();
    symlink("../../kept", project.path("r/checkpoints/step-2")).unwrap();

    for steps in [4, 5] {
        let said = project.succeeds(&format!("run --out r --steps {steps} --set save_total_limit=1")).stderr;
        assert!(!said.contains("damaged"), "{said}");
    }
    assert_intact(&project, &mine);
    assert_eq!(files_below(&project.path("r/checkpoints/step-1")), ["adapter/README.md", "notes.txt"]);
    project.succeeds("run --out r --fresh");
    assert_intact(&project, &mine);
    assert!(project.path(&format!("kept/{WEIGHTS}")).exists() && project.path("kept/state.json").exists());
}

#[test]
fn a_damaged_checkpoint_is_set_aside_without_loss() {
    let project = Project::tiny();
    project.configure("save_steps = 1");
    project.succeeds("run --out r --steps 2");
    let mine = ["r/checkpoints/step-2/notes.txt", "r/checkpoints/step-2.damaged/notes.txt"];
    add(&project, &mine);
    project.write("r/checkpoints/step-2/state.json", "{");
    project.succeeds("run --out r --steps 3");
    assert_intact(&project, &mine);
    assert!(project.path(&format!("r/checkpoints/step-2.damaged-2/{WEIGHTS}")).exists());
    project.succeeds("run --from r/checkpoints/step-2 --out branch --steps 3");
}

#[test]
fn fresh_moves_the_whole_run_and_nothing_else() {
    let project = Project::tiny();
    project.write("r/tasks.jsonl", "{\"prompt\": \"Hi\"}");
    project.configure("data = 'r/tasks.jsonl'\nreport_to = ['tensorboard']");
    project.succeeds("run --out r");
    project.succeeds("export r");
    let mut run = files_below(&project.path("r"));
    run.retain(|name| name != "tasks.jsonl");
    let mine = [
        "r/thesis.tex",
        "r/.git/HEAD",
        "r/adapter/README.md",
        "r/adapter/special_tokens_map.json.bak",
        "r/model/config.json",
        "r/merged-step-1/config.json",
        "r/merged-step-1/model.safetensors",
        "r/plugins/mine.wasm",
        "r/checkpoints/step-2/notes.txt",
        "r/tensorboard/notes.txt",
    ];
    add(&project, &mine);

    project.refuses("run --out r --fresh --set use_peft=false", &["model/config.json", "--out"]);
    project.refuses("run --out r --fresh --model r/merged", &["holds the model"]);
    project.succeeds("run --out r --fresh --set seed=1");
    assert_intact(&project, &mine);
    assert_eq!(files_below(&project.path("r.old-1")), run);
    project.succeeds("run --out r.old-1 --steps 3");
    project.succeeds("export r/adapter --out r/merged");
}

#[test]
fn fresh_moves_the_run_behind_a_link() {
    let project = Project::tiny();
    fs::create_dir_all(project.path("disk/runs")).unwrap();
    symlink("disk/runs", project.path("link")).unwrap();
    project.succeeds("run --out link --steps 1");
    project.succeeds("run --out link --steps 2 --fresh");
    assert!(project.path("link").is_symlink());
    assert_eq!(project.json("disk/runs/summary.json")["steps"], 2);
    assert_eq!(project.json("disk/runs.old-1/summary.json")["steps"], 1);
}

/// As with a mount point, nothing can be renamed to `NAME.old-1`: that name is too long.
#[test]
fn fresh_keeps_the_old_run_inside_a_folder_that_it_cannot_leave() {
    let project = Project::tiny();
    let out = "r".repeat(253);
    project.succeeds(&format!("run --out {out} --steps 1"));
    project.succeeds(&format!("run --out {out} --steps 2 --fresh"));
    assert_eq!(project.json(&format!("{out}/old-1/summary.json"))["steps"], 1);
    assert_eq!(project.json(&format!("{out}/summary.json"))["steps"], 2);
}

#[test]
fn a_move_that_a_kill_cut_short_is_finished() {
    let project = Project::tiny();
    project.succeeds("run --out r --steps 1");
    let run = files_below(&project.path("r"));
    fs::create_dir(project.path("r/.moving-aside")).unwrap();
    for name in ["adapter", "metrics.jsonl"] {
        fs::rename(project.path(&format!("r/{name}")), project.path(&format!("r/.moving-aside/{name}"))).unwrap();
    }
    project.succeeds("run --out r --steps 2");
    assert_eq!(files_below(&project.path("r.old-1")), run);
    assert_eq!(project.jsonl("r/metrics.jsonl").len(), 2);
}

#[test]
fn another_programs_folder_is_not_taken_for_a_run() {
    let project = Project::tiny();
    let theirs = ["theirs/config.toml", "theirs/metrics.jsonl", "theirs/reward.png"];
    add(&project, &theirs);
    project.refuses("run --out theirs --fresh", &["which a run would write to"]);
    project.refuses("report theirs", &["reward.png"]);
    assert_intact(&project, &theirs);
}

#[test]
fn a_report_replaces_only_a_report() {
    let project = Project::tiny();
    project.succeeds("run --out r");
    let samples = project.read("r/samples.jsonl");
    project.write("index.html", "<!doctype html>\n<p>mine</p>");
    project.write("comparison.html", "mine");
    symlink("r/samples.jsonl", project.path("link.html")).unwrap();
    for out in ["r/samples.jsonl", "index.html", "link.html"] {
        project.refuses(&format!("report r --out {out}"), &[out, "no report"]);
    }
    project.refuses("report r r", &["comparison.html", "no report"]);
    assert_eq!(project.read("r/samples.jsonl"), samples);

    project.write("page.html", "");
    symlink("page.html", project.path("latest.html")).unwrap();
    project.succeeds("report r r --out page.html");
    project.succeeds("report r --out latest.html");
    assert_eq!(project.read("page.html"), project.read("r/report.html"));
}
