//! Typed settings, set and read back.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rollout_engine::settings::{Device, LossType, OnFailure, ScoreRange, Setter, Settings, Tracker};
use rollout_engine::{Config, ConfigBuilder, JsonObject, Training};
use serde_json::json;

use crate::support::{refused, set, tiny};

fn with(
    builder: ConfigBuilder,
    assign: impl for<'a, 'b> FnOnce(&'b mut Setter<'a>) -> &'b mut Setter<'a>,
) -> ConfigBuilder {
    let assign = |settings: &mut Setter| {
        assign(settings);
    };
    builder.with(assign).unwrap()
}

fn settings_of(builder: ConfigBuilder) -> Settings {
    builder.build().unwrap().settings().clone()
}

fn from_file(folder: &Path, text: &str) -> ConfigBuilder {
    let file = folder.join("engine.toml");
    fs::write(&file, text).unwrap();
    Config::builder().file(file).unwrap()
}

#[test]
fn a_typed_value_is_the_same_as_its_text() {
    let typed = Config::builder().with(|settings| {
        settings.model("2024").loss_type(LossType::DrGrpo).beta(0.04).delta(Some(2.0)).device(Device::Cuda(1));
        settings.report_to(vec![Tracker::Wandb]).swap_wait(Duration::from_millis(90_500));
        settings.plugin("sql.v2").memory(1_234_567).on_failure(OnFailure::Value(-1.0));
        settings.openenv().range(Some(ScoreRange::new(-1.0, 4.0)));
        settings.models().embedding("mine");
        settings.judge().retries(0);
    });
    let text = [
        ("model", "2024"),
        ("loss_type", "dr_grpo"),
        ("beta", "0.04"),
        ("delta", "2"),
        ("device", "cuda:1"),
        ("report_to", "wandb"),
        ("swap_wait", "90.5s"),
        ("plugins.\"sql.v2\".memory", "1234567B"),
        ("plugins.\"sql.v2\".on_failure", "-1"),
        ("openenv.range", "[-1, 4]"),
        ("models.embedding", "mine"),
        ("models.judge.retries", "0"),
    ];
    let typed = settings_of(typed.unwrap());
    assert_eq!(json!(typed), json!(settings_of(set(Config::builder(), &text))));
    assert_eq!(typed.loss.loss_type, LossType::DrGrpo);
    assert_eq!(typed.swap_wait, Duration::from_millis(90_500));
    assert_eq!(typed.plugins["sql.v2"].memory, 1_234_567);
}

#[test]
fn a_bad_value_gets_the_error_that_its_text_gets() {
    let typed = Config::builder().with(|settings| {
        settings.top_p(2.0).beta(f64::NAN).num_generations(1).swap_wait(Duration::ZERO);
        settings.plugin("sql").range(Some(ScoreRange::new(1.0, 0.0)));
    });
    let text = [
        ("top_p", "2.0"),
        ("beta", "nan"),
        ("num_generations", "1"),
        ("swap_wait", "0s"),
        ("plugins.sql.range", "[1.0, 0.0]"),
    ];
    let expected = text.map(|(key, value)| Config::builder().set(key, value).unwrap_err().to_string());
    assert_eq!(typed.unwrap_err().to_string(), expected.join("\n"));
}

#[test]
fn a_value_that_toml_cannot_hold_is_refused_by_name() {
    let result = Config::builder().with(|settings| {
        settings.plugin("sql").config(JsonObject::from_iter([("levels".into(), json!([null]))]));
    });
    refused(result, "plugins.sql.config");
    let result = Config::builder().with(|settings| {
        settings.seed(u64::MAX);
    });
    refused(result, "seed");
}

#[test]
fn a_later_call_overrides_an_earlier_one() {
    let builder = with(set(Config::builder(), &[("beta", "0.5"), ("seed", "1")]), |it| it.beta(0.0).top_k(3).top_k(4));
    let settings = settings_of(builder.clone());
    assert_eq!((settings.loss.beta, settings.sampling.top_k, settings.seed), (0.0, 4, 1));
    assert_eq!(settings_of(set(builder, &[("beta", "0.25")])).loss.beta, 0.25);
}

#[test]
fn a_table_is_replaced_whole() {
    let kwargs = JsonObject::from_iter([("new".into(), json!(2))]);
    let builder = set(Config::builder(), &[("chat_template_kwargs.old", "1")]);
    let builder = with(builder, |it| it.chat_template_kwargs(kwargs.clone()));
    assert_eq!(settings_of(builder).policy.chat_template_kwargs, kwargs);
}

#[test]
fn an_option_can_be_unset_and_set_again() {
    let folder = tempfile::tempdir().unwrap();
    let config =
        from_file(folder.path(), "adapter = './a'\nplugins.sql = { files = 'db', weight = 2 }").build().unwrap();
    assert!(config.settings().policy.adapter.is_some());
    let unset = config.to_builder().with(|settings| {
        settings.adapter(Some("b".into())).adapter(None);
        settings.plugin("sql").files(None);
    });
    let unset = unset.unwrap();
    let settings = settings_of(unset.clone());
    assert_eq!(settings.policy.adapter, None);
    assert_eq!((&settings.plugins["sql"].files, settings.plugins["sql"].weight), (&None, 2.0));
    assert_eq!(settings_of(set(unset, &[("adapter", "c")])).policy.adapter, Some(PathBuf::from("c")));
}

#[test]
fn full_fine_tuning_has_its_own_rate_unless_one_is_given() {
    let rate = |builder| settings_of(builder).optimizer.learning_rate;
    let loras = rate(Config::builder());
    let full = with(Config::builder(), |it| it.use_peft(false));
    assert_eq!(rate(full.clone()), 2e-5);
    assert_eq!(rate(with(full, |it| it.use_peft(true))), loras);
    assert_eq!(rate(with(Config::builder(), |it| it.use_peft(false).learning_rate(loras))), loras);
    assert_eq!(rate(set(with(Config::builder(), |it| it.learning_rate(loras)), &[("use_peft", "false")])), loras);
}

#[test]
fn the_last_call_that_gives_a_length_decides() {
    let epochs = |builder| settings_of(builder).training.num_train_epochs;
    let default = Config::default().settings().training.max_steps;
    let by_epochs = with(with(Config::builder(), |it| it.max_steps(5)), |it| it.num_train_epochs(Some(2.0)));
    assert_eq!(epochs(by_epochs.clone()), Some(2.0));
    assert_eq!(epochs(with(by_epochs.clone(), |it| it.beta(0.1))), Some(2.0));
    assert_eq!(epochs(with(by_epochs.clone(), |it| it.max_steps(default))), None);
    assert_eq!(epochs(with(by_epochs, |it| it.num_train_epochs(None))), None);
    assert_eq!(epochs(with(Config::builder(), |it| it.max_steps(default).num_train_epochs(Some(2.0)))), None);
}

#[test]
fn a_typed_value_outlasts_an_edit_of_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("engine.toml");
    let weights = |weight| format!("plugins.format.weight = {weight}\nplugins.other.weight = {weight}");
    fs::write(&file, weights(1)).unwrap();
    let other = folder.path().join("other.wasm");
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/builtin/format.wasm"), &other).unwrap();
    let builder =
        tiny(&folder.path().join("run")).file(&file).unwrap().plugins(["builtin:format", other.to_str().unwrap()]);
    let builder = builder.with(|settings| {
        settings.eval_tasks(0).swap_wait(Duration::from_secs(600));
        settings.plugin("format").weight(1.0);
    });
    let mut run = Training::new(builder.unwrap().build().unwrap()).start().unwrap();
    run.step().unwrap();
    fs::write(&file, weights(3)).unwrap();
    run.finish().unwrap();
    let steps = crate::support::jsonl(&folder.path().join("run/metrics.jsonl"));
    let in_use = &steps[1]["plugin_settings"];
    assert_eq!((&in_use["format"]["weight"], &in_use["other"]["weight"]), (&json!(1.0), &json!(3.0)));
}

#[test]
fn times_and_sizes_are_read_in_every_documented_unit() {
    let plugin = |key, text| settings_of(set(Config::builder(), &[(key, text)])).plugins["p"].clone();
    let times =
        [("500ms", 500), ("1.5 s", 1500), ("90s", 90_000), ("5m", 300_000), ("5M", 300_000), ("0.5h", 1_800_000)];
    for (text, milliseconds) in times {
        assert_eq!(plugin("plugins.p.timeout", text).timeout, Duration::from_millis(milliseconds), "{text}");
    }
    let binary = [("7B", 7), ("1KiB", 1 << 10), ("256 mib", 256 << 20), ("1.5GiB", 3 << 29)];
    let decimal = [("1KB", 1000), ("100mb", 100_000_000), ("2GB", 2_000_000_000)];
    for (text, bytes) in binary.into_iter().chain(decimal) {
        assert_eq!(plugin("plugins.p.memory", text).memory, bytes, "{text}");
    }
    refused(Config::builder().set("plugins.p.memory", "'256'"), "with a unit");
}

#[test]
fn a_value_of_the_wrong_type_is_told_the_right_one() {
    for (key, text, expected) in [
        ("loss_type", "1", "loss_type = 1: invalid type: integer `1`, expected a name, as a string"),
        ("loss_type", "ppo", "expected one of `grpo`"),
        ("beta", "much", "expected a number"),
        ("stop_strings", "1", "expected a list"),
        ("loss.beta", "1", "`loss.beta` is not a setting"),
    ] {
        refused(Config::builder().set(key, text), expected);
    }
}
