//! Checkpoints: kills, signals, damage, changed settings, extending and branching.
#![cfg(unix)]

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{PROBE, Project, TINY_MODEL, column};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures");

/// Every random draw and every piece of state is in use.
fn project() -> Project {
    let project = Project::tiny();
    project.configure(
        "learning_rate = 0.01\nlora_r = 2\nlora_dropout = 0.1\nbeta = 0.01\nnum_iterations = 2\nsave_steps = 3",
    );
    project
}

fn command(project: &Project, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    command.args(line.split_whitespace()).current_dir(project.path("")).stdout(Stdio::null()).stderr(Stdio::piped());
    command
}

fn spawn(project: &Project, line: &str) -> Child {
    command(project, line).spawn().unwrap()
}

/// Reads until a line has `words`. The pipe stays open.
fn await_words(run: &mut Child, words: &str) -> bool {
    BufReader::new(run.stderr.as_mut().unwrap()).lines().any(|line| line.unwrap().contains(words))
}

fn signal(run: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", run.id())]).status().unwrap().success());
}

fn bytes(project: &Project, name: &str) -> Vec<u8> {
    fs::read(project.path(name)).unwrap()
}

fn checkpoints(project: &Project, run: &str) -> Vec<String> {
    let entries = fs::read_dir(project.path(&format!("{run}/checkpoints"))).into_iter().flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
fn assert_same_runs(project: &Project, runs: [&str; 2], weights: &str) {
    let [first, second] = runs.map(|run| {
        let mut metrics = project.jsonl(&format!("{run}/metrics.jsonl"));
        metrics.iter_mut().for_each(|line| line.as_object_mut().unwrap().retain(|key, _| !key.contains("time")));
        let summary = project.json(&format!("{run}/summary.json"));
        let [weights, samples] = [weights, "samples.jsonl"].map(|name| bytes(project, &format!("{run}/{name}")));
        (metrics, json!([summary["status"], summary["reward"], summary["eval"]]), weights, samples)
    });
    assert_eq!((&first.0, &first.1), (&second.0, &second.1));
    assert!(first.2 == second.2 && first.3 == second.3);
}

const ADAPTER: &str = "adapter/adapter_model.safetensors";

#[test]
fn a_run_that_is_killed_twenty_times_ends_as_an_unbroken_one() {
    let project = project();
    let flags = "--steps 150 --set save_steps=1 --set eval_steps=7";
    project.succeeds(&format!("run --out whole {flags}"));
    let mut random = 7u64;
    let mut torn_writes = 0;
    for kill in 0..20 {
        let mut run = spawn(&project, &format!("run --out broken {flags}"));
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        assert!(await_words(&mut run, if kill % 5 == 0 { " on CPU" } else { "| step " }));
        sleep(Duration::from_micros((random >> 33) % 20_000));
        let is_writing = || checkpoints(&project, "broken").iter().any(|name| name.ends_with(".partial"));
        // Every other kill is aimed at a write.
        while kill % 2 == 1 && !is_writing() && run.try_wait().unwrap().is_none() {}
        run.kill().unwrap();
        assert_eq!(run.wait().unwrap().code(), None, "the run had ended");
        torn_writes += usize::from(is_writing());
    }
    assert!(torn_writes >= 3, "{torn_writes}");
    project.succeeds(&format!("run --out broken {flags}"));
    assert_same_runs(&project, ["whole", "broken"], ADAPTER);
    assert_eq!(checkpoints(&project, "broken"), checkpoints(&project, "whole"));
}

#[test]
fn a_signal_saves_and_stops_and_a_second_run_is_kept_out() {
    for (name, status, flags, weights) in [
        ("INT", 130, "", ADAPTER),
        ("TERM", 143, "--set use_peft=false --set optim=adamw_8bit", "model/model.safetensors"),
    ] {
        let project = project();
        let flags = format!("--steps 60 --set save_steps=0 {flags}");
        project.succeeds(&format!("run --out whole {flags}"));
        let mut run = spawn(&project, &format!("run --out stopped {flags}"));
        assert!(await_words(&mut run, "| step 3/"));
        signal(&run, "STOP");
        project.refuses(&format!("run --out stopped {flags}"), &["another run"]);
        project.refuses(&format!("run --out stopped --fresh {flags}"), &["another run"]);
        signal(&run, name);
        signal(&run, "CONT");
        assert_eq!(run.wait().unwrap().code(), Some(status));

        let summary = project.json("stopped/summary.json");
        assert_eq!(summary["status"], "stopped");
        assert_eq!(checkpoints(&project, "stopped"), [format!("step-{}", summary["steps"])]);
        project.succeeds(&format!("run --out stopped {flags} --set threads=1"));
        assert_same_runs(&project, ["whole", "stopped"], weights);
    }
}

const CONSTANT: &str = "--set lr_scheduler_type=constant";

#[test]
fn a_damaged_checkpoint_falls_back_to_the_one_before() {
    let project = project();
    project.succeeds(&format!("run --out whole --steps 8 {CONSTANT}"));
    for (run, file) in [("a", ADAPTER), ("b", "optimizer.safetensors"), ("c", "state.json")] {
        project.succeeds(&format!("run --out {run} --steps 6 {CONSTANT}"));
        let name = format!("{run}/checkpoints/step-6/{file}");
        let mut content = bytes(&project, &name);
        let digit = content.iter().rposition(u8::is_ascii_digit).unwrap();
        content[digit] ^= 1;
        project.write(&name, content);
        let said = project.succeeds(&format!("run --out {run} --steps 8 {CONSTANT}")).stderr;
        assert!(said.contains("step-6 is damaged") && said.contains(file) && said.contains("step-3"), "{said}");
        assert_same_runs(&project, ["whole", run], ADAPTER);
    }
    for name in checkpoints(&project, "whole") {
        project.write(&format!("whole/checkpoints/{name}/state.json"), "");
    }
    project.refuses(&format!("run --out whole --steps 9 {CONSTANT}"), &["every checkpoint", "--fresh"]);
}

#[test]
fn a_write_that_fails_spares_the_last_checkpoint() {
    let project = project();
    let flags = format!("{CONSTANT} --set lora_r=64 --set save_total_limit=1");
    project.succeeds(&format!("run --out whole --steps 7 {flags}"));
    project.succeeds(&format!("run --out r --steps 3 {flags}"));
    // No file may grow past 350 kB or more, which only the optimiser's would.
    let limited = format!("trap '' XFSZ; ulimit -f 700; exec \"$0\" run --out r --steps 7 {flags}");
    let mut command = Command::new("bash");
    let output =
        command.args(["-c", &limited, env!("CARGO_BIN_EXE_engine")]).current_dir(project.path("")).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && said.contains("step-6") && said.contains("too large"), "{said}");
    assert_eq!(checkpoints(&project, "r"), ["step-3"]);
    project.succeeds(&format!("run --out r --steps 7 {flags}"));
    assert!(bytes(&project, &format!("r/{ADAPTER}")) == bytes(&project, &format!("whole/{ADAPTER}")));
}

#[test]
fn the_last_few_and_the_best_are_kept() {
    let project = project();
    // With no learning every evaluation ties, so the first stays the best.
    let line = "run --out r --set eval_steps=2 --set save_total_limit=2 --set learning_rate=0";
    project.succeeds(&format!("{line} --steps 14"));
    assert_eq!(checkpoints(&project, "r"), ["step-12", "step-14", "step-2"]);
    let summary = project.json("r/summary.json");
    assert_eq!(column(summary["eval"]["during"].as_array().unwrap(), "/step"), [2, 4, 6, 8, 10, 12, 14]);
    assert_eq!(summary["eval"]["best"]["step"], 2);

    let rewards: Vec<f64> =
        column(&project.jsonl("r/metrics.jsonl"), "/reward").iter().flat_map(Value::as_f64).collect();
    let best = rewards.iter().copied().fold(0.0, f64::max);
    let last_ten = rewards[4..].iter().sum::<f64>() / 10.0;
    assert_eq!(summary["reward"], json!({"first": rewards[0], "best": best, "last_ten": last_ten}));
    project.succeeds("generate hello --adapter r/checkpoints/step-2");
    assert_eq!(project.succeeds("export r/checkpoints/step-2").stdout, "r/merged-step-2\n");

    project.succeeds(&format!("{line} --steps 18 --set plugins.probe.timeout=50s"));
    assert_eq!(checkpoints(&project, "r"), ["step-15", "step-18", "step-2"]);
    project.succeeds(&format!("{line} --steps 19 --set plugins.probe.weight=2"));
    assert_eq!(project.json("r/summary.json")["eval"]["best"]["step"], 19);
}

#[test]
fn what_would_spoil_a_resume_is_refused_by_name() {
    let project = project();
    project.write("rows.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"b\"}\n");
    project.succeeds("run --out r --steps 3 --data rows.jsonl");
    let before = project.read("r/summary.json");
    let line = "run --out r --data rows.jsonl --steps";
    project.refuses(
        &format!("{line} 4 --set learning_rate=0.5 --set lora_r=4"),
        &["`learning_rate` was 0.01", "`lora_r`", "--from"],
    );
    project.refuses(&format!("{line} 4 --set models.judge.model=other"), &["`models.judge.model`"]);
    project.refuses(&format!("{line} 4 --set openenv.weight=2"), &["`openenv.weight`"]);
    project.refuses(&format!("{line} 2"), &["3 steps", "max_steps"]);
    project.refuses(&format!("{line} 4 --model {TINY_MODEL}/../tiny-qwen3"), &["`model`"]);
    fs::rename(project.path("rows.jsonl"), project.path("moved.jsonl")).unwrap();
    project.write("rows.jsonl", "{\"prompt\": \"a\"}\n{\"prompt\": \"c\"}\n");
    project.refuses(&format!("{line} 4"), &["`data`", "other tasks"]);
    assert_eq!(project.read("r/summary.json"), before);

    project.succeeds("run --out r --data moved.jsonl --steps 4 --set openenv.retries=1");
    assert_eq!(column(&project.jsonl("r/metrics.jsonl"), "/step"), [1, 2, 3, 4]);
}

#[test]
fn weights_that_cannot_be_resumed_and_a_users_backup_are_left_alone() {
    let project = project();
    project.succeeds("run --out r --steps 1");
    project.write("r/adapter.old/mine", "mine");
    project.succeeds("run --out r --steps 2");
    assert_eq!(project.read("r/adapter.old/mine"), "mine");

    fs::remove_dir_all(project.path("r/checkpoints")).unwrap();
    project.refuses("run --out r --steps 3", &["no checkpoint"]);
    project.write("r/summary.json", project.read("r/summary.json").replace("finished", "stopped"));
    project.refuses("run --out r --steps 3", &["no checkpoint", "--fresh"]);
    fs::remove_file(project.path("r/config.toml")).unwrap();
    project.refuses("run --out r --steps 3", &["which a run would write to"]);
}

#[test]
fn a_plugin_edited_in_between_is_a_swap_and_the_tasks_stay() {
    let project = project();
    project.succeeds("run --out whole --steps 6");
    project.succeeds("run --out r --steps 3");
    let edit = "--set plugins.probe.config.letter=e --set plugins.probe.config.tasks=5";
    let said = project.succeeds(&format!("run --out r --steps 6 {edit}")).stderr;
    assert!(said.contains("from step 4, the plugin `probe` has config"), "{said}");
    let tasks = |run| column(&project.samples(run, "train"), "/task/id");
    assert_eq!(tasks("r"), tasks("whole"));

    let first = &project.samples("r", "eval")[..3];
    let rescored = project.samples("r", "eval_rescored");
    assert_eq!(
        (column(first, "/completion"), column(first, "/tokens")),
        (column(&rescored, "/completion"), column(&rescored, "/tokens"))
    );
    assert_eq!(
        project.json("r/summary.json")["eval"]["before_original"],
        project.json("whole/summary.json")["eval"]["before"]
    );
}

#[test]
fn a_branch_goes_on_in_its_own_folder() {
    let project = project();
    project.succeeds("run --out r --steps 6");
    let from = "run --from r/checkpoints/step-3 --steps 6";
    project.succeeds(&format!("{from} --out same"));
    assert!(bytes(&project, &format!("same/{ADAPTER}")) == bytes(&project, &format!("r/{ADAPTER}")));
    project.succeeds(&format!("{from} --out other --set learning_rate=0.1"));
    assert_eq!(column(&project.jsonl("other/metrics.jsonl"), "/learning_rate")[0], 0.1 * (1.0 - 7.0 / 12.0));
    assert!(project.succeeds(&format!("{from} --out same")).stderr.contains("finished already"));

    project.refuses(&format!("{from} --out r"), &["already holds a run", "--out"]);
    project.refuses(&format!("{from} --out r --fresh"), &["checkpoint to branch from"]);
    project.refuses(&format!("{from} --out x --set lora_r=4"), &["`lora_r`"]);
    project.refuses("run --from r --out x --steps 6", &["after step 6", "--steps"]);
    project.refuses("run --from rewards --out x", &["no whole checkpoint"]);
}

pub fn copy_fixture(project: &Project, name: &str, to: &str) {
    let mut copy = Command::new("cp");
    assert!(
        copy.args(["-R", &format!("{FIXTURES}/{name}"), to]).current_dir(project.path("")).status().unwrap().success()
    );
}

/// Both a run and a dry run must refuse it.
#[track_caller]
fn both_refuse(project: &Project, line: &str, words: &[&str]) {
    project.refuses(line, words);
    project.refuses(&format!("{line} --dry-run"), words);
}

#[test]
fn a_finished_run_refuses_other_plugins() {
    let project = Project::tiny();
    project.write("rows.jsonl", "{\"prompt\": \"a\", \"answer\": 1}\n");
    project.write("other.jsonl", "{\"prompt\": \"b\", \"answer\": 1}\n");
    // An empty custom section makes another version.
    project.write("edited/probe.wasm", [&bytes(&project, "rewards/probe.wasm")[..], &[0, 2, 1, b'x']].concat());
    let line = "run --out r --data rows.jsonl";
    project.succeeds(line);
    let summary = project.read("r/summary.json");
    for has_checkpoint in [true, false] {
        if !has_checkpoint {
            fs::remove_dir_all(project.path("r/checkpoints")).unwrap();
        }
        for (flags, difference) in [
            ("--plugins rewards builtin:answer", "`answer` is new"),
            ("--plugins builtin:answer", "`probe` is missing"),
            ("--plugins edited", "`probe` was version"),
            ("--set plugins.probe.weight=2", "`plugins.probe.weight` was 1.0 and is now 2.0"),
            ("--set plugins.probe.config.letter=e", "`plugins.probe.config`"),
        ] {
            both_refuse(&project, &format!("{line} {flags}"), &[difference, "--steps", "--fresh"]);
        }
        both_refuse(&project, "run --out r --data other.jsonl", &["other tasks"]);
        assert!(project.succeeds(line).stderr.contains("finished already"));
        project.succeeds(&format!("{line} --dry-run"));
    }
    assert_eq!(project.read("r/summary.json"), summary);
}

#[test]
fn a_finished_run_takes_the_built_ins_of_a_later_engine_for_its_own() {
    let project = Project::tiny();
    project.write("rows.jsonl", "{\"prompt\": \"a\", \"answer\": 1}\n");
    let line = "run --out r --data rows.jsonl --plugins builtin:answer";
    project.succeeds(line);
    fs::remove_dir_all(project.path("r/checkpoints")).unwrap();
    let version = project.jsonl("r/metrics.jsonl")[0]["plugins"]["answer"].as_str().unwrap().to_owned();
    project.write("r/metrics.jsonl", project.read("r/metrics.jsonl").replace(&version, &"0".repeat(64)));
    assert!(project.succeeds(line).stderr.contains("finished already"));
}

#[test]
fn the_order_of_plugins_may_change_at_a_resume() {
    let project = Project::tiny();
    project.write(
        "rows.jsonl",
        (0..30).map(|it| format!("{}\n", json!({"prompt": it.to_string(), "answer": 1}))).collect::<String>(),
    );
    let line = "run --out r --data rows.jsonl --set plugins.probe.weight=3";
    project.succeeds(&format!("{line} --plugins rewards builtin:answer"));
    let before = project.json("r/summary.json")["eval"]["before"].clone();
    project.succeeds(&format!("{line} --steps 3 --plugins builtin:answer rewards"));
    assert_eq!(project.json("r/summary.json")["eval"]["before"], before);
}

#[test]
fn the_best_checkpoint_outlives_a_change_of_rewards() {
    let project = Project::tiny();
    project.configure("eval_steps = 1\nsave_total_limit = 1\nlearning_rate = 0");
    project.succeeds("run --out r");
    project.succeeds("run --out r --steps 4 --set plugins.probe.weight=2");
    let eval = &project.json("r/summary.json")["eval"];
    assert_eq!([&eval["earlier_best"]["step"], &eval["best"]["step"]], [1, 3]);
    assert_eq!(checkpoints(&project, "r"), ["step-1", "step-3", "step-4"]);
}

#[test]
fn finished_steps_are_not_made_again_from_an_older_checkpoint() {
    let project = Project::tiny();
    project.succeeds("run --out r --set save_steps=1");
    fs::remove_dir_all(project.path("r/checkpoints/step-2")).unwrap();
    both_refuse(&project, "run --out r --steps 3", &["last checkpoint is of step 1", "adapter=r"]);
}

#[test]
fn the_result_from_before_a_killed_extension_is_not_taken_for_the_runs() {
    let project = Project::tiny();
    project.succeeds("run --out r");
    let mut run = spawn(&project, "run --out r --steps 100000 --set save_steps=1");
    assert!(await_words(&mut run, "step 5/"));
    run.kill().unwrap();
    run.wait().unwrap();
    for line in ["export r", "eval --adapter r", "eval --model r", "generate hello --adapter r", "run --set adapter=r"]
    {
        project.refuses(line, &["was killed", "r/checkpoints/step-"]);
    }
    project.succeeds("export r/adapter");
}

#[test]
fn a_changed_template_tokenizer_configuration_or_eos_id_is_refused_by_name() {
    let project = Project::tiny();
    copy_fixture(&project, "tiny-llama", "base");
    project.succeeds("run --out r --model ./base");
    let edited = |file: &str, pointer: &str, value: Value| {
        let mut json = project.json(&format!("base/{file}"));
        *json.pointer_mut(pointer).unwrap() = value;
        json.to_string()
    };
    let line = "run --model ./base --steps 3";
    for (file, text, what) in [
        ("chat_template.jinja", format!("Hello. {}", project.read("base/chat_template.jinja")), "chat template"),
        ("tokenizer.json", edited("tokenizer.json", "/normalizer", json!({"type": "Lowercase"})), "tokenizer"),
        ("tokenizer_config.json", edited("tokenizer_config.json", "/bos_token", json!("<|end|>")), "tokenizer"),
        ("config.json", edited("config.json", "/rms_norm_eps", json!(0.1)), "configuration"),
        ("generation_config.json", edited("generation_config.json", "/eos_token_id", json!([1, 2, 9])), "EOS ids"),
    ] {
        let name = format!("base/{file}");
        let original = project.read(&name);
        project.write(&name, text);
        both_refuse(&project, &format!("{line} --out r"), &[what, file]);
        project.refuses(&format!("{line} --from r --out branch"), &[what, file]);
        project.write(&name, original);
    }
    project.write("base/config.json", edited("config.json", "/transformers_version", json!("9.0.0")));
    project.succeeds(&format!("{line} --out r"));
}

/// The fixture is a finished run of two steps in format 1, whose rows repeat and whose prompts are in `question`.
/// `later-tasks.json` has the task ids and prompts of the steps that the engine of that format made next.
#[test]
fn a_run_of_format_1_keeps_its_prompts_and_held_out_rows() {
    let project = Project::empty();
    copy_fixture(&project, "run-v1-repeats", "r");
    copy_fixture(&project, "run-v1-repeats", "bare");
    copy_fixture(&project, "tiny-llama", "base");
    project.write("probe.wasm", fs::read(PROBE).unwrap());
    let flags = "--config r/engine.toml --model ./base --set data=r/rows.jsonl --plugins probe.wasm";
    let held_out = |out| column(&project.samples(out, "eval"), "/task/id");
    let first_held_out = held_out("r")[..4].to_vec();

    fs::remove_dir_all(project.path("bare/checkpoints")).unwrap();
    let said = project.exits(&format!("run {flags} --out bare --set plugins.probe.weight=3"), 2).stderr;
    assert!(said.contains("8 training tasks") && said.contains("`plugins.probe.weight`"), "{said}");
    for more in ["", "--set prompt_template=Solve:{{question}}"] {
        let said = project.succeeds(&format!("eval {flags} --adapter bare --file r/rows.jsonl --json {more}")).stdout;
        assert_eq!(said.parse::<Value>().unwrap()["tasks"], 7, "{more}");
    }

    let template = project.read("base/chat_template.jinja");
    project.write("base/chat_template.jinja", format!("Hello. {template}"));
    both_refuse(&project, &format!("run {flags} --out r --steps 3"), &["chat template"]);
    project.write("base/chat_template.jinja", template);

    project.write("r/adapter/README.md", "mine");
    project.succeeds(&format!("run {flags} --out r --steps 3 --dry-run"));
    for steps in [3, 4] {
        let said = project.succeeds(&format!("run {flags} --out r --steps {steps}")).stderr;
        assert!(said.contains(&format!("going on from r/checkpoints/step-{}", steps - 1)), "{said}");
    }
    let later: Vec<_> = project.samples("r", "train").into_iter().filter(|it| it["step"].as_u64() > Some(2)).collect();
    let later = json!({"ids": column(&later, "/task/id"), "prompts": column(&later, "/prompt")});
    assert_eq!(later, project.json("r/later-tasks.json"));
    assert_eq!(held_out("r"), [&first_held_out[..]; 4].concat());
    assert_eq!(project.json("r/summary.json")["format_version"], 2);
    assert_eq!(project.read("r/adapter/README.md"), "mine");
}

/// The fixture is a run of two steps in format 1.
#[test]
fn a_stored_run_is_extended() {
    let project = Project::empty();
    copy_fixture(&project, "run-v1", "r");
    project.write("probe.wasm", fs::read(PROBE).unwrap());
    let flags = format!("--model {TINY_MODEL} --data r/rows.jsonl --plugins probe.wasm --out r");
    let said = project.succeeds(&format!("run --config r/config.toml {flags} --steps 3")).stderr;
    assert!(said.contains("going on from r/checkpoints/step-2"), "{said}");
    assert_eq!(column(&project.jsonl("r/metrics.jsonl"), "/step"), [1, 2, 3]);
    project.succeeds(&format!("export r/checkpoints/step-2 --model {TINY_MODEL}"));
    // An export of format 1 has no such file, and still goes with its run.
    fs::remove_file(project.path("r/merged-step-2/rollout-provenance.json")).unwrap();
    project.succeeds(&format!("run {flags} --fresh --steps 1 --set max_completion_length=2"));
    assert!(project.path("r.old-1/merged-step-2/config.json").is_file());
}

/// The fixture is a run of two steps in format 2, with a template for its prompts and a reward that sometimes fails.
#[test]
fn a_stored_run_of_format_2_is_extended() {
    let project = Project::empty();
    copy_fixture(&project, "run-v2", "r");
    project.write("probe.wasm", fs::read(PROBE).unwrap());
    let flags = format!("--config r/engine.toml --model {TINY_MODEL} --plugins probe.wasm");
    let said = project.succeeds(&format!("run {flags} --out r --steps 3")).stderr;
    assert!(said.contains("going on from r/checkpoints/step-2"), "{said}");
    assert_eq!(column(&project.jsonl("r/metrics.jsonl"), "/step"), [1, 2, 3]);
    let said = project.succeeds(&format!("eval {flags} --adapter r --file r/rows.jsonl --json")).stdout;
    // Two prompts were held out, and three rows have one of them.
    assert_eq!(said.parse::<Value>().unwrap()["tasks"], 4);
}

#[cfg(target_os = "linux")]
#[test]
fn memory_stays_flat_over_two_thousand_steps() {
    let project = Project::tiny();
    let line = "run --steps 2400 --set max_completion_length=2 --set lora_r=1 --set eval_steps=100";
    // What the allocator keeps of freed memory is no leak, and varies from run to run. So do huge pages, by over 10 MB.
    let allocator = [("MIMALLOC_PURGE_DELAY", "0"), ("MIMALLOC_ALLOW_THP", "0")];
    let mut run = command(&project, line).envs(allocator).spawn().unwrap();
    let status = format!("/proc/{}/status", run.id());
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
    let mut resident_after = |step: u32| {
        assert!(lines.any(|line| line.unwrap().contains(&format!("| step {step}/"))));
        let status = fs::read_to_string(&status).unwrap();
        status.split("RssAnon:").nth(1).unwrap().split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    // The least of a stretch, since a single reading may meet the report being drawn.
    let [early, late] = [200, 2000].map(|first| (first..first + 100).map(&mut resident_after).min().unwrap());
    assert!(lines.count() > 0 && run.wait().unwrap().success());
    println!("{early} kB, then {late}");
    // The report's listing fills its 2 MiB meanwhile.
    assert!(late < early + 6_000, "{early} kB, then {late}");
}
