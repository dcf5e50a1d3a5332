//! Choosing a device, and `engine doctor`. These hold with a GPU and without one.

use crate::support::Project;

#[test]
fn a_missing_gpu_is_an_error_before_the_model_is_looked_for() {
    let project = Project::tiny();
    project.refuses("run --set device=cuda:99 --model ./missing", &["cuda:99", "`device`"]);
    project.refuses("doctor --set device=cuda:99", &["cuda:99"]);
    project.refuses("run --set device=tpu", &["device", "\"cuda:1\""]);
    project.refuses("run --set gpu_memory_utilization=90", &["gpu_memory_utilization", "at most 1"]);
}

#[test]
fn doctor_checks_every_operation() {
    let table = Project::empty().succeeds("doctor --set device=cpu").stdout;
    assert!(table.starts_with("device: CPU") && table.matches(" ok: ").count() == 34, "{table}");
    assert!(table.contains("attention gate") && table.contains("DeltaNet"), "{table}");
}

#[test]
fn the_cpus_instructions_can_be_forced() {
    let project = Project::tiny();
    let foreign = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    project.refuses(&format!("run --set cpu_instructions={foreign}"), &["has no", "`cpu_instructions`"]);
    let forced = "--set device=cpu --set cpu_instructions=portable";
    assert!(project.succeeds(&format!("doctor {forced}")).stdout.contains("threads, portable"));
    assert!(project.succeeds(&format!("run {forced}")).stderr.contains("threads, portable"));
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_stops_as_one_of_several_ranks() {
    let project = Project::tiny();
    let launched = |variable: &str, size: &str, command: &str| {
        let mut engine = assert_cmd::Command::new(env!("CARGO_BIN_EXE_engine"));
        engine.current_dir(project.path("")).env(variable, size).arg(command).output().unwrap()
    };
    for (variable, command) in
        [("OMPI_COMM_WORLD_SIZE", "run"), ("PMI_SIZE", "eval"), ("SLURM_STEP_NUM_TASKS", "bench")]
    {
        let output = launched(variable, "8", command);
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2) && said.contains("one of 8 ranks") && said.contains("--features mpi"),
            "{said}"
        );
    }
    assert!(!project.path("runs").exists());
    assert!(launched("OMPI_COMM_WORLD_SIZE", "1", "eval").status.success());
    assert!(launched("SLURM_NTASKS", "8", "eval").status.success());
}
