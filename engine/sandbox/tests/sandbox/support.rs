pub use std::{
    fs,
    sync::{Arc, LazyLock},
    thread,
    time::Duration,
};

pub use rollout_sandbox::*;
pub use serde_json::{Value, json};

pub static SANDBOX: LazyLock<Sandbox> = LazyLock::new(|| Sandbox::new().unwrap());
pub static PROBE: LazyLock<Vec<u8>> = LazyLock::new(|| guest("probe"));
pub static BARE: LazyLock<Vec<u8>> = LazyLock::new(|| guest("bare"));

fn guest(name: &str) -> Vec<u8> {
    fs::read(format!("{}/../../target/guests/{name}.wasm", env!("CARGO_MANIFEST_DIR")))
        .expect("run scripts/build-guests")
}

pub const MIB: u64 = 1 << 20;
/// Enough time for a busy machine.
pub const ROOMY: Limits = Limits {
    timeout: Duration::from_secs(60),
    memory: 16 * MIB,
    models_timeout: Duration::from_secs(60),
    http_timeout: Duration::from_secs(60),
    python_work: 500.0,
};
pub const HURRIED: Limits = Limits { timeout: Duration::from_millis(500), ..ROOMY };

pub fn load(bytes: &[u8], config: Value, limits: Limits) -> Result<Plugin, LoadError> {
    SANDBOX.load(bytes, config.as_object().unwrap(), limits, Default::default())
}

pub fn probe(config: Value, limits: Limits) -> Plugin {
    load(&PROBE, config, limits).unwrap()
}

pub fn task() -> Task {
    Task::new("1", Prompt::Text("prompt".into()))
}

pub fn ask_all(plugin: &Plugin, commands: &[&str]) -> Vec<Outcome> {
    plugin.evaluate(&task(), &commands.iter().map(|command| Rollout::reply(*command)).collect::<Vec<_>>())
}

pub fn ask(plugin: &Plugin, command: &str) -> Outcome {
    ask_all(plugin, &[command]).remove(0)
}

#[track_caller]
pub fn assert_fails(outcome: &Outcome, kind: FailureKind, words: &str) {
    let failure = outcome.failure().unwrap_or_else(|| panic!("no failure: {outcome:?}"));
    assert!(failure.kind == kind && failure.message.contains(words), "{failure}");
}

pub fn values(outcomes: &[Outcome]) -> Vec<Option<f64>> {
    outcomes.iter().map(Outcome::value).collect()
}

/// A component whose `lifecycle` has the right names and the wrong types, around a module that also holds `items`.
pub fn stub(items: &str) -> Vec<u8> {
    wat::parse_str(format!(
        r#"(component
            (core module $module (func (export "nothing")) {items})
            (core instance $core (instantiate $module))
            (func $nothing (canon lift (core func $core "nothing")))
            (instance $lifecycle (export "describe" (func $nothing)) (export "init" (func $nothing)))
            (export "rollout:plugin/lifecycle@0.1.0" (instance $lifecycle)))"#
    ))
    .unwrap()
}

pub fn load_bare(config: Value, limits: Limits, grants: Grants) -> Result<Plugin, LoadError> {
    SANDBOX.load(&BARE, config.as_object().unwrap(), limits, grants)
}

pub fn bare(limits: Limits) -> Plugin {
    load_bare(json!({}), limits, Grants::default()).unwrap()
}

/// What the bare guest answers.
#[track_caller]
pub fn answer(plugin: &Plugin, commands: &str) -> String {
    ask(plugin, commands).result.unwrap().note.unwrap()
}

pub fn lines(log: &[LogLine]) -> Vec<String> {
    log.iter().map(ToString::to_string).collect()
}
