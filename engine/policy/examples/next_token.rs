//! `next_token ADAPTER` reads JSON from standard input: a list of contexts, each with candidates for its next token.
//! It prints each candidate's log-prob, computed in f32. `tests/oracles/check_adapter.py` compares them with PEFT's.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs, io};

use rollout_policy::{Architecture, Lora, ModelFiles, Policy, PolicyOptions, Precision, Projection, Sequence};
use serde::Deserialize;

#[derive(Deserialize)]
struct AdapterConfig {
    base_model_name_or_path: String,
    r: usize,
    lora_alpha: f32,
    target_modules: Vec<String>,
}

#[derive(Deserialize)]
struct Query {
    context: Vec<u32>,
    candidates: Vec<u32>,
}

fn main() -> Result<(), Box<dyn Error>> {
    let adapter = PathBuf::from(env::args_os().nth(1).ok_or("usage: next_token ADAPTER < queries.json")?);
    let config: AdapterConfig = serde_json::from_slice(&fs::read(adapter.join("adapter_config.json"))?)?;
    let queries: Vec<Query> = serde_json::from_reader(io::stdin().lock())?;

    let files = ModelFiles::locate(&config.base_model_name_or_path)?;
    let architecture = Architecture::read(&files)?;
    let targeted = |projection: &Projection| config.target_modules.iter().any(|name| name == projection.name());
    let targets = Projection::ALL.into_iter().filter(targeted).collect();
    let options = PolicyOptions {
        precision: Precision::F32,
        threads: 0,
        lora: Lora { rank: config.r, alpha: config.lora_alpha, targets },
        seed: 0,
    };
    let mut policy = Policy::load(architecture, &files.weights(&|_, _| ())?, &options)?;
    policy.load_adapter(&adapter)?;

    let mut distributions = Vec::new();
    for Query { context, candidates } in queries {
        // The policy scores given tokens only, so each candidate is a sequence. They all share the context.
        let mask = Vec::from_iter((0..=context.len()).map(|position| position == context.len()));
        let candidates = Vec::from_iter(candidates.iter().map(|&token| [&context[..], &[token]].concat()));
        let sequences = Vec::from_iter(candidates.iter().map(|tokens| Sequence { tokens, mask: &mask }));
        distributions.push(policy.forward(&sequences, 1.0)?.log_probs().concat());
    }
    println!("{}", serde_json::to_string(&distributions)?);
    Ok(())
}
