//! Tells what a run will need, and what to change if that is too much.

use rollout_policy::{Architecture, Checkpointing, MemoryBudgets, MemoryEstimate, MemoryKind, PolicyOptions, Workload};
use rustix::process::{Resource, getrlimit, setrlimit};
use sysinfo::{
    CGroupLimits, MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System, get_current_pid,
};

use crate::config::{HardwareSettings, Optimizer, Settings};
use crate::events::{Event, Subscribers};
use crate::{Error, Result};

/// Left out of the budgets, for what a step takes beside its tensors: plugins, tasks, and the allocator's freed blocks.
const RESERVE_BYTES: usize = 256 << 20;
/// What an instance of a small environment in Python comes to. Each episode that is under way has its own.
const EPISODE_BYTES: usize = 8 << 20;

/// In bytes.
pub(super) struct MemoryBudget {
    pub total: usize,
    /// With what this process has taken already.
    pub free: usize,
    /// That part: the program, the tokenizer, the plugins and the data.
    pub process: usize,
}

impl MemoryBudget {
    /// The ranks of a machine share its memory, and are taken to have a GPU each.
    pub fn of(options: &PolicyOptions, hardware: &HardwareSettings) -> Result<Self> {
        if let Some(gpu) = &options.gpu {
            let memory = gpu.driver.memory().map_err(rollout_policy::Error::from)?;
            let allowed = (memory.total as f64 * gpu.memory_share) as usize;
            return Ok(Self { total: memory.total, free: memory.free.min(allowed), process: 0 });
        }
        let mut system =
            System::new_with_specifics(RefreshKind::nothing().with_memory(MemoryRefreshKind::everything()));
        let (process, limits) = own_process(&mut system).unwrap_or_default();
        let mut total = system.total_memory() + system.total_swap();
        let mut available = system.available_memory();
        // Slurm and systemd limit the process's own cgroup. In a container, its path may lead nowhere.
        if let Some(container) = limits.or_else(|| system.cgroup_limits()) {
            total = total.min(container.total_memory);
            // Its own figure for free memory counts cached files as taken.
            available = available.min(container.total_memory.saturating_sub(container.rss));
        }
        let ranks = hardware.placement.local_ranks as u64;
        let cap = hardware.max_memory.unwrap_or(u64::MAX);
        Ok(Self {
            total: (total / ranks).min(cap) as usize,
            free: (available / ranks + process).min(cap) as usize,
            process: process as usize,
        })
    }

    /// Half of what the weights leave, since the data is still to be read.
    pub fn for_sampling(&self, architecture: &Architecture, options: &PolicyOptions) -> MemoryBudgets {
        let weights = MemoryEstimate::frozen_weights(architecture, options);
        MemoryBudgets::on_host(self.free.saturating_sub(self.process + weights) / 2)
    }
}

/// Its resident bytes, and the limits of its cgroup and of those above it.
fn own_process(system: &mut System) -> Option<(u64, Option<CGroupLimits>)> {
    let pid = get_current_pid().ok()?;
    // sysinfo raises this limit, which is the embedding program's to set.
    let open_files = getrlimit(Resource::Nofile);
    let wanted = ProcessRefreshKind::nothing().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, wanted);
    setrlimit(Resource::Nofile, open_files).ok();
    system.process(pid).map(|process| (process.memory(), process.cgroup_limits()))
}

/// Gives up the activation cache and then switches checkpointing on, if the step needs that to fit, and refuses one
/// that cannot fit.
pub(super) fn plan(
    architecture: &Architecture,
    options: &mut PolicyOptions,
    settings: &Settings,
    prompt_tokens: Option<usize>,
    budget: &MemoryBudget,
    subscribers: &mut Subscribers,
) -> Result<()> {
    let longest_episode = settings.environment.max_episode_tokens.min(architecture.max_positions);
    let work = Workload {
        prompts: settings.training.prompts_per_step.div_ceil(settings.hardware.placement.ranks),
        group_size: settings.training.num_generations,
        rounds: 1 + settings.training.max_resamples,
        prompt_tokens: prompt_tokens.unwrap_or(0),
        completion_tokens: prompt_tokens.map_or(longest_episode, |_| settings.sampling.max_completion_length),
        max_sequences: settings.hardware.chosen_max_sequences(),
        micro_batch_tokens: settings.hardware.micro_batch_tokens,
        moments_in_8bit: settings.optimizer.optim == Optimizer::AdamW8Bit,
        has_reference: settings.loss.beta > 0.0,
    };
    let is_on_device = options.capabilities().memory == MemoryKind::Device;
    let live_episodes = settings.hardware.max_live_episodes().min(work.prompts.saturating_mul(work.group_size));
    let episodes = if prompt_tokens.is_none() && !is_on_device { live_episodes * EPISODE_BYTES } else { 0 };
    let process = budget.process;
    let place = match settings.hardware.max_memory {
        _ if is_on_device => "the GPU",
        Some(cap) if cap as usize == budget.total => "`max_memory`",
        _ => "this machine",
    };
    let MemoryEstimate { weights, training, .. } = MemoryEstimate::of(architecture, options, &work, budget.free)?;
    // The allocator rounds blocks up and leaves gaps between them, which comes to about a tenth of all but the weights.
    let resident = |bytes: usize| process + episodes + bytes + if is_on_device { 0 } else { (bytes - weights) / 10 };
    let left = budget.free.saturating_sub(process + episodes + weights + training);
    options.host_budgets = MemoryBudgets::on_host(left - RESERVE_BYTES.min(left / 2));
    let mut estimate = MemoryEstimate::of(architecture, options, &work, budget.free)?;
    if resident(estimate.upper_bound()) > budget.free {
        options.host_budgets.activation_cache = 0;
        estimate = MemoryEstimate::of(architecture, options, &work, budget.free)?;
    }
    if resident(estimate.peak()) > budget.free && options.checkpointing == Checkpointing::Auto {
        options.checkpointing = Checkpointing::On;
        estimate = MemoryEstimate::of(architecture, options, &work, budget.free)?;
    }
    let peak = gib(resident(estimate.peak()));
    let least = gib(process + estimate.minimum());
    let free = gib(budget.free);
    let total = gib(budget.total);
    let weights = gib(estimate.weights);
    let training = gib(estimate.training);
    let sampling = gib(estimate.sampling);
    let pass = gib(estimate.pass);
    let checkpointing = if estimate.checkpoints { " with checkpointing" } else { "" };
    let most = gib(resident(estimate.upper_bound()));
    let with_cache = if most == peak { String::new() } else { format!("; up to {most} where activations are cached") };
    let program = if is_on_device { String::new() } else { format!("program and data {}, ", gib(process)) };
    let program = if episodes == 0 { program } else { format!("{program}episodes {}, ", gib(episodes)) };
    let MemoryEstimate { sequences, pass_tokens, .. } = estimate;
    // On the CPU they do not follow the memory.
    let sizes = if is_on_device {
        format!("; max_concurrent_sequences {sequences}, micro_batch_tokens {pass_tokens}")
    } else {
        String::new()
    };
    let bound = if prompt_tokens.is_some() { "about" } else { "up to" };
    subscribers.emit(&Event::Note(&format!(
        "memory: {bound} {peak} GiB of {free} free ({program}weights {weights}, optimiser {training}, then sampling {sampling} or \
         a training pass {pass}{checkpointing}){with_cache}{sizes}"
    )));

    let length = if prompt_tokens.is_some() { "shorter completions" } else { "a lower `max_episode_tokens`" };
    let advice = advice(architecture, settings, length, process > estimate.peak());
    if process + estimate.minimum() > budget.total {
        return Err(Error::bad_model(format!(
            "this run needs at least {least} GiB, and {place} has {total}. {advice}"
        )));
    }
    if resident(estimate.peak()) > budget.free {
        let shortage = if is_on_device {
            format!(
                "`gpu_memory_utilization` and other programs leave it {free} of the GPU's {total}. Raise that, or lower"
            )
        } else {
            format!("{place} has {free} free. Lower")
        };
        subscribers.emit(&Event::Warning(&format!(
            "this run may need {peak} GiB, and {shortage} `micro_batch_tokens` and `max_concurrent_sequences`. {advice}"
        )));
    }
    Ok(())
}

fn advice(architecture: &Architecture, settings: &Settings, length: &str, is_mostly_data: bool) -> String {
    if is_mostly_data {
        return "Most of that is the program and its data. Give it more memory, or fewer rows or columns".into();
    }
    let is_quantised = settings.policy.load_in_4bit || architecture.stored_in_4bit;
    let changes = [
        (!settings.policy.use_peft, "use_peft = true"),
        (settings.policy.use_peft && !is_quantised, "load_in_4bit = true"),
        (settings.optimizer.optim != Optimizer::AdamW8Bit, "optim = \"adamw_8bit\""),
        (settings.hardware.gradient_checkpointing == Some(false), "gradient_checkpointing = true"),
    ];
    let changes: String =
        changes.iter().filter(|(helps, _)| *helps).map(|(_, change)| format!("`{change}`, ")).collect();
    format!("Try {changes}{length}, or a smaller `model`")
}

fn gib(bytes: usize) -> String {
    format!("{:.2}", bytes as f64 / f64::from(1 << 30))
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use rollout_policy::{Lora, Method, ModelFiles, Precision, Projection};

    use super::*;

    /// What is said of the quickstart on a machine with this many MiB, and whether checkpointing is switched on.
    fn planned(total: usize, free: usize) -> (Result<()>, String, Checkpointing) {
        planned_with(Settings::default(), total, free)
    }

    fn planned_with(settings: Settings, total: usize, free: usize) -> (Result<()>, String, Checkpointing) {
        planned_for(settings, Some(100), total, free)
    }

    fn planned_for(
        settings: Settings,
        prompt_tokens: Option<usize>,
        total: usize,
        free: usize,
    ) -> (Result<()>, String, Checkpointing) {
        let architecture = Architecture::read(&ModelFiles::locate(&settings.policy.model).unwrap()).unwrap();
        let lora = Lora { rank: 16, alpha: 32.0, targets: Projection::ALL.to_vec() };
        let mut options = PolicyOptions::new(Method::Lora(lora), Precision::Bf16);
        let (sender, said) = channel();
        let mut subscribers = Subscribers::of(move |event| sender.send(format!("{event:?}")).unwrap());
        let budget = MemoryBudget { total: total << 20, free: free << 20, process: 150 << 20 };
        let outcome = plan(&architecture, &mut options, &settings, prompt_tokens, &budget, &mut subscribers);
        (outcome, said.try_iter().collect(), options.checkpointing)
    }

    #[test]
    fn sampling_leaves_room_for_the_process_and_the_weights() {
        let model = ModelFiles::locate(&Settings::default().policy.model).unwrap();
        let options = PolicyOptions::new(Method::Frozen, Precision::Bf16);
        let budget = MemoryBudget { total: 32 << 30, free: 21_000 << 20, process: 20_000 << 20 };
        // The weights take 257 MiB of the 1,000.
        assert_eq!(budget.for_sampling(&Architecture::read(&model).unwrap(), &options).kv_cache >> 20, 148);
    }

    #[test]
    fn the_episodes_under_way_are_counted() {
        for (settings, share) in
            [("", "0.25"), ("num_generations = 64", "1.00"), ("max_concurrent_sequences = 4", "0.06")]
        {
            let (_, said, _) = planned_for(Settings::with(settings), None, 30_000, 30_000);
            assert!(said.contains(&format!("episodes {share}, ")), "{said}");
        }
    }

    #[test]
    fn less_memory_brings_checkpointing_then_a_warning_then_a_refusal() {
        let (outcome, said, checkpointing) = planned(8000, 4000);
        assert!(outcome.is_ok() && checkpointing == Checkpointing::Auto && !said.contains("Warning"), "{said}");
        let in_chunks = |free| planned_with(Settings::with("prompts_per_step = 32"), 8000, free);
        let [roomy, tight] = [5000, 2000].map(|free| {
            let (outcome, said, checkpointing) = in_chunks(free);
            assert!(outcome.is_ok() && checkpointing == Checkpointing::Auto, "{said}");
            let (with_cache, _) = said.split_once(" where activations are cached").expect(&said);
            with_cache.rsplit(' ').next().unwrap().parse::<f64>().unwrap() * 1024.0
        });
        assert!(tight < 2000.0 - 256.0 && (2000.0..5000.0).contains(&roomy), "{tight} and {roomy} MiB");
        let (outcome, said, _) = in_chunks(600);
        assert!(outcome.is_ok() && !said.contains("activations"), "{said}");
        let (outcome, said, checkpointing) = planned(8000, 1400);
        assert!(outcome.is_ok() && checkpointing == Checkpointing::Auto && !said.contains("Warning"), "{said}");
        let (outcome, said, _) = planned(8000, 800);
        assert!(outcome.is_ok() && said.contains("with checkpointing") && !said.contains("Warning"), "{said}");
        let (outcome, said, checkpointing) = planned(8000, 500);
        assert_eq!(checkpointing, Checkpointing::On);
        assert!(outcome.is_ok() && said.contains("Warning") && said.contains("load_in_4bit"), "{said}");
        let refusal = planned(300, 300).0.unwrap_err();
        assert!(refusal.is_input() && refusal.to_string().contains("load_in_4bit"), "{refusal}");
    }

    #[test]
    fn data_that_leaves_no_room_for_the_model_is_refused_and_named() {
        let settings = Settings::default();
        let architecture = Architecture::read(&ModelFiles::locate(&settings.policy.model).unwrap()).unwrap();
        let mut options = PolicyOptions::new(Method::Frozen, Precision::Bf16);
        let budget = MemoryBudget { total: 4096 << 20, free: 4096 << 20, process: 4000 << 20 };
        let refusal = plan(&architecture, &mut options, &settings, Some(100), &budget, &mut Subscribers::default());
        let message = refusal.unwrap_err().to_string();
        assert!(message.contains("at least 4.") && message.contains("fewer rows"), "{message}");
    }
}
