use rollout_engine::settings::Dtype;
use rollout_engine::{Decoding, Export, Generation};
use tempfile::TempDir;

use crate::support::{TINY_MODEL, letters, refused, set, tiny, train};

#[test]
fn the_merged_model_replies_as_the_adapter_does() {
    let run = TempDir::new().unwrap();
    let settings = [("learning_rate", "0.1"), ("dtype", "float32"), ("system_prompt", "Be brief.")];
    let builder = set(letters(tiny(run.path())), &settings);
    train(builder.clone()).0.unwrap();

    let report = Export::new(run.path()).dtype(Dtype::Float32).run().unwrap();
    assert_eq!(report.output_dir, run.path().join("merged"));
    assert_eq!(report.prompt_settings, ["system_prompt"]);
    assert!((report.retained_update.unwrap().share() - 1.0).abs() < 1e-3);

    let greedy = || Generation::new(builder.clone().build().unwrap(), "Say 3:").decoding(Decoding::Greedy);
    let merged = greedy().model(report.output_dir.to_str().unwrap()).run().unwrap();
    assert_eq!(merged, greedy().adapter(run.path()).run().unwrap());
    assert_ne!(merged, greedy().run().unwrap());
    refused(Export::new(run.path()).run(), "exists already");
}

#[test]
fn a_model_that_was_trained_in_full_takes_no_base() {
    let folder = TempDir::new().unwrap();
    let run = folder.path().join("run");
    train(set(letters(tiny(&run)), &[("use_peft", "false")])).0.unwrap();

    let out = folder.path().join("exported");
    let export = Export::new(run).output_dir(&out);
    refused(export.clone().base_model(TINY_MODEL).run(), "whole model");
    assert!(!out.exists());
    assert_eq!(export.run().unwrap().output_dir, out);
    assert!(out.join("config.json").is_file());
}
