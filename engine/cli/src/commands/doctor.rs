//! `engine doctor`: the device, and how each tuned kernel compares with its reference there.

use anyhow::{Result, ensure};
use rollout_engine::{KernelCheck, KernelStatus, check_device};

use crate::output::{print_result, report};
use crate::settings::SettingsArgs;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn execute(args: Args) -> Result<()> {
    let found = check_device(&args.settings.builder()?.build()?)?;
    for warning in &found.warnings {
        report(&format!("warning: {warning}"));
    }
    print_result(&format!("device: {}\n{}", found.device, table(&found.kernels)))?;
    let faults = count_faults(found.kernels.iter().map(|check| &check.status));
    ensure!(faults == 0, "{faults} of the checks failed. Please report this, with the table above");
    Ok(())
}

fn table(checks: &[KernelCheck]) -> String {
    let mut lines = vec![format!("{:<17}{:<10}{}", "operation", "head_dim", "result")];
    for KernelCheck { operation, head_dim, status, .. } in checks {
        lines.push(format!("{operation:<17}{head_dim:<10}{}", describe(status)));
    }
    lines.join("\n")
}

fn describe(status: &KernelStatus) -> String {
    match status {
        KernelStatus::Tuned { error, tolerance } => format!("ok: off by {error:.1e}, of {tolerance:.0e} allowed"),
        KernelStatus::Unsupported(reason) => format!("reference: {reason}"),
        KernelStatus::Faulty(fault) => format!("FAILED: {fault}"),
        other => format!("{other:?}"),
    }
}

fn count_faults<'a>(statuses: impl Iterator<Item = &'a KernelStatus>) -> usize {
    statuses.filter(|status| matches!(status, KernelStatus::Faulty(_))).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_faulty_kernel_is_a_fault() {
        let statuses = [KernelStatus::Faulty("it is off".into()), KernelStatus::Unsupported("it is odd")];
        assert_eq!(count_faults(statuses.iter()), 1);
        assert_eq!(describe(&statuses[0]), "FAILED: it is off");
    }
}
