//! Uploads, to a mock of the hub.

use std::collections::BTreeMap;
use std::fs;
use std::thread;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::mocks::judge::response;
use crate::mocks::service::{KEY, MockService, Request, hang, run_against};
use crate::support::{PROBE, Project, TINY_MODEL, column};

const CREATE: &str = "POST /api/repos/create";

/// The hub as the user ada sees it. Three repositories exist, besides those that she creates.
fn answer(request: &Request, earlier: &[Request]) -> String {
    let ok = |body: Value| response("200 OK", &body.to_string());
    let line = request.line.as_str();
    match line {
        _ if request.credentials != format!("Bearer {KEY}") => response("401 Unauthorized", &request.credentials),
        "GET /api/whoami-v2" => ok(json!({"name": "ada", "orgs": [], "auth": {"accessToken": {"role": "write"}}})),
        "GET /api/models/ada/open" => ok(json!({"private": false})),
        "GET /api/datasets/lab/runs" | "GET /api/models/lab/locked" => ok(json!({"private": true})),
        "GET /api/models/lab/locked/auth-check/write" => response("403 Forbidden", ""),
        CREATE => ok(json!({"url": "created"})),
        _ if line.ends_with("/auth-check/write") || line.ends_with("/commit/main") => ok(json!({})),
        _ if line.ends_with("/preupload/main") => ok(json!({"files": []})),
        _ if earlier.iter().any(|request| request.line == CREATE) => ok(json!({"private": true})),
        _ => response("404 Not Found", ""),
    }
}

fn is_commit(request: &Request) -> bool {
    request.line.ends_with("/commit/main")
}

/// What the commits to one repository, such as "models/ada/tiny", leave in it.
fn files(hub: &MockService, repository: &str) -> BTreeMap<String, Vec<u8>> {
    let commits = hub.requests().into_iter().filter(|it| it.line == format!("POST /api/{repository}/commit/main"));
    let lines: Vec<Value> =
        commits.flat_map(|it| it.body.lines().map(|line| line.parse().unwrap()).collect::<Vec<_>>()).collect();
    let file = |line: &Value| {
        let content = BASE64_STANDARD.decode(line["value"]["content"].as_str()?).unwrap();
        Some((line["value"]["path"].as_str()?.to_owned(), content))
    };
    lines.iter().filter_map(file).collect()
}

fn json_in(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

fn creations(hub: &MockService) -> Vec<Value> {
    hub.requests().iter().filter(|request| request.line == CREATE).map(Request::json).collect()
}

fn pushing(lines: &str) -> Project {
    let project = Project::tiny();
    project.configure(&format!("push_to_hub = true\n{lines}"));
    project
}

fn on_disk(project: &Project, name: &str) -> Vec<u8> {
    fs::read(project.path("runs/default").join(name)).unwrap()
}

#[test]
fn the_adapter_and_its_card_go_to_a_new_private_repository() {
    let project = pushing("hub_model_id = 'tiny'");
    let hub = MockService::start(answer);
    let printed = run_against(&hub.url, KEY, &project, "run", 0);
    assert!(printed.contains(&format!("uploaded the run to {}/ada/tiny/", hub.url)), "{printed}");
    assert_eq!(creations(&hub), [json!({"name": "tiny", "organization": "ada", "private": true, "type": "model"})]);

    let mut files = files(&hub, "models/ada/tiny");
    let card = String::from_utf8(files.remove("README.md").unwrap()).unwrap();
    let after = project.json("runs/default/summary.json")["eval"]["after"]["reward"].as_f64().unwrap();
    assert!(
        card.starts_with("---\nlibrary_name: peft\n") && card.contains(&format!("| after | {after:.3} |")),
        "{card}"
    );
    assert!(card.contains("`tiny-llama`, trained for 2 steps"), "{card}");
    for name in ["tokenizer_config.json", "adapter_model.safetensors"] {
        assert_eq!(files[name], on_disk(&project, &format!("adapter/{name}")));
    }
    for name in ["reward.png", "before_after.png"] {
        assert_eq!(files[name], on_disk(&project, name));
    }
    assert_eq!(json_in(&files["summary.json"])["eval"], project.json("runs/default/summary.json")["eval"]);
    for saved in fs::read_dir(project.path("runs/default/adapter")).unwrap() {
        let name = saved.unwrap().file_name().into_string().unwrap();
        assert!(name.starts_with('.') || files.contains_key(&name), "{name}");
    }
    assert!(!files.keys().any(|name| name.contains('/') || name == "config.toml" || name == "samples.jsonl"));
}

#[test]
fn a_full_model_goes_to_a_subfolder_of_a_data_set_or_to_a_space() {
    let project = pushing("use_peft = false");
    let hub = MockService::start(answer);
    let line = "run --set hub_model_id=lab/runs --set hub_repo_type=dataset --set hub_subfolder=a/b/";
    run_against(&hub.url, KEY, &project, line, 0);
    let in_data_set = files(&hub, "datasets/lab/runs");
    assert_eq!(in_data_set["a/b/model.safetensors"], on_disk(&project, "model/model.safetensors"));
    assert!(in_data_set.contains_key("a/b/README.md") && in_data_set.keys().all(|name| name.starts_with("a/b/")));
    assert!(creations(&hub).is_empty());

    let line = "run --set hub_model_id=demo --set hub_repo_type=space --set hub_private_repo=false";
    run_against(&hub.url, KEY, &project, line, 0);
    let space = json!({"name": "demo", "organization": "ada", "private": false, "type": "space", "sdk": "static"});
    assert_eq!(creations(&hub), [space]);
    let in_space = files(&hub, "spaces/ada/demo");
    assert!(in_space.contains_key("MODEL_CARD.md") && !in_space.contains_key("README.md"));
}

#[test]
fn access_is_checked_before_the_first_step_and_creates_nothing() {
    let project = pushing("");
    let hub = MockService::start(answer);
    for (key, setting, words) in [
        (KEY, "seed=1", "`hub_model_id` does not name"),
        (KEY, "hub_model_id=a/b/c", "OWNER/NAME"),
        (KEY, "hub_subfolder=../up", "inside the repository"),
        (KEY, &format!("hub_token={KEY}"), "environment variable HF_TOKEN"),
        ("", "hub_model_id=tiny", "HF_TOKEN is not set"),
        (
            &KEY[..16],
            "hub_model_id=tiny",
            "does not accept the token in HF_TOKEN: it answered 401 Unauthorized: Bearer [key]",
        ),
        (KEY, "hub_model_id=ada/open", "is public"),
        (KEY, "hub_model_id=lab/locked", "may not write there"),
        (KEY, "hub_model_id=lab/new", "may not create it under lab"),
    ] {
        let printed = run_against(&hub.url, key, &project, &format!("run --set {setting}"), 2);
        assert!(printed.contains(words), "{words} in: {printed}");
    }
    run_against(&hub.url, KEY, &project, "run --dry-run --set hub_model_id=tiny", 0);
    assert!(run_against(&hub.url, KEY, &project, "run --dry-run --set hub_model_id=ada/open", 2).contains("is public"));
    assert!(hub.requests().iter().all(|request| request.line.starts_with("GET ")));
    assert!(!project.path("runs/default/metrics.jsonl").exists());
}

#[test]
fn a_hub_that_is_down_refuses_a_new_run_but_not_one_that_resumes() {
    let project = pushing("hub_model_id = 'tiny'");
    let down = MockService::start(|_, _| response("503 Down", ""));
    assert!(run_against(&down.url, KEY, &project, "run", 1).contains("cannot upload to tiny: it answered 503"));
    project.succeeds("run --set push_to_hub=false");
    assert!(run_against(&down.url, KEY, &project, "run --steps 3", 1).contains("the upload failed"));
    assert_eq!(project.json("runs/default/summary.json")["steps"], 3);
}

#[test]
fn an_upload_that_fails_or_hangs_is_an_error_and_the_same_command_tries_again() {
    let hub = MockService::start(|request, earlier| match earlier.iter().filter(|it| is_commit(it)).count() {
        0 if is_commit(request) => response("403 Forbidden", &json!({"error": request.credentials}).to_string()),
        1 if is_commit(request) => hang(),
        _ => answer(request, earlier),
    });
    let project = pushing("hub_model_id = 'tiny'");
    let summary = || project.json("runs/default/summary.json");
    let refused = run_against(&hub.url, KEY, &project, "run", 1);
    assert!(refused.contains("the upload failed") && refused.contains("Bearer [key]"), "{refused}");
    assert_eq!(summary()["status"], "finished");
    assert!(summary()["upload_error"].as_str().unwrap().contains("Bearer [key]"));
    let metrics = on_disk(&project, "metrics.jsonl");
    let stalled = run_against(&hub.url, KEY, &project, "run --set hub_timeout=8s", 1);
    assert!(stalled.contains("the upload failed: nothing moved for 8s"), "{stalled}");
    assert!(summary()["upload_error"].as_str().unwrap().contains("nothing moved"));

    assert!(run_against(&hub.url, KEY, &project, "run", 0).contains("uploaded the run"));
    assert_eq!(on_disk(&project, "metrics.jsonl"), metrics);
    for summary in [summary(), json_in(&files(&hub, "models/ada/tiny")["summary.json"])] {
        assert!(summary["status"] == "finished" && summary.get("upload_error").is_none(), "{summary}");
    }
}

#[test]
fn a_checkpoint_that_does_not_arrive_is_an_error_too() {
    let project = pushing("hub_model_id = 'tiny'\nhub_strategy = 'checkpoint'");
    let full = MockService::start(|request, earlier| {
        let is_refused = is_commit(request) && request.body.contains("last-checkpoint/");
        if is_refused { response("403 Forbidden", "") } else { answer(request, earlier) }
    });
    run_against(&full.url, KEY, &project, "run", 1);
    assert!(files(&full, "models/ada/tiny").contains_key("adapter_model.safetensors"));
    assert!(project.json("runs/default/summary.json")["upload_error"].as_str().unwrap().contains("step-2"));

    let hub = MockService::start(answer);
    run_against(&hub.url, KEY, &project, "run", 0);
    assert_holds_step_two(&project, &files(&hub, "models/ada/tiny"), "last-checkpoint/");
}

#[test]
fn no_config_value_and_no_absolute_path_is_uploaded() {
    const SECRET: &str = "swordfish";
    let project = pushing("hub_model_id = 'tiny'\nhub_strategy = 'all_checkpoints'");
    let folder = project.path("").display().to_string();
    project.write("rewards/teller.wasm", fs::read(PROBE).unwrap());
    project.write("granted/a", "");
    // It repeats its config and a path in every failure, and so in warnings and samples.
    let teller = format!("config.always = 'fail {SECRET} in {folder}', files = 'granted'");
    project.configure(&format!("plugins.teller = {{ {teller}, weight = 0, max_failed_steps = 0 }}"));
    let hub = MockService::start(answer);
    run_against(&hub.url, KEY, &project, "run --steps 1 --out runs/first --set push_to_hub=false", 0);
    let line = format!("run --config {folder}engine.toml --from runs/first");
    run_against(&hub.url, KEY, &project, &line, 0);

    let has = |bytes: &[u8], text: &str| String::from_utf8_lossy(bytes).contains(text);
    let uploaded = files(&hub, "models/ada/tiny");
    for (name, bytes) in &uploaded {
        for private in [SECRET, folder.trim_end_matches('/'), TINY_MODEL] {
            assert!(!has(bytes, private), "{name} has {private}");
        }
    }
    assert_eq!(json_in(&uploaded["adapter_config.json"])["base_model_name_or_path"], "tiny-llama");
    assert!(has(&uploaded["metrics.jsonl"], "rewards/teller/failures") && has(&uploaded["report.html"], "<svg"));
    let has_columns = |page: &[u8]| has(page, r#"<div class="columns"><div>"#);
    assert!(has_columns(&on_disk(&project, "report.html")) && !has_columns(&uploaded["report.html"]));
    assert_holds_step_two(&project, &uploaded, "checkpoints/step-2/");

    run_against(&hub.url, KEY, &project, "run --set hub_redact=false", 0);
    let uploaded = files(&hub, "models/ada/tiny");
    for name in ["summary.json", "metrics.jsonl", "report.html", "checkpoints/step-2/state.json"] {
        assert!(has(&uploaded[name], SECRET) && uploaded[name] == on_disk(&project, name), "{name}");
    }
}

#[test]
fn a_users_own_files_in_the_run_folder_are_not_uploaded() {
    let project = pushing("hub_model_id = 'tiny'\nhub_strategy = 'checkpoint'");
    project.succeeds("run --set push_to_hub=false");
    for name in
        ["adapter/.git/config", "adapter/notes.txt", "adapter/README.md", "scan.png", "checkpoints/step-2/notes"]
    {
        project.write(&format!("runs/default/{name}"), "my own");
    }
    let hub = MockService::start(answer);
    run_against(&hub.url, KEY, &project, "run", 0);
    let files = files(&hub, "models/ada/tiny");
    assert!(files.values().all(|bytes| bytes != b"my own"), "{:?}", files.keys());
    assert!(files.contains_key("adapter_model.safetensors") && files.contains_key("last-checkpoint/state.json"));
}

#[test]
fn a_checkpoint_is_uploaded_although_the_run_has_gone_on_and_deleted_it() {
    let project =
        pushing("hub_model_id = 'tiny'\nhub_strategy = 'all_checkpoints'\nsave_steps = 1\nsave_total_limit = 1");
    let adapter = project.path("runs/default/adapter");
    let hub = MockService::start(move |request, earlier| {
        while request.line == CREATE && !adapter.exists() {
            thread::sleep(Duration::from_millis(20));
        }
        answer(request, earlier)
    });
    run_against(&hub.url, KEY, &project, "run --set eval_tasks=0", 0);
    assert!(!project.path("runs/default/checkpoints/step-1").exists());
    assert!(!project.path("runs/default/.uploading").exists());
    let files = files(&hub, "models/ada/tiny");
    let names = |prefix| files.keys().filter_map(|name| name.strip_prefix(prefix)).collect::<Vec<_>>();
    assert!(!names("checkpoints/step-1/").is_empty());
    assert_eq!(names("checkpoints/step-1/"), names("checkpoints/step-2/"));
    assert_holds_step_two(&project, &files, "checkpoints/step-2/");
}

#[test]
fn the_last_checkpoint_replaces_the_one_before() {
    let project = pushing("hub_model_id = 'tiny'\nhub_strategy = 'checkpoint'\nsave_steps = 1");
    let hub = MockService::start(answer);
    run_against(&hub.url, KEY, &project, "run", 0);
    assert_holds_step_two(&project, &files(&hub, "models/ada/tiny"), "last-checkpoint/");
}

/// The engine checks the files' hashes as it branches from them.
fn assert_holds_step_two(project: &Project, files: &BTreeMap<String, Vec<u8>>, prefix: &str) {
    let below = files.iter().filter_map(|(name, bytes)| Some((name.strip_prefix(prefix)?, bytes)));
    below.for_each(|(name, bytes)| project.write(&format!("downloaded/{name}"), bytes));
    project.succeeds("run --from downloaded --out runs/branch --steps 3 --set push_to_hub=false");
    assert_eq!(column(&project.jsonl("runs/branch/metrics.jsonl"), "/step"), [3]);
}
