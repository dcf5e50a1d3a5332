use crate::support::*;

#[test]
fn a_file_that_is_no_plugin_is_told_the_cause_and_the_fix() {
    let wat = |text| wat::parse_str(text).unwrap();
    let other_world = wat(r#"(component (instance $i) (export "wasi:cli/run@0.2.0" (instance $i)))"#);
    let other_version = wat(r#"(component (instance $i) (export "rollout:plugin/lifecycle@0.2.0" (instance $i)))"#);
    let unknown_import = wat(r#"(component
        (import "acme:gpu/compute" (instance (export "run" (func))))
        (instance $i) (export "rollout:plugin/lifecycle@0.1.0" (instance $i)))"#);
    for (bytes, cause, fix) in [
        (Vec::new(), "empty", "Build or copy it again"),
        (b"def reward(): pass".to_vec(), "not WebAssembly", "give the .wasm file"),
        (wat("(module)"), "core WebAssembly module", "wasm-tools component new"),
        (PROBE[..PROBE.len() / 2].to_vec(), "not a valid component", "copy it again"),
        (other_world, "wasi:cli/run@0.2.0", "plugin SDK"),
        (other_version, "lifecycle@0.2.0", "plugin SDK"),
        (unknown_import, "acme:gpu/compute", "may import"),
        (stub(""), "exports do not match", "plugin.wit"),
    ] {
        let message = load(&bytes, json!({}), ROOMY).err().unwrap().to_string();
        assert!(message.contains(cause) && message.contains(fix), "{message}");
    }
}

#[test]
fn a_sparse_heap_of_many_segments_is_compiled_as_a_large_python_plugins_is() {
    let segments: String = (0..90_000).map(|index| format!(r#"(data (i32.const {}) "a")"#, index * 256)).collect();
    let limits = Limits { memory: 64 * MIB, ..ROOMY };
    // The stub gets as far as its mistyped exports.
    let error = load(&stub(&format!("(memory 400) {segments}")), json!({}), limits).err().unwrap();
    assert!(matches!(error, LoadError::Export(_)), "{error}");
}

#[test]
fn a_plugin_that_cannot_start_fails_at_load() {
    for (config, words) in [
        (json!({"leter": "a"}), "unknown field `leter`"),
        (json!({"on_init": "fail no such level"}), "no such level"),
        (json!({"on_init": "panic no such level"}), "no such level"),
    ] {
        let message = load(&PROBE, config, ROOMY).err().unwrap().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn needs_are_checked_against_grants() {
    let folder = tempfile::tempdir().unwrap();
    let files = Grants { files: Some(folder.path().into()), ..Grants::default() };
    let both = Grants { models: Some(Arc::new(NoModels)), ..files.clone() };
    let load = |needs: &[&str], grants: &Grants| load_bare(json!({"needs": needs}), ROOMY, grants.clone());
    assert!(load(&["files", "models"], &both).is_ok());
    assert!(matches!(load(&["files"], &Grants::default()), Err(LoadError::MissingGrant(need)) if need == "files"));
    assert!(matches!(load(&["files", "models"], &files), Err(LoadError::MissingGrant(need)) if need == "models"));
    let unknown = load(&["models", "network"], &files).err().unwrap().to_string();
    assert!(unknown.contains("needs `network`") && unknown.contains("`files`, `models` and `http`"), "{unknown}");

    fs::write(folder.path().join("file"), "").unwrap();
    for name in ["file", "missing"] {
        let error = load(&[], &Grants { files: Some(folder.path().join(name)), ..Grants::default() }).err().unwrap();
        assert!(error.to_string().contains(&format!("{name} cannot be opened")), "{error}");
    }
}

#[test]
fn describe_has_no_grants_and_init_has() {
    let folder = tempfile::tempdir().unwrap();
    let grants = Grants { files: Some(folder.path().into()), models: Some(Arc::new(NoModels)), http: None };
    for (command, words) in [("entries .", "no `files` grant"), ("ls", "no folder"), ("embed a", "no `models` grant")] {
        let error = load_bare(json!({"on_describe": command}), ROOMY, grants.clone()).err().unwrap();
        assert!(error.to_string().contains(words), "{error}");
    }
    assert!(load_bare(json!({"on_init": "entries .; ls"}), ROOMY, grants).is_ok());
}

#[test]
fn a_plugin_must_export_what_it_provides() {
    let load = |provides: &[&str]| load_bare(json!({"provides": provides}), ROOMY, Grants::default());
    assert!(matches!(load(&["reusable"]), Err(LoadError::ProvidesNothing)));
    assert!(matches!(load(&["tasks"]), Err(LoadError::Export(_))));
    assert_fails(&ask(&load(&["environment"]).unwrap(), "say a"), FailureKind::Config, "no reward");
    assert_eq!(load(&["reward"]).unwrap().episode(0).reset(&task()).unwrap_err().kind, FailureKind::Config);
}

#[test]
fn a_crash_at_load_shows_what_went_to_stderr() {
    for when in ["on_describe", "on_init"] {
        let error = load_bare(json!({when: "err no such level; trap"}), ROOMY, Grants::default()).err().unwrap();
        assert!(error.to_string().contains("after it wrote: no such level"), "{error}");
    }
}
