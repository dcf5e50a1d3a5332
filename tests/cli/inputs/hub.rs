//! Models, adapters and data sets from a mock of the hub, and the cache that other programs share.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::mocks::hub::{COMMIT, Fault, Files, Manner, MockHub, Request, etag, files_in};
use crate::support::{Project, TINY_MODEL, column};

const WEIGHTS: &str = "model.safetensors";
const TEMPLATE: &str = "chat_template.jinja";
const GENERATE: &str = "generate hello --greedy --max-tokens 12 --set dtype=float32";
const MODEL_CACHE: &str = "home/hub/models--me--tiny";

/// A project, and a hub that has the tiny model as `me/tiny`.
struct Scene {
    project: Project,
    hub: MockHub,
    model: Files,
}

impl Scene {
    fn new() -> Self {
        let scene = Self { project: Project::tiny(), hub: MockHub::start(), model: files_in(TINY_MODEL) };
        scene.hub.add("me/tiny", scene.model.clone());
        scene
    }

    /// Standard error.
    #[track_caller]
    fn generate(&self, variables: &str, status: i32) -> String {
        self.hub.exits(&self.project, &format!("{variables} {GENERATE} --model me/tiny"), status).stderr
    }

    fn snapshot(&self) -> PathBuf {
        self.project.path(&format!("{MODEL_CACHE}/snapshots/{COMMIT}"))
    }

    /// Leaves these files as huggingface_hub would.
    fn cache(&self, commit: &str, is_cached: impl Fn(&str) -> bool) {
        self.project.write(&format!("{MODEL_CACHE}/refs/main"), commit);
        let snapshot = self.snapshot().with_file_name(commit);
        fs::create_dir_all(&snapshot).unwrap();
        for (file, content) in self.model.iter().filter(|(file, _)| is_cached(file)) {
            let blob = format!("blobs/{}", etag(file, content));
            self.project.write(&format!("{MODEL_CACHE}/{blob}"), content);
            symlink(format!("../../{blob}"), snapshot.join(file)).unwrap();
        }
    }

    #[track_caller]
    fn assert_whole(&self) {
        assert!(files_in(self.snapshot()) == self.model, "the snapshot differs from the model");
    }

    #[track_caller]
    fn assert_no_wrong_blob(&self) {
        for (name, blob) in files_in(self.project.path(&format!("{MODEL_CACHE}/blobs"))) {
            assert!(name.ends_with(".partial") || self.model.values().any(|file| *file == blob), "{name}");
        }
    }

    /// The byte at which each download of the weights began.
    fn starts(&self) -> Vec<usize> {
        let is_download = |request: &Request| request.to_store && request.method == "GET";
        self.hub.requests().into_iter().filter(is_download).map(|request| request.start).collect()
    }
}

#[test]
fn the_text_of_an_error_never_enters_the_cache() {
    for file in [WEIGHTS, TEMPLATE] {
        let scene = Scene::new();
        scene.hub.fail(file, &[Fault::Status(403)]);
        let stderr = scene.generate("", 1);
        assert!(stderr.contains(file) && stderr.contains("403"), "{stderr}");
        scene.assert_no_wrong_blob();

        scene.hub.fail(file, &[Fault::Status(503), Fault::Status(200)]);
        scene.generate("", 0);
        scene.assert_whole();
    }
}

#[test]
fn bytes_with_another_hash_never_enter_the_cache() {
    let scene = Scene::new();
    scene.hub.fail(TEMPLATE, &[Fault::OtherBytes; 6]);
    assert!(scene.generate("", 1).contains("hash"));
    scene.assert_no_wrong_blob();

    scene.hub.fail(WEIGHTS, &[Fault::OtherBytes]);
    scene.generate("", 0);
    scene.assert_whole();
}

#[test]
fn a_file_that_is_wrong_in_the_cache_is_fetched_again() {
    let scene = Scene::new();
    scene.cache(COMMIT, |_| true);
    for file in scene.model.keys() {
        fs::write(scene.snapshot().join(file), r#"{"error": "not now"}"#).unwrap();
    }
    assert!(scene.generate("HF_HUB_OFFLINE=1", 2).contains("no sound copy"));
    scene.generate("", 0);
    scene.assert_whole();

    let mut flipped = scene.model[WEIGHTS].clone();
    *flipped.last_mut().unwrap() ^= 1;
    fs::write(scene.snapshot().join(WEIGHTS), flipped).unwrap();
    fs::remove_file(scene.snapshot().join(TEMPLATE).canonicalize().unwrap()).unwrap();
    scene.generate("", 0);
    scene.assert_whole();
}

#[test]
fn a_mirror_without_hashes_is_checked_by_size_and_then_not_needed() {
    let scene = Scene::new();
    scene.hub.behave(Manner::Mirror);
    scene.generate("", 0);
    fs::write(scene.snapshot().join(TEMPLATE), "Service Unavailable").unwrap();
    scene.generate("", 0);
    scene.assert_whole();
    assert!(!scene.project.path(&format!("{MODEL_CACHE}/.no_exist")).exists());

    scene.hub.requests();
    scene.generate("", 0);
    assert!(scene.hub.requests().is_empty());
}

#[test]
fn a_cut_or_stalled_download_goes_on_where_it_stopped() {
    let scene = Scene::new();
    let cuts = [Fault::Cut(1000); 7];
    scene.hub.fail(WEIGHTS, &[&cuts[..], &[Fault::Status(403)]].concat());
    scene.generate("", 1);
    assert_eq!(scene.starts(), [0, 1000, 2000, 3000, 4000, 5000, 6000, 7000]);

    scene.hub.fail(WEIGHTS, &[Fault::Stall(500), Fault::NoRange]);
    scene.generate("HF_HUB_DOWNLOAD_TIMEOUT=2", 0);
    assert_eq!(scene.starts(), [7000, 7500]);
    scene.assert_whole();
}

#[test]
fn a_download_waits_for_as_long_as_another_holds_the_lock() {
    let scene = Scene::new();
    scene.cache(COMMIT, |file| file != WEIGHTS);
    let tag = etag(WEIGHTS, &scene.model[WEIGHTS]);
    let lock_name = format!("home/hub/.locks/models--me--tiny/{tag}.lock");
    scene.project.write(&lock_name, "");
    let lock = File::open(scene.project.path(&lock_name)).unwrap();
    lock.lock().unwrap();

    let mut command = scene.hub.command(&scene.project, &format!("{GENERATE} --model me/tiny"));
    let mut waiter = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while !scene.hub.requests().iter().any(|request| request.path.ends_with(WEIGHTS)) {
        assert!(waiter.try_wait().unwrap().is_none());
        thread::sleep(Duration::from_millis(50));
    }
    // Longer than any of the default time limits.
    thread::sleep(Duration::from_secs(11));
    scene.project.write(&format!("{MODEL_CACHE}/blobs/{tag}"), &scene.model[WEIGHTS]);
    lock.unlock().unwrap();
    assert!(waiter.wait().unwrap().success());
    assert_eq!(scene.starts(), [0; 0]);
    scene.assert_whole();
}

#[test]
fn offline_nothing_is_asked_of_the_hub() {
    let scene = Scene::new();
    scene.hub.add("datasets/me/rows", rows(&["train.jsonl"]));
    for line in ["generate hello --model me/tiny", "generate hello --adapter me/tuned", "run --data hf:me/rows"] {
        let stderr = scene.hub.exits(&scene.project, &format!("HF_HUB_OFFLINE=1 {line}"), 2).stderr;
        assert!(stderr.contains("HF_HUB_OFFLINE"), "{stderr}");
    }
    scene.cache(COMMIT, |_| true);
    scene.generate("HF_HUB_OFFLINE=true", 0);
    assert!(scene.hub.requests().is_empty());
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let scene = Scene::new();
    scene.project.write("home/token", "saved-token\n");
    scene.generate("", 0);
    let requests = scene.hub.requests();
    assert!(requests.iter().any(|request| request.to_store));
    for request in requests {
        assert_eq!(request.token.as_deref(), (!request.to_store).then_some("saved-token"), "{request:?}");
    }
}

#[test]
fn a_cache_that_another_program_filled_in_part_gets_the_rest() {
    let expected = Project::tiny().succeeds(GENERATE).stdout;
    let gone = "f".repeat(40);
    for commit in [COMMIT, &gone] {
        let scene = Scene::new();
        scene.cache(commit, |file| ["config.json", "tokenizer.json", WEIGHTS].contains(&file));
        assert_eq!(scene.hub.exits(&scene.project, &format!("{GENERATE} --model me/tiny"), 0).stdout, expected);
        scene.assert_whole();
        assert_eq!(scene.starts(), [0; 0]);
        assert!(scene.project.path(&format!("{MODEL_CACHE}/.no_exist/{COMMIT}/chat_template.json")).is_file());

        scene.generate("", 0);
        assert!(scene.hub.requests().is_empty());
    }
}

#[test]
fn without_the_hub_a_whole_cache_will_do_and_one_without_the_template_will_not() {
    let scene = Scene::new();
    scene.cache(COMMIT, |_| true);
    for manner in [Manner::Down, Manner::Silent] {
        scene.hub.behave(manner);
        scene.generate("HF_HUB_ETAG_TIMEOUT=1", 0);
        assert!(scene.hub.requests().len() <= 1);
    }
    scene.hub.behave(Manner::Down);
    fs::remove_file(scene.snapshot().join(TEMPLATE)).unwrap();
    assert!(scene.generate("", 1).contains("only a part"));
}

/// Files of one row each, whose prompt is the file's name.
fn rows(files: &[&str]) -> Files {
    files.iter().map(|file| (file.to_string(), format!("{}\n", json!({"prompt": file})).into_bytes())).collect()
}

#[test]
fn the_splits_of_a_data_set_without_configs_are_kept_apart() {
    let scene = Scene::new();
    let run = |name: &str, flags: &str, status| {
        scene.hub.exits(&scene.project, &format!("run --dry-run --data hf:me/{name} {flags}"), status).stderr
    };
    let shards = ["data/train-00000-of-00001.jsonl", "data/train_hard-00000-of-00001.jsonl"];
    for (name, files, other) in [("ing", ["training.jsonl", "testing.jsonl"], "test"), ("hard", shards, "train_hard")] {
        scene.hub.add(&format!("datasets/me/{name}"), rows(&files));
        let stderr = run(name, &format!("--set eval_data=hf:me/{name} --set eval_split={other}"), 0);
        assert!(stderr.contains(&format!("1 training tasks from hf:me/{name}; 1 held-out")), "{stderr}");
    }
    scene.hub.add("datasets/me/val", rows(&["data.jsonl", "val.jsonl"]));
    assert!(run("val", "", 2).contains(r#"one of {"validation"}"#));
}

#[test]
fn a_cached_data_set_is_mended_and_a_split_that_was_chosen_wrongly_is_chosen_again() {
    let scene = Scene::new();
    let files = rows(&["training.jsonl", "testing.jsonl"]);
    scene.hub.add("datasets/me/rows", files.clone());
    let cache = "home/hub/datasets--me--rows";
    let cached = files.keys().map(|file| format!("snapshots/{COMMIT}/{file}"));
    for (path, content) in cached.clone().zip(files.values()) {
        scene.project.write(&format!("{cache}/{path}"), content);
    }
    let manifest = json!({"version": 1, "files": Vec::from_iter(cached)});
    scene.project.write(&format!("{cache}/rollout-engine++train.json"), manifest.to_string());

    let training = format!("{cache}/snapshots/{COMMIT}/training.jsonl");
    for _ in 0..2 {
        scene.hub.exits(&scene.project, "run --fresh --out r --data hf:me/rows --set eval_tasks=0", 0);
        let prompts = column(&scene.project.samples("r", "train"), "/prompt");
        assert!(prompts.iter().all(|prompt| prompt == "training.jsonl") && !prompts.is_empty(), "{prompts:?}");
        scene.project.write(&training, r#"{"prompt": "Service Unavailable"}"#);
    }
}

#[test]
fn an_uploaded_adapter_loads_by_its_name() {
    let scene = Scene::new();
    let run = |line: &str| scene.hub.exits(&scene.project, line, 0).stdout;
    run("run --out r --model me/tiny --set learning_rate=0.1");
    scene.hub.add("me/tuned", files_in(scene.project.path("r/adapter")));
    let expected = run(&format!("{GENERATE} --adapter r"));
    assert_ne!(expected, run(&format!("{GENERATE} --model me/tiny")));

    assert_eq!(run(&format!("{GENERATE} --model me/tuned")), expected);
    scene.hub.requests();
    for flags in ["--adapter me/tuned", "--model me/tuned", "--model r/adapter"] {
        assert_eq!(run(&format!("{GENERATE} {flags}")), expected, "{flags}");
    }
    run("export me/tuned --dtype float32");
    assert_eq!(run(&format!("{GENERATE} --model tuned-merged")), expected);

    scene.project.write("sub/engine.toml", "model = 'me/tiny'\nadapter = 'me/tuned'");
    assert_eq!(run(&format!("{GENERATE} --config sub/engine.toml")), expected);
    run("run --out more --model me/tuned");
    run("run --out more --model me/tuned --steps 3");
    assert!(scene.project.read("more/config.toml").contains("adapter = \"me/tuned\"\n"));
    assert_eq!(scene.project.json("more/adapter/adapter_config.json")["base_model_name_or_path"], "me/tiny");

    assert!(scene.hub.requests().iter().all(|request| request.method == "HEAD"));
    scene.hub.exits(&scene.project, "generate hello --adapter r/absent", 2);
    assert!(scene.hub.requests().is_empty());
    assert!(scene.hub.exits(&scene.project, "generate hello --adapter me/tiny", 2).stderr.contains("--model"));
}

#[test]
fn an_adapter_that_was_uploaded_again_is_fetched_again_and_knows_its_training_rows() {
    let scene = Scene::new();
    let run = |line: &str| scene.hub.exits(&scene.project, line, 0).stdout;
    scene.project.write(
        "rows.jsonl",
        (0..20).map(|row| format!("{}\n", json!({"prompt": row.to_string()}))).collect::<String>(),
    );
    for steps in [1, 3] {
        run(&format!("run --out r --data rows.jsonl --steps {steps} --set learning_rate=0.1"));
        scene.hub.add("me/tuned", files_in(scene.project.path("r/adapter")));
        scene.hub.commit(&steps.to_string().repeat(40));
        run(&format!("export r --out local-{steps}"));
        run(&format!("export me/tuned --out fetched-{steps}"));
        let files = |name: &str| files_in(scene.project.path(&format!("{name}-{steps}")));
        assert!(files("fetched") == files("local"), "{steps}");
        assert_eq!(run(&format!("{GENERATE} --model me/tuned")), run(&format!("{GENERATE} --adapter r")));
        // It began on the first upload.
        run(&format!("run --out more --model me/tuned --steps {steps}"));
    }
    assert!(scene.hub.exits(&scene.project, "run --dry-run --model me/tuned", 0).stderr.contains("hub has a newer"));
    scene.hub.add("me/merged", files_in(scene.project.path("local-3")));
    for weights in ["--adapter me/tuned", "--model me/merged"] {
        let results: serde_json::Value = run(&format!("eval {weights} --file rows.jsonl --json")).parse().unwrap();
        assert_eq!(results["tasks"], 2, "{weights}");
    }
    scene.hub.add("me/merged", files_in(scene.project.path("local-1")));
    scene.hub.commit(&"4".repeat(40));
    assert_eq!(run(&format!("{GENERATE} --model me/merged")), run(&format!("{GENERATE} --model ./local-1")));

    scene.hub.behave(Manner::Down);
    // As another program would have cached it.
    let snapshot = format!("home/hub/models--me--tuned/snapshots/{}", "1".repeat(40));
    fs::remove_file(scene.project.path(&snapshot).join("rollout-provenance.json")).unwrap();
    run(&format!("{GENERATE} --adapter me/tuned"));
}

#[test]
fn one_404_of_a_proxy_does_not_lose_a_file_for_good() {
    let scene = Scene::new();
    scene.hub.behave(Manner::Mirror);
    scene.hub.add("me/tiny", scene.model.clone().into_iter().filter(|(file, _)| file != TEMPLATE).collect());
    scene.generate("", 0);
    scene.hub.add("me/tiny", scene.model.clone());
    scene.generate("", 0);
    scene.assert_whole();
}
