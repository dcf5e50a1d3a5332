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
            "step": step, "phase": phase, "group": 0, "sample": sample,
            "task": {"id": text, "level": text, "data": {text: format!("column {text}")}},
            "prompt": [{"role": text, "content": text}], "completion": format!("said {text}"), "reward": sample,
            "messages": (sample == 1).then(|| json!([{"role": "assistant", "content": format!("turn {text}")}])),
            "plugins": {text: {"value": 1, "metrics": {text: 1}, "note": format!("note {text}"), "error": {"message": text},
                "log": [{"level": text, "text": format!("printed {text}")}]}},
        })
    };
    write(
        "samples.jsonl",
        &[sample("eval", 0, 0), sample("train", 1, 0), sample("train", 1, 1), sample("eval", 3, 0), sample(text, 3, 0)],
    );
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
    assert!(!log.contains("Content Security Policy"), "the style sheet and the script must be allowed: {log}");
    // Older browsers leave `<` as it is when they dump an attribute.
    let marked = dom.replace("data-phase=", "aria-label=");
    let outside_attributes: String =
        marked.split("aria-label=\"").map(|part| part.split_once('"').unwrap().1).collect();
    assert!(outside_attributes.matches("<script").count() == 1 && dom.contains(">5 found, in 4 groups<"));
    for markup in ["<img", "<!--", "ran-2"] {
        assert!(!outside_attributes.contains(markup), "{markup}");
    }
    let as_text = "\"&gt;&lt;img src=x&gt;&lt;/svg&gt;&lt;/div&gt;&lt;script&gt;document.documentElement.id = 'ran-' + \
        (1 + 1)&lt;/script&gt;&amp;lt;&lt;!--<";
    for place in ["said", "turn", "note", "column", "printed"] {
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

/// Fills in the form as a reader does, and puts the replies that are then visible into the page's title.
const SEARCHES: &str = r#"<script>
document.title = [
    {}, {text: "CAT"}, {text: "cat", scope: "completion"}, {text: "answer:  cat", scope: "columns"}, {text: "boom"},
    {mark: "failed"}, {mark: "up"}, {phase: "eval"}, {leastReward: 0, mostReward: 0.5}, {firstStep: 2}, {text: "(["},
].map((values) => {
    const form = document.forms.search;
    form.reset();
    for (const [name, value] of Object.entries(values)) form.elements[name].value = value;
    form.elements.text.dispatchEvent(new Event("input", {bubbles: true}));
    const visible = [...document.querySelectorAll(".listed .body")].filter((body) => body.offsetHeight > 0);
    return visible.map((body) => body.textContent).join(",");
}).join("|");
</script></body>"#;

#[test]
fn a_reader_searches_and_filters_the_completions() {
    let project = Project::empty();
    let sample = |phase: &str, step: u32, answer: &str, completion: &str, reward: Option<f64>| {
        let error = reward.is_none().then(|| json!({"message": "Boom"}));
        let line = json!({
            "step": step, "phase": phase, "group": 0, "sample": 0, "task": {"id": "t", "data": {"answer": answer}},
            "prompt": "Name it.", "completion": completion, "reward": reward, "advantage": reward.map(|it| it - 0.5),
            "plugins": {"p": {"value": reward, "error": error}},
        });
        format!("{line}\n")
    };
    let samples = [
        sample("train", 1, "cat", "Cat", Some(1.0)),
        sample("train", 1, "cat", "dog", Some(0.0)),
        sample("train", 2, "owl", "ox", None),
        sample("eval", 2, "owl", "bobcat", Some(0.5)),
    ];
    project.write("a/samples.jsonl", samples.concat());
    project.write("a/metrics.jsonl", "");
    project.succeeds("report a");
    let page = project.read("a/report.html").replace("Content-Security-Policy", "none").replace("</body>", SEARCHES);
    project.write("driven.html", page);
    let (dom, log) = open_in_browser(&project, "driven.html");
    let found = dom.split_once("<title>").unwrap().1.split_once("</title>").unwrap().0;
    let expected = "Cat,dog,ox,bobcat|Cat,dog,bobcat|Cat,bobcat|Cat,dog|ox|ox|Cat|bobcat|dog,bobcat|ox,bobcat|";
    assert_eq!(found, expected, "{log}");
}

#[test]
fn a_run_of_the_first_release_is_drawn_with_all_its_completions() {
    let project = Project::empty();
    let run = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/run-v1");
    for name in ["config.toml", "metrics.jsonl", "samples.jsonl", "summary.json"] {
        project.write(&format!("old/{name}"), fs::read(format!("{run}/{name}")).unwrap());
    }
    project.succeeds("report old");
    let page = project.read("old/report.html");
    let all = format!("All {} completions", project.jsonl("old/samples.jsonl").len());
    assert!(page.contains(&all) && !page.contains("damaged"));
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
