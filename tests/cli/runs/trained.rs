//! Starting from an adapter, the other ways to train, and what `generate` and `export` make of the results.

use crate::support::{Project, TINY_MODEL, column, mean};

const PEFT_ADAPTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/peft-adapter");
const LEARN: &str = "--steps 30 --set learning_rate=0.01 --set num_generations=16 --set eval_tasks=0";

fn rewards(project: &Project, run: &str) -> Vec<serde_json::Value> {
    column(&project.jsonl(&format!("{run}/metrics.jsonl")), "/reward")
}

fn reply(project: &Project, flags: &str) -> String {
    project.succeeds(&format!("generate hello --max-tokens 20 --set dtype=float32 {flags}")).stdout
}

#[test]
fn each_way_to_train_learns_and_exports_what_it_learnt() {
    for (way, result) in [
        ("lora_dropout=0.1 --set lora_target_modules=all-linear", "--adapter r"),
        // With the default seed it lingers on a token that earns 0.2, and rounding decides when it leaves that.
        ("load_in_4bit=true --set seed=4", "--adapter r/adapter"),
        ("use_peft=false --set optim=adamw_8bit --set beta=0.001", "--model r/model"),
    ] {
        let project = Project::tiny();
        project.succeeds(&format!("run --out r {LEARN} --set dtype=float32 --set {way}"));
        let rewards = rewards(&project, "r");
        assert!(mean(&rewards[25..]) > mean(&rewards[..2]) + 0.3, "{way}: {rewards:?}");

        assert_eq!(project.succeeds("export r --dtype float32").stdout, "r/merged\n");
        let trained = reply(&project, result);
        assert!(trained == reply(&project, "--model r/merged") && trained != reply(&project, ""), "{way}: {trained}");
        project.refuses("export r", &["r/merged", "--out"]);
    }
}

#[test]
fn the_first_rollouts_after_loading_an_adapter_use_it() {
    let project = Project::tiny();
    // Chance decides which token a run settles on, and so how high its reward gets. In f32 the seed alone does.
    project.succeeds(&format!("run --out first {LEARN} --set dtype=float32 --set seed=6"));
    project.succeeds(&format!("run --out second {LEARN} --set adapter=first --set seed=1 --set max_steps=1"));
    let first = rewards(&project, "first");
    let second = rewards(&project, "second");
    assert!(mean(&second[..1]) > mean(&first[..2]) + 0.3, "{first:?} {second:?}");
    assert!((mean(&second[..1]) - mean(&first[28..])).abs() < 0.02, "{first:?} {second:?}");
}

#[test]
fn an_adapter_of_another_rank_is_adopted_and_is_the_reference() {
    let project = Project::tiny();
    project.succeeds(&format!("run --out r --set adapter={PEFT_ADAPTER} --set beta=0.1 --set learning_rate=0.01"));
    let kl = column(&project.jsonl("r/metrics.jsonl"), "/kl");
    assert!(kl[0] == 0.0 && kl[1].as_f64() > Some(0.0), "{kl:?}");
    assert_eq!(project.json("r/adapter/adapter_config.json")["r"], 5);
    assert!(project.read("r/config.toml").contains("lora_r = 5\n"));

    project.succeeds("export r --dtype float32");
    assert_eq!(reply(&project, "--config r/config.toml --model r/merged"), reply(&project, "--adapter r"));
}

#[test]
fn full_fine_tuning_has_a_lower_default_rate() {
    let project = Project::tiny();
    project.succeeds("run --out r --set use_peft=false");
    assert_eq!(project.jsonl("r/metrics.jsonl")[0]["learning_rate"], 2e-5);
    project.refuses("generate hello --adapter r", &["--model r/model"]);
    project.refuses("export r --model other", &["whole model"]);
    project.succeeds("export r/model --out small");
}

#[test]
fn what_cannot_be_trained_is_refused() {
    let project = Project::tiny();
    project.refuses("run --set use_peft=false --set load_in_4bit=true", &["4-bit", "use_peft"]);
    project.refuses(&format!("run --set use_peft=false --set adapter={PEFT_ADAPTER}"), &["engine export"]);
    project.refuses("run --set adapter=rewards", &["adapter_config.json"]);
    project.refuses(&format!("run --set adapter={PEFT_ADAPTER} --model {TINY_MODEL}/../tiny-qwen3"), &["tiny-llama"]);
    project.refuses("export rewards", &["adapter_config.json"]);
}

#[test]
fn the_chat_template_gets_its_arguments() {
    let project = Project::tiny();
    for file in ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"] {
        project.write(&format!("m/{file}"), std::fs::read(format!("{TINY_MODEL}/{file}")).unwrap());
    }
    project.write("m/chat_template.jinja", "{{ messages[0].content }}{% if enable_thinking %}<think>{% endif %}");
    assert!(reply(&project, "--model m --set chat_template_kwargs.enable_thinking=true").starts_with("<think>"));
    assert!(!reply(&project, "--model m --set chat_template_kwargs.enable_thinking=false").starts_with("<think>"));
}

#[cfg(target_os = "linux")]
#[test]
fn the_memory_estimate_is_within_a_quarter_of_the_peak() {
    for way in ["use_peft=true", "load_in_4bit=true --set gradient_checkpointing=true", "use_peft=false"] {
        let output = Project::empty()
            .succeeds(&format!("bench --steps 1 --prompts 1 --group 4 --set max_completion_length=16 --set {way}"));
        let estimate: f64 =
            output.stderr.split("memory: about ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        let peak = output.stdout.parse::<serde_json::Value>().unwrap()["peak_rss_mib"].as_f64().unwrap() / 1024.0;
        assert!((estimate / peak - 1.0).abs() < 0.25, "{way}: {estimate} GiB against {peak}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn max_memory_lowers_the_peak_or_refuses() {
    let project = Project::empty();
    let bench = "bench --steps 1 --prompts 1 --group 4 --prompt-tokens 700 --set max_completion_length=4";
    let peak_mib = |flags: &str| {
        let output = project.succeeds(&format!("{bench} {flags}"));
        output.stdout.parse::<serde_json::Value>().unwrap()["peak_rss_mib"].as_u64().unwrap()
    };
    let [free, capped] = ["", "--set max_memory=750MiB"].map(peak_mib);
    assert!(capped <= 750 && 750 < free, "{capped} MiB with the cap and {free} without");
    project.refuses(&format!("{bench} --set max_memory=200MiB"), &["`max_memory` has 0.20", "load_in_4bit"]);
    project.refuses(&format!("{bench} --set max_memory=4"), &["max_memory", "GiB"]);
}

#[test]
fn max_memory_changes_no_bit() {
    let project = Project::empty();
    let run = |out: &str, flags: &str| {
        let shape = "--steps 1 --set eval_tasks=0 --set prompts_per_step=2 --set max_completion_length=24";
        let output = project.succeeds(&format!("run --plugins builtin:sql --out {out} {shape} {flags}"));
        assert_ne!(project.jsonl(&format!("{out}/metrics.jsonl"))[0]["grad_norm"], 0.0);
        let adapter = std::fs::read(project.path(&format!("{out}/adapter/adapter_model.safetensors"))).unwrap();
        (output.stderr.contains("with checkpointing"), adapter)
    };
    let free = run("free", "");
    let capped = run("capped", "--set max_memory=600MiB");
    assert_eq!((free.0, capped.0), (false, true));
    assert!(free.1 == capped.1);
}
