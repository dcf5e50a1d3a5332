//! The `[models]` settings, and the encoders as a plugin meets them. The default models come from the hub.
//!
//! The plugin is the stored one in C, so these tests also pin how the contract lays out a model's answers.

use serde_json::{Value, json};

use crate::support::{Output, Project, column};

pub fn vowels() -> Project {
    let project = Project::empty();
    project.write("vowels.wasm", include_bytes!("../../fixtures/c-plugin/vowels.wasm"));
    project.write("engine.toml", "plugin_paths = ['vowels.wasm']\nplugins.vowels = { models = true, timeout = '1m' }");
    project
}

/// A row that has the plugin give `texts` and `options` to one of the models.
pub fn asking(model: &str, texts: &[&str], mut options: Value) -> Value {
    (options["role"], options["content"]) = (json!("assistant"), json!(model));
    let texts = texts.iter().map(|text| json!({"role": "user", "content": text}));
    json!({"completion": texts.chain([options]).collect::<Value>()})
}

pub fn write_rows(project: &Project, rows: &[Value]) {
    project.write("rows.jsonl", rows.iter().map(|row| format!("{row}\n")).collect::<String>());
}

/// The plugin's outcome for each row, and standard error.
pub fn score(project: &Project, rows: &[Value], flags: &str) -> (Vec<Value>, String) {
    write_rows(project, rows);
    let Output { stdout, stderr } = project.succeeds(&format!("score rows.jsonl {flags}"));
    let rows: Vec<Value> = stdout.lines().map(|line| line.parse().unwrap()).collect();
    (column(&rows, "/plugins/vowels"), stderr)
}

#[track_caller]
pub fn assert_fails(outcome: &Value, kind: &str, words: &str) {
    let says = outcome["error"]["message"].as_str().is_some_and(|message| message.contains(words));
    assert!(outcome["value"].is_null() && outcome["error"]["kind"] == kind && says, "{kind}, {words}: {outcome}");
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!((value.as_f64().unwrap() - expected).abs() < 1e-3, "{value} is not {expected}");
}

const CAT: &str = "The cat sat on the mat.";

#[test]
fn embeddings_arrive_intact_and_bad_input_fails_only_its_own_row() {
    let embed = |texts: &[&str]| asking("embed", texts, json!({}));
    let rows = [
        embed(&[CAT, "other", CAT]),
        embed(&["fine", &"word ".repeat(300)]),
        embed(&[CAT, "A kitten rests on a rug."]),
        embed(&[&"a".repeat(65_537)]),
        embed(&["a"; 4097]),
        embed(&["a"; 4096]),
        asking("embed", &[CAT], json!({"model": "another"})),
        embed(&[]),
    ];
    let (outcomes, stderr) = score(&vowels(), &rows, "");
    assert_near(&outcomes[0]["value"], 1.0);
    assert_eq!(outcomes[0]["metrics"], json!({"vectors": 3.0, "width": 384.0}));
    assert_fails(&outcomes[1], "plugin", "input 1: the text has 302 tokens");
    // From transformers: the cosine of the mean-pooled last hidden states.
    assert_near(&outcomes[2]["value"], 0.62059);
    assert_fails(&outcomes[3], "plugin", "64 KiB");
    assert_fails(&outcomes[4], "plugin", "limit of 4096");
    assert_eq!(outcomes[5]["metrics"]["vectors"], 4096.0);
    assert_fails(&outcomes[6], "plugin", "`model`");
    assert_eq!(outcomes[7]["value"], 0.0);
    assert_eq!(stderr.matches("loading the ").count(), 1, "{stderr}");
}

#[test]
fn verdicts_arrive_intact() {
    let expected: Value = include_str!("../../fixtures/expected/encoders.json").parse().unwrap();
    let claims = &expected["claims"].as_array().unwrap()[..3];
    let texts: Vec<&str> = claims.iter().flat_map(|it| [0, 1].map(|side| it["pair"][side].as_str().unwrap())).collect();
    let rows = [2, 4, 6].map(|count| asking("entail", &texts[..count], json!({})));
    let (outcomes, _) = score(&vowels(), &rows, "");
    assert_eq!(column(&outcomes, "/value"), [1.0, 2.0, 3.0]);
    for (outcome, claim) in outcomes.iter().zip(claims) {
        for (index, name) in ["entails", "neutral", "contradicts"].into_iter().enumerate() {
            assert_near(&outcome["metrics"][name], claim["log_probs"][index].as_f64().unwrap().exp());
        }
    }
}

#[test]
fn a_run_loads_an_encoder_once_and_says_so() {
    let project = Project::tiny();
    project.write("rewards/bare.wasm", std::fs::read(crate::plugins::grants::BARE).expect("run scripts/build-guests"));
    project.configure("plugins.bare = { models = true, timeout = '1m', config.on_init = 'entail a' }");
    let stderr = project.succeeds("run --steps 1").stderr;
    assert_eq!(stderr.matches("loading the entailment model").count(), 1, "{stderr}");
    assert!(!stderr.contains("embedding") && project.json("runs/default/summary.json")["dropped_groups"] == 0);
}

#[test]
fn a_wrong_model_is_refused_before_any_scoring_and_only_if_it_is_granted() {
    let project = Project::tiny();
    write_rows(&project, &[json!({"completion": "a", "expect": 1})]);
    project.write("sub/empty/readme", "");
    project.write("sub/other.toml", "plugins.probe.models = true\n[models]\nentailment = 'empty'");
    project.refuses("score rows.jsonl --plugins rewards --config sub/other.toml", &["sub/empty", "config.json"]);

    project.configure("models.embedding = './gone'");
    project.succeeds("score rows.jsonl");
    for command in ["run", "score rows.jsonl", "plugin test rewards/probe.wasm --cases rows.jsonl"] {
        let line = format!("{command} --set plugins.probe.models=true");
        project.refuses(&line, &["`models.embedding`", "./gone", "no such folder"]);
    }
}

#[test]
fn wrong_settings_get_the_right_form_and_a_misplaced_key_is_not_repeated() {
    let project = vowels();
    for (line, hint) in [
        ("models.embeding = 'a'", "`embedding`"),
        ("models = 'a'", "`model`"),
        ("models.judge = 'http://a:sk-secret@localhost'", "`url`"),
        ("models.judge.retrys = 1", "`retries`"),
        ("models.judge.api_key = 'sk-secret'", "`api_key_env`"),
        ("models.judge.api_key_env = 'sk_secret'", "not the key"),
        ("models.judge.url = 'localhost:8080'", "http or https"),
        ("models.judge.url = 'http://a:sk-secret@localhost'", "`api_key_env`"),
        ("models.judge.url = 'http://localhost?key=sk-secret'", "`api_key_env`"),
        ("models.judge.max_concurrent_calls = 0", "from 1 to 64"),
        ("models.judge.timeout = 3", "\"2s\""),
    ] {
        project.write("wrong.toml", line);
        for flag in ["--config wrong.toml".to_owned(), format!("--set {}", line.replace(' ', ""))] {
            let stderr = project.exits(&format!("score rows.jsonl {flag}"), 2).stderr;
            assert!(stderr.contains(hint) && !stderr.contains("secret"), "{line}: {stderr}");
        }
    }
    project.refuses("ENGINE_MODELS__JUDGE__API_KEY=a score rows.jsonl", &["`api_key_env`"]);
    project.refuses("score rows.jsonl --set models.judge.api_key_env=ENGINE_NOT_SET", &["ENGINE_NOT_SET", "no key"]);
}
