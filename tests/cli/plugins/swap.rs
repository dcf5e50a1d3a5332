//! Plugins that change during a run. A subscriber makes each change, and the run waits for it, so timing has no say.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rollout_engine::{Config, ConfigBuilder, Event, Swapper, Training};
use serde_json::{Value, json};

mod python_files;

use crate::plugins::limits::costly;
use crate::support::{PROBE, Project, column, mean};

/// The tiny model earns these warnings, whatever is swapped.
const ABOUT_LEARNING: [&str; 3] = ["nothing to learn", "most completions were cut off", "entropy has collapsed"];

/// The probe with a custom section. All versions have the same size.
fn version(number: u8) -> Vec<u8> {
    [fs::read(PROBE).unwrap(), vec![0, 3, 1, b'v', number]].concat()
}

struct Live {
    project: Arc<Project>,
    metrics: Vec<Value>,
    /// Each with the number of steps before it.
    warnings: Vec<(u64, String)>,
    swaps: Vec<String>,
}

impl Live {
    fn run(project: Project, flags: &[&str], after_step: impl Fn(u64, &Project, &Swapper) + Send + 'static) -> Self {
        let project = Arc::new(project);
        let file = Config::builder().file(project.path("engine.toml")).unwrap();
        let out = format!("output_dir={}", project.path("r").display());
        let flags = [&out, "swap_wait=1h"].into_iter().chain(flags.iter().copied());
        let set = |builder: ConfigBuilder, (key, value)| builder.set(key, value).unwrap();
        let training = Training::new(flags.filter_map(|flag| flag.split_once('=')).fold(file, set).build().unwrap());

        let heard = Arc::new(Mutex::new((Vec::new(), Vec::new())));
        let swapper = training.swapper();
        let folder = project.clone();
        let notes = heard.clone();
        let mut steps = 0;
        let training = training.subscribe(move |event| match event {
            Event::Stepped(report) => {
                steps = report.step;
                after_step(steps, &folder, &swapper);
            }
            Event::Warning(text) if !ABOUT_LEARNING.iter().any(|words| text.contains(words)) => {
                notes.lock().unwrap().0.push((steps, text.to_string()));
            }
            Event::Swapped(swap) => notes.lock().unwrap().1.push(swap.to_string()),
            _ => {}
        });
        training.run().unwrap();
        let (warnings, swaps) = heard.lock().unwrap().clone();
        Self { metrics: project.jsonl("r/metrics.jsonl"), project, warnings, swaps }
    }

    /// The component that the run folder says scored this step.
    fn scored_by(&self, step: usize, plugin: &str) -> Vec<u8> {
        let hash = self.metrics[step - 1]["plugins"][plugin].as_str().unwrap();
        fs::read(self.project.path(&format!("r/plugins/{hash}.wasm"))).unwrap()
    }

    fn plugin_names(&self) -> Vec<String> {
        let names = |step: &Value| step["plugins"].as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ");
        self.metrics.iter().map(names).collect()
    }

    #[track_caller]
    fn assert_warnings(&self, expected: &[(u64, &str)]) {
        let fits = |((step, text), (due, words)): (&(u64, String), &(u64, &str))| step == due && text.contains(words);
        let all_fit = self.warnings.len() == expected.len() && self.warnings.iter().zip(expected).all(fits);
        assert!(all_fit, "{:#?}", self.warnings);
    }
}

fn edit(project: &Project, old: &str, new: &str) {
    let text = project.read("engine.toml");
    assert!(text.contains(old), "{text}");
    project.write("engine.toml", text.replace(old, new));
}

#[test]
fn a_component_that_is_too_costly_to_compile_leaves_the_old_version() {
    let live = Live::run(Project::tiny(), &[], |step, project, _| {
        if step == 1 {
            project.write("rewards/probe.wasm", costly::many_locals());
        }
    });
    live.assert_warnings(&[(1, "too costly to compile")]);
    assert!(live.scored_by(2, "probe") == fs::read(PROBE).unwrap());
}

#[test]
fn twenty_swaps_with_broken_files_among_them_lose_no_step() {
    const FILE: &str = "rewards/probe.wasm";
    let flags = ["max_steps=29", "learning_rate=0.01"];
    let live = Live::run(Project::tiny(), &flags, |step, project, _| match step {
        3 => project.write(FILE, &version(0)[..50_000]),
        7 => project.write(FILE, ""),
        11 => project.write(FILE, "not a component"),
        15 => fs::remove_file(project.path(FILE)).unwrap(),
        // A sound plugin, but it refuses the probe's config.
        19 => project.write(FILE, rollout_engine::builtin_plugin("format").unwrap()),
        23 => fs::File::create(project.path(FILE)).unwrap().set_len(1 << 30).unwrap(),
        12 | 28.. => {}
        _ if step % 2 == 0 => project.write(FILE, version(step as u8)),
        _ => {
            project.write("next", version(step as u8));
            fs::rename(project.path("next"), project.path(FILE)).unwrap();
        }
    });
    assert_eq!(column(&live.metrics, "/step"), (1..=29).collect::<Vec<_>>());
    assert_eq!(live.swaps.len(), 20, "{:#?}", live.swaps);
    live.assert_warnings(&[
        (3, "not a valid component"),
        (7, "empty"),
        (11, "not WebAssembly"),
        (15, "missing"),
        (19, "failed to start"),
        (23, "larger than the limit"),
    ]);
    let mut expected = fs::read(PROBE).unwrap();
    for step in 1..=29 {
        assert!(live.scored_by(step, "probe") == expected, "step {step}");
        if ![3, 7, 11, 12, 15, 19, 23, 28].contains(&step) {
            expected = version(step as u8);
        }
    }

    // All versions score alike, so the run is the one that nobody disturbed.
    live.project.write(FILE, version(0));
    live.project.succeeds("run --out calm --steps 29 --set learning_rate=0.01");
    let adapter = |out| fs::read(live.project.path(&format!("{out}/adapter/adapter_model.safetensors"))).unwrap();
    assert!(live.project.samples("r", "train") == live.project.samples("calm", "train"));
    assert!(adapter("r") == adapter("calm"));
}

#[test]
fn files_come_and_go_in_a_folder_and_the_tasks_stay() {
    let project = Project::tiny();
    project.configure("plugins.extra = { timeout = '60s', config.always = 'value 1' }");
    let live = Live::run(project, &["max_steps=8"], |step, project, _| match step {
        1 => project.write("rewards/extra.wasm", &version(1)[..9]),
        2 => project.write("rewards/extra.wasm", version(1)),
        3 => fs::remove_file(project.path("rewards/probe.wasm")).unwrap(),
        5 => fs::remove_dir_all(project.path("rewards")).unwrap(),
        7 => project.configure("plugins.exrta.weight = 2"),
        _ => {}
    });
    let names = ["probe", "probe", "probe extra", "probe extra", "extra", "extra", "extra", "extra"];
    assert_eq!(live.plugin_names(), names);
    assert_eq!(live.swaps[1], "from step 5, the plugin `probe` is removed");
    live.assert_warnings(&[
        (0, "plugins.extra are unused"),
        (1, "cannot add the plugin"),
        (3, "missing"),
        (5, "missing"),
        (6, "no reward would be left"),
        (7, "plugins.exrta are unused"),
    ]);
    let last = live.project.samples("r", "train").pop().unwrap();
    assert!(last["task"]["id"].as_str().unwrap().starts_with("train-") && last["reward"] == 1.0);
}

#[test]
fn plugins_named_one_by_one_are_neither_joined_nor_removed() {
    let project = Project::tiny();
    edit(&project, r#"["rewards"]"#, r#"["rewards/probe.wasm", "builtin:format"]"#);
    project.write("rewards/left-out.wasm", version(1));
    let live = Live::run(project, &["max_steps=5"], |step, project, _| match step {
        1 => project.write("rewards/new.wasm", version(1)),
        2 => fs::remove_file(project.path("rewards/probe.wasm")).unwrap(),
        _ => {}
    });
    assert_eq!(live.plugin_names(), ["probe format"; 5]);
    live.assert_warnings(&[(1, "new.wasm is not used"), (2, "missing")]);
    assert!(live.project.json("r/summary.json")["eval"].get("before_original").is_none());
}

#[test]
fn weights_and_configs_are_reloaded_and_before_is_scored_again() {
    let flags = ["max_steps=8", "eval_tasks=20", "plugins.probe.memory=64MiB"];
    let live = Live::run(Project::tiny(), &flags, |step, project, _| match step {
        1 => edit(project, "{ timeout", "{ weight = 3, memory = '1KiB', timeout"),
        2 => edit(project, "weight = 3", "weight = = 3"),
        4 => edit(project, "weight = = 3", "weight = 3"),
        5 => edit(project, r#"letter = "a""#, "always = 'panic typo'"),
        6 => edit(project, "always = 'panic typo', tasks = 50", "letter = 'e', tasks = 1"),
        7 => edit(project, "num_generations = 4", "num_generations = 9"),
        _ => {}
    });
    live.assert_warnings(&[(2, "engine.toml"), (5, "failed on 8 of 8 recent rollouts"), (7, "`num_generations`")]);
    assert!(live.warnings[0].1.contains("line 8") && !live.warnings[0].1.contains('\n'), "{:?}", live.warnings);
    assert_eq!(live.swaps[0], "from step 2, the plugin `probe` has weight = 3.0");
    assert_eq!(column(&live.metrics, "/rewards~1probe~1weight"), [1.0, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0]);
    let letters: Value =
        live.metrics.iter().map(|step| step["plugin_settings"]["probe"]["config"]["letter"].clone()).collect();
    assert_eq!(letters, json!(["a", "a", null, null, null, null, "e", null]));

    let assert_scored = |sample: &Value, weight: f64, letter: char| {
        let text = sample["completion"].as_str().unwrap();
        let share = text.matches(letter).count() as f64 / text.chars().count().max(1) as f64;
        assert_eq!(sample["reward"], weight * share, "{sample}");
    };
    let trained = live.project.samples("r", "train");
    for sample in &trained {
        let step = sample["step"].as_u64().unwrap();
        assert_scored(sample, if step < 2 { 1.0 } else { 3.0 }, if step < 7 { 'a' } else { 'e' });
    }
    assert_ne!(trained[56]["task"], trained[63]["task"], "the tasks are still the first version's 50");

    let first = &live.project.samples("r", "eval")[..20];
    let again = live.project.samples("r", "eval_rescored");
    assert_eq!(column(first, "/completion"), column(&again, "/completion"));
    again.iter().chain(&live.project.samples("r", "eval_greedy_rescored")).for_each(|it| assert_scored(it, 3.0, 'e'));
    let eval = &live.project.json("r/summary.json")["eval"];
    for (key, samples) in [("before", &again[..]), ("before_original", first)] {
        assert!((eval[key]["reward"].as_f64().unwrap() - mean(&column(samples, "/reward"))).abs() < 1e-9, "{key}");
    }
    assert_ne!(eval["before"]["reward"], eval["before_original"]["reward"]);
}

#[test]
fn a_broken_file_does_not_hold_back_a_new_weight() {
    let live = Live::run(Project::tiny(), &[], |step, project, _| {
        if step == 1 {
            project.write("rewards/probe.wasm", "broken");
            edit(project, "{ timeout", "{ weight = 2, timeout");
        }
    });
    assert_eq!(column(&live.metrics, "/rewards~1probe~1weight"), [1.0, 2.0]);
    live.assert_warnings(&[(1, "keeping the old version")]);
}

#[test]
fn an_app_swaps_from_a_subscriber_or_another_thread_and_hears_the_verdict() {
    let kept = Arc::new(Mutex::new(None));
    let keep = kept.clone();
    let live = Live::run(Project::tiny(), &["max_steps=5"], move |step, project, swapper| match step {
        1 => *keep.lock().unwrap() = Some((swapper.swap("probe", &version(1)).unwrap(), swapper.clone())),
        2 => {
            let refusal = |name| swapper.swap(name, b"junk").unwrap_err().to_string();
            assert!(refusal("probe").contains("not WebAssembly") && refusal("other").contains("the plugins are probe"));
        }
        3 => {
            let swapper = swapper.clone();
            thread::spawn(move || swapper.swap("probe", &version(2))).join().unwrap().unwrap();
        }
        _ => project.write("rewards/probe.wasm", version(3)),
    });
    assert!((2..=5).map(|step| live.scored_by(step, "probe")).eq([1, 1, 2, 3].map(version)));
    let (hash, swapper) = kept.lock().unwrap().take().unwrap();
    assert!(live.metrics[1]["plugins"]["probe"] == hash && live.swaps[0].ends_with(&hash[..12]));
    assert!(swapper.swap("probe", &version(4)).unwrap_err().to_string().contains("last step"));
    live.assert_warnings(&[]);
}

#[test]
fn training_goes_on_while_a_version_that_hangs_is_checked() {
    let live = Live::run(Project::tiny(), &["max_steps=6", "swap_wait=1ms"], |step, project, _| {
        if step == 1 {
            edit(project, r#""60s", config = { letter = "a""#, r#""1h", config = { on_init = "sleep-ms 3000000""#);
        }
    });
    assert!(live.metrics.len() == 6 && live.swaps.is_empty());
}

#[test]
fn a_version_that_misses_its_step_scores_a_later_one() {
    let live = Live::run(Project::tiny(), &["max_steps=3", "swap_wait=1ms"], |step, project, swapper| {
        // Requests are served in order, so this waits for whatever the run has asked before.
        swapper.swap("probe", b"").unwrap_err();
        if step == 1 {
            edit(project, r#"letter = "a""#, "always = 'value 7', on_init = 'sleep-ms 20'");
        }
    });
    assert!(live.swaps.len() == 1 && live.metrics[2]["reward"] == 7.0, "{:?}", live.swaps);
}

#[test]
fn a_failing_plugin_can_be_replaced_and_then_starts_afresh() {
    let project = Project::tiny();
    edit(&project, r#"letter = "a""#, "always = 'fail typo'");
    let live = Live::run(project, &["max_steps=5", "eval_tasks=0"], |step, project, _| match step {
        // Still failing, but no worse than before.
        2 => edit(project, "fail typo", "fail another"),
        4 => edit(project, "always = 'fail another'", "letter = 'a', groupwise = true"),
        _ => {}
    });
    assert_eq!(column(&live.metrics, "/rewards~1probe~1failures"), [8.0, 8.0, 8.0, 8.0, 0.0]);
    assert_eq!(live.metrics[4]["plugins/probe/group"], 4.0);
    live.assert_warnings(&[(1, "typo"), (3, "another")]);
}

#[test]
fn the_command_says_when_it_has_swapped() {
    let project = Project::tiny();
    let mut command = Command::new(env!("CARGO_BIN_EXE_engine"));
    command.args(["run", "--steps", "2000", "--set", "swap_wait=1h"]).current_dir(project.path(""));
    let mut engine = command.stderr(Stdio::piped()).spawn().unwrap();
    // The pipe holds fewer lines than the run has steps, so the run cannot end before the file is written.
    let mut lines = BufReader::new(engine.stderr.take().unwrap()).lines().map(Result::unwrap);
    let stepped = lines.any(|line| line.contains("step 1/"));
    project.write("rewards/probe.wasm", version(1));
    let swapped = lines.any(|line| line.contains("the plugin `probe` is swapped from version"));
    engine.kill().and_then(|()| engine.wait()).unwrap();
    assert!(stepped && swapped);
}

#[test]
fn an_environment_is_swapped_between_steps_and_never_for_a_broken_one() {
    let live = Live::run(Project::counting("done_at = 2"), &["max_steps=4"], |step, project, _| {
        let edit = |old, new| project.write("engine.toml", project.read("engine.toml").replace(old, new));
        match step {
            1 => edit("done_at = 2", "done_at = 3"),
            2 => edit("done_at = 3", "done_at = 4, broken = true"),
            3 => edit("plugins.counter = {", "plugins.counter = { enabled = false,"),
            _ => {}
        }
    });
    assert_eq!(column(&live.metrics, "/plugins~1counter~1turns"), [2.0, 3.0, 3.0, 3.0]);
    let [(2, broken), (3, gone)] = &live.warnings[..] else { panic!("{:?}", live.warnings) };
    assert!(broken.contains("on purpose") && gone.contains("no environment would be left"), "{broken}; {gone}");
}
