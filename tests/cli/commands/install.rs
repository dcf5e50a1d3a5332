//! What an installed binary has to do alone, and what is shipped with it. `scripts/release-check install` installs one.

use std::fs;
use std::path::{Component, Path, PathBuf};

use assert_cmd::Command;

use crate::support::{Project, TINY_MODEL};

const ENGINE: &str = env!("CARGO_BIN_EXE_engine");
const REPOSITORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

#[track_caller]
fn stdout_of(command: &mut Command) -> String {
    String::from_utf8(command.assert().success().get_output().stdout.clone()).unwrap()
}

#[test]
fn trains_with_nothing_on_the_path() {
    let project = Project::empty();
    let alone = |line: &str| {
        let mut command = Command::new(ENGINE);
        command.env_clear().env("PATH", "").env("HOME", project.path("home")).current_dir(project.path(""));
        stdout_of(command.args(line.split_whitespace()))
    };
    alone("init .");
    alone(&format!(
        "run --model {TINY_MODEL} --steps 1 --set eval_tasks=0 --set max_completion_length=4 --set plugins.sql.timeout=60s"
    ));

    assert_eq!(project.json("runs/default/summary.json")["status"], "finished");
    assert_eq!(project.jsonl("runs/default/metrics.jsonl")[0]["rewards/sql/failures"], 0.0);
    assert!(project.path("runs/default/adapter/adapter_model.safetensors").is_file());
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let project = Project::empty();
    project.write("engine.bash", project.succeeds("completions bash").stdout);
    let complete = |words: &str| {
        let script = format!(
            r#"source ./engine.bash; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _engine engine "${{COMP_WORDS[COMP_CWORD]}}" "${{COMP_WORDS[COMP_CWORD - 1]}}"; echo -n "${{COMPREPLY[*]}}""#
        );
        stdout_of(Command::new("bash").args(["-c", &script]).current_dir(project.path("")))
    };
    assert_eq!(complete("engine doc"), "doctor");
    assert_eq!(complete("engine plugin ins"), "inspect");
    assert_eq!(complete("engine run --fre"), "--fresh");
    assert_eq!(complete("engine init --recipe ori"), "origami");
}

#[test]
fn each_shell_gets_its_own_completions() {
    let project = Project::empty();
    let shells = [
        ("zsh", "#compdef engine"),
        ("fish", "complete -c engine"),
        ("powershell", "Register-ArgumentCompleter"),
        ("elvish", "edit:completion:arg-completer[engine]"),
    ];
    for (shell, mark) in shells {
        let script = project.succeeds(&format!("completions {shell}")).stdout;
        assert!(script.contains(mark) && script.contains("recipe"), "{shell}: {script}");
    }
    project.refuses("completions csh", &["csh", "bash"]);
}

#[test]
fn a_release_archive_holds_a_working_engine() {
    let project = Project::empty();
    let mut script = Command::new(format!("{REPOSITORY}/scripts/release-archives"));
    let archive = stdout_of(script.args(["--engine", ENGINE, "--out", "."]).current_dir(project.path("")));
    let archive = archive.trim();
    let folder = archive.trim_end_matches(".tar.gz");
    assert!(folder.starts_with(concat!("./rollout-engine-", env!("CARGO_PKG_VERSION"), "-")), "{archive}");

    let unpack =
        format!("sha256sum --quiet --check {archive}.sha256 && tar -xf {archive} && {folder}/engine completions zsh");
    let completions = stdout_of(Command::new("sh").args(["-c", &unpack]).current_dir(project.path("")));
    assert_eq!(project.read(&format!("{folder}/completions/_engine")), completions);
    assert!(project.read(&format!("{folder}/README.md")).contains("engine init"));
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// Such a crate builds in the checkout, and not from its package.
#[test]
fn no_crate_embeds_a_file_from_outside_itself() {
    let mut embedded = 0;
    for name in ["cli", "core", "kernels", "policy", "sandbox"] {
        let folder = Path::new(REPOSITORY).join("engine").join(name);
        for source in sources(&folder.join("src")) {
            let depth = source.strip_prefix(&folder).unwrap().components().count() - 1;
            let text = fs::read_to_string(&source).unwrap();
            for rest in ["include_str!(\"", "include_bytes!(\""].iter().flat_map(|call| text.split(call).skip(1)) {
                let path = rest.split('"').next().unwrap();
                let climbs = Path::new(path).components().filter(|part| *part == Component::ParentDir).count();
                assert!(climbs <= depth, "{} embeds {path}: link to it from within the crate", source.display());
                embedded += 1;
            }
        }
    }
    assert!(embedded > 0);
}
