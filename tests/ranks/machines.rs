//! Two ranks on two made-up machines, which share a network and no files.

use std::fs;
use std::io::{BufRead, BufReader, Write, stderr};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use crate::job::{ENGINE, MPIRUN, project};
use crate::support::{PROBE, Project, column};

const ADDRESSES: [&str; 2] = ["10.77.0.1", "10.77.0.2"];

fn ip(line: &str) -> Option<String> {
    let output = Command::new("ip").args(line.split(' ')).output().ok().filter(|output| output.status.success())?;
    String::from_utf8(output.stdout).ok()
}

/// Network namespaces, joined by a cable and to nothing else.
struct Machines([String; 2]);

impl Machines {
    fn new() -> Option<Self> {
        let machines = Self([0, 1].map(|index| format!("engine-test-{}-{index}", std::process::id())));
        let [first, second] = &machines.0;
        machines.0.iter().try_for_each(|name| ip(&format!("netns add {name}")).map(drop))?;
        ip(&format!("link add cable netns {first} type veth peer name cable netns {second}")).unwrap();
        for (name, address) in machines.0.iter().zip(ADDRESSES) {
            for command in [&format!("address add {address}/24 dev cable"), "link set cable up", "link set lo up"] {
                ip(&format!("-n {name} {command}")).unwrap();
            }
        }
        Some(machines)
    }

    fn processes(&self, index: usize) -> Vec<String> {
        ip(&format!("netns pids {}", self.0[index])).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    fn engines(&self, index: usize) -> Vec<String> {
        let is_engine =
            |id: &String| fs::read_to_string(format!("/proc/{id}/comm")).is_ok_and(|name| name == "engine\n");
        self.processes(index).into_iter().filter(is_engine).collect()
    }
}

impl Drop for Machines {
    fn drop(&mut self) {
        for index in 0..2 {
            drop(Command::new("kill").arg("-KILL").args(self.processes(index)).output());
            ip(&format!("netns delete {}", self.0[index]));
        }
    }
}

#[test]
fn a_job_across_machines_swaps_a_plugin_loses_a_rank_and_resumes_with_one() {
    let Some(machines) = Machines::new() else {
        // Past the harness, which would hide it.
        return writeln!(stderr(), "skipped: making network namespaces needs root, and `ip` from iproute2").unwrap();
    };
    let project = project(Project::tiny(), "save_steps = 1\nswap_wait = '5m'\neval_tasks = 0");
    let tools = Project::empty();
    project.write("engine.toml", project.read("engine.toml").replace("eval_tasks = 3", ""));
    // Stands in for ssh. The second machine has a name of its own, and an empty folder where the project is.
    let second = &machines.0[1];
    let folder = project.path("");
    let login = format!("hostname second && mount -t tmpfs none {} && cd / && $*", folder.display());
    tools.write(
        "login",
        format!("#!/bin/sh\nshift\nexec ip netns exec {second} unshare --uts --mount sh -c \"{login}\"\n"),
    );
    fs::set_permissions(tools.path("login"), fs::Permissions::from_mode(0o755)).unwrap();

    let mut job = Command::new("ip");
    job.args(["netns", "exec", &machines.0[0]]).args(MPIRUN).args(["--host", &ADDRESSES.join(",")]);
    job.args(["--mca", "btl", "self,tcp", "--mca", "plm_rsh_agent"]).arg(tools.path("login"));
    job.args(["-n", "2", ENGINE, "run", "--steps", "100000"]).current_dir(&folder).stderr(Stdio::piped());
    let mut job = job.spawn().unwrap();
    let mut lines =
        BufReader::new(job.stderr.take().unwrap()).lines().map(Result::unwrap).inspect(|line| println!("{line}"));
    let mut await_line = |words: &str| assert!(lines.any(|line| line.contains(words)), "no {words:?}");

    await_line("| step 2/");
    let [follower] = &machines.engines(1)[..] else { panic!("the second machine must have one rank") };
    let its_folder = || fs::read_dir(format!("/proc/{follower}/root{}", folder.display())).unwrap().count();
    assert_eq!((machines.engines(0).len(), its_folder()), (1, 0));
    // The probe reports its metric under another name, so each sample shows which version scored it.
    let mut renamed = fs::read(PROBE).unwrap();
    let places = Vec::from_iter((0..renamed.len()).filter(|&at| renamed[at..].starts_with(b"share")));
    places.into_iter().for_each(|at| renamed[at..at + 5].copy_from_slice(b"sharp"));
    tools.write("probe.wasm", renamed);
    fs::copy(tools.path("probe.wasm"), project.path("rewards/next")).unwrap();
    fs::rename(project.path("rewards/next"), project.path("rewards/probe.wasm")).unwrap();
    await_line("is swapped from version");
    (0..3).for_each(|_| await_line("| step "));
    assert_eq!(its_folder(), 0);

    assert!(Command::new("kill").args(["-KILL", follower]).status().unwrap().success());
    // A job that hung would end by mpirun's time limit, and say that.
    let last_words = Vec::from_iter(lines).join("\n");
    assert!(!job.wait().unwrap().success() && last_words.contains("rank 1") && !last_words.contains("time limit"));
    assert!(machines.engines(0).is_empty());

    let done = project.jsonl("runs/default/metrics.jsonl").len();
    let said = project.succeeds(&format!("run --steps {}", done + 2)).stderr;
    assert!(said.contains("going on from") && !said.contains("damaged"), "{said}");
    let steps = project.jsonl("runs/default/metrics.jsonl");
    assert_eq!(column(&steps, "/step"), Vec::from_iter((1..=done + 2).map(serde_json::Value::from)));
    let has =
        |metric: &str| Vec::from_iter(steps.iter().map(|step| step.get(format!("plugins/probe/{metric}")).is_some()));
    let old = has("share");
    let new = has("sharp");
    assert!(old[0] && new.is_sorted() && old.iter().zip(&new).all(|(old, new)| old != new), "{old:?} {new:?}");
    assert!(steps.iter().zip(new).any(|(step, new)| new && step.get("time/reduce").is_some()));
}
