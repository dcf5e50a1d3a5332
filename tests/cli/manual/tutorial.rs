//! Follows `docs/tutorial.md` as a reader would, with the tiny model and two steps in place of the real ones.

use std::fs;
use std::path::Path;

use assert_cmd::Command;
use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag};

use super::REPOSITORY;
use crate::support::{Project, TINY_MODEL, column};

/// What the numbered steps of the tutorial tell the reader to do, and what they say is printed.
#[derive(Default)]
struct Steps {
    script: String,
    outputs: Vec<String>,
}

impl Steps {
    /// An `sh` block holds commands and a `text` block their output. Any other is the file that was named last.
    fn read() -> Self {
        let page = fs::read_to_string(format!("{REPOSITORY}/docs/tutorial.md")).unwrap();
        let (_, numbered) = page.split_once("\n## 1.").unwrap();
        let mut steps = Self::default();
        let mut file = String::new();
        let mut events = Parser::new(numbered);
        while let Some(event) = events.next() {
            match event {
                Event::Code(name) => file = name.to_string(),
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    let Some(Event::Text(block)) = events.next() else { panic!("an empty block") };
                    match &*language {
                        "sh" => steps.script.push_str(&block),
                        "text" => steps.outputs.push(block.to_string()),
                        _ => steps.script.push_str(&format!("cat > {file} <<'END'\n{block}END\n")),
                    }
                }
                _ => {}
            }
        }
        steps
    }
}

#[test]
fn the_tutorial_goes_from_a_csv_to_an_exported_model() {
    let steps = Steps::read();
    let project = Project::empty();
    let script = format!("PATH=$1:$PATH\n{}", steps.script);
    let engine_folder = Path::new(env!("CARGO_BIN_EXE_engine")).parent().unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-e", "-c", &script, "bash"]).arg(engine_folder).current_dir(project.path(""));
    shell.env("ENGINE_MODEL", TINY_MODEL).env("ENGINE_MAX_STEPS", "2").env("ENGINE_EVAL_TASKS", "2");
    let printed = String::from_utf8(shell.assert().success().get_output().stdout.clone()).unwrap();

    // The data and the scores of the ready-made replies do not depend on the model.
    for output in &steps.outputs[..2] {
        assert!(printed.contains(output), "{output} in: {printed}");
    }
    assert_eq!(project.json("dates/runs/default/summary.json")["status"], "finished");
    let metrics = project.jsonl("dates/runs/default/metrics.jsonl");
    assert_eq!(column(&metrics, "/rewards~1iso_date~1failures"), [0.0, 0.0]);
    assert!(project.path("dates/runs/default/merged/model.safetensors").exists());
}
