//! `report.html`, the plots, and `engine report`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::Project;

/// The dump of a page shows `ran-2` only if this ran.
const SCRIPT: &str = "<script>document.documentElement.id = 'ran-' + (1 + 1)</script>";

/// The page's DOM once it has loaded, and the browser's log.
fn open_in_browser(project: &Project, page: &str) -> (String, String) {
    let works = |name: &&str| Command::new(name).arg("--version").output().is_ok_and(|output| output.status.success());
    let browser = ["chromium", "google-chrome", "chromium-browser"].into_iter().find(works).expect("run scripts/setup");
    // Its sandbox does not start as root, or in most containers.
    let output = Command::new(browser)
        .args(["--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--enable-logging=stderr"])
        .args(["--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"])
        .arg(format!("--user-data-dir={}", project.path("browser").display()))
        .args(["--dump-dom", &format!("file://{}", project.path(page).display())])
        .output()
        .unwrap();
    let [dom, log] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    assert!(dom.contains("</html>"), "{log}");
    (dom, log)
}

/// A run of three steps, with `text` wherever a model, a plugin or a data file can put some.
fn write_run(project: &Project, folder: &str, text: &str, after: f64) {
    let write = |name: &str, lines: &[Value]| {
        project.write(&format!("{folder}/{name}"), lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    };
    let step = |step: u32| {
        json!({
            "step": step, "reward": f64::from(step) / 4.0, "kl": 0.01, format!("rewards/{text}/mean"): 1,
            format!("plugins/{text}/m"): 1, "plugins": {text: if step < 3 { "aaaa" } else { "bbbb" }},
        })
    };
    write("metrics.jsonl", &[1, 2, 3].map(step));
    let sample = |phase: &str, step: u32, sample: u32| {
        json!({
            "step": step, "phase": phase, "group": 0, "sample": sample, "task": {"id": text, "level": text},
            "prompt": [{"role": text, "content": text}], "completion": format!("said {text}"), "reward": sample,
            "messages": (sample == 1).then(|| json!([{"role": "assistant", "content": format!("turn {text}")}])),
            "plugins": {text: {"value": 1, "metrics": {text: 1}, "note": format!("note {text}"), "error": {"message": text}}},
        })
    };
    write("samples.jsonl", &[sample("eval", 0, 0), sample("train", 1, 0), sample("train", 1, 1), sample("eval", 3, 0)]);
    let evaluation = |mean: f64| {
        let estimate = |mean: f64| json!({"mean": mean, "interval": [mean - 0.1, mean + 0.1], "tasks": 9});
        json!({
            "reward": mean, "reward_interval": [mean - 0.1, mean + 0.1], "metrics": {text: estimate(mean)},
            "levels": {text: estimate(mean), "hard": estimate(mean / 2.0)}, "pass_at_k": {"4": estimate(mean + 0.05)},
        })
    };
    let eval = json!({"before": evaluation(0.2), "after": evaluation(after)});
    write(
        "summary.json",
        &[json!({"status": "failed", "error": text, "model": text, "warnings": [text], "eval": eval})],
    );
    project
        .write(&format!("{folder}/config.toml"), format!("seed = 1\nmodel = {text:?}\nopenenv.headers.key = 'secret'"));
}

#[test]
fn a_browser_shows_hostile_text_as_text() {
    let project = Project::empty();
    write_run(&project, "a", &format!("\"><img src=x></svg></div>{SCRIPT}&lt;<!--"), 0.8);
    project.succeeds("report a");
    let (dom, log) = open_in_browser(&project, "a/report.html");
    assert!(!log.contains("Content Security Policy"), "the style sheet must be allowed: {log}");
    // Older browsers leave `<` as it is when they dump an attribute.
    let outside_attributes: String = dom.split("aria-label=\"").map(|part| part.split_once('"').unwrap().1).collect();
    for markup in ["<img", "<script", "<!--", "ran-2"] {
        assert!(!outside_attributes.contains(markup), "{markup}");
    }
    let as_text = "\"&gt;&lt;img src=x&gt;&lt;/svg&gt;&lt;/div&gt;&lt;script&gt;document.documentElement.id = 'ran-' + \
        (1 + 1)&lt;/script&gt;&amp;lt;&lt;!--<";
    for place in ["said", "turn", "note"] {
        assert!(dom.contains(&format!(">{place} {as_text}")), "{place}");
    }
    for shown in [">level hard (n=9)<", ">0.400<", "pass@4</td><td>0.250 [0.150, 0.350]", "aaaa → bbbb", ">KL<"] {
        assert!(dom.contains(shown), "{shown}");
    }
    assert!(!dom.contains("secret"));

    let tampered = project.read("a/report.html").replace("<body>", &format!("<body>{SCRIPT}"));
    project.write("tampered.html", &tampered);
    let (dom, log) = open_in_browser(&project, "tampered.html");
    assert!(!dom.contains("ran-2") && log.contains("Content Security Policy"), "{log}");
    project.write("unguarded.html", tampered.replace("Content-Security-Policy", "none"));
    assert!(open_in_browser(&project, "unguarded.html").0.contains("ran-2"));
}

#[test]
fn a_run_leaves_the_report_that_its_files_give() {
    let project = Project::tiny();
    project.succeeds("run");
    let paths = ["report.html", "reward.png", "before_after.png"].map(|name| project.path("runs/default").join(name));
    let drawn = paths.each_ref().map(|path| fs::read(path).unwrap());
    assert!(drawn[1..].iter().all(|plot| plot.starts_with(b"\x89PNG")));
    let after = project.json("runs/default/summary.json")["eval"]["after"]["reward"].as_f64().unwrap();
    let page = project.read("runs/default/report.html");
    for shown in [">finished<", "step 2 of 2", "Step 1 ·", "Step 2 ·", &format!("after</span><b>{after:.3}<")] {
        assert!(page.contains(shown), "{shown}");
    }
    paths.iter().for_each(|path| fs::remove_file(path).unwrap());
    assert_eq!(project.succeeds("report runs/default").stdout, "runs/default/report.html\n");
    assert!(paths.map(|path| fs::read(path).unwrap()) == drawn);
}

#[test]
fn a_report_that_cannot_be_written_is_a_warning() {
    let project = Project::tiny();
    project.succeeds("run");
    fs::remove_file(project.path("runs/default/report.html")).unwrap();
    project.write("runs/default/report.html/in-the-way", "");
    let stderr = project.succeeds("run --set max_steps=3").stderr;
    assert!(stderr.contains("warning: the report is not up to date: cannot write"), "{stderr}");
    assert_eq!(project.json("runs/default/summary.json")["steps"], 3);
}

#[test]
fn a_half_written_run_is_drawn() {
    let project = Project::empty();
    write_run(&project, "a", "x", 0.8);
    project.succeeds("report a");
    let whole = fs::read(project.path("a/reward.png")).unwrap();
    for name in ["a/metrics.jsonl", "a/samples.jsonl", "a/summary.json", "a/config.toml"] {
        let text = project.read(name);
        project.write(name, &text[..text.len() - 5]);
    }
    project.succeeds("report a");
    let page = project.read("a/report.html");
    for shown in [">step 2<", "said x", "summary.json is missing or damaged"] {
        assert!(page.contains(shown), "{shown}");
    }
    assert!(fs::read(project.path("a/reward.png")).unwrap() != whole);
    project.write("empty/metrics.jsonl", "");
    project.succeeds("report empty");
    assert!(project.read("empty/report.html").contains("No figures yet"));
}

#[test]
fn runs_are_compared() {
    let project = Project::empty();
    write_run(&project, "a", "small", 0.8);
    write_run(&project, "b", "<large>", 0.6);
    let expected = "\
run  status  steps  time  first  best   last ten  held out before       held out after
a    failed  3      –     0.250  0.750  0.500     0.200 [0.100, 0.300]  0.800 [0.700, 0.900]
b    failed  3      –     0.250  0.750  0.500     0.200 [0.100, 0.300]  0.600 [0.500, 0.700]
";
    assert_eq!(project.succeeds("report a b --out pages/ab.html").stdout, expected);
    let page = project.read("pages/ab.html");
    assert!(page.contains("<td>model</td><td>&quot;small&quot;</td><td>&quot;&lt;large&gt;&quot;</td>"));
    assert!(!page.contains("seed") && !project.path("a/report.html").exists());

    project.refuses("report a missing", &["missing is not a run folder"]);
    project.refuses("report a b --out pages", &["pages is a folder"]);
    project.write("b/summary.json", r#"{"format_version": 99}"#);
    project.refuses("report b", &["format 99", "newer engine"]);
}
