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
    let faults = count_faults(&found.kernels);
    ensure!(faults == 0, "{faults} of the checks failed. Please report this, with the table above");
    Ok(())
}

fn table(checks: &[KernelCheck]) -> String {
    let mut lines = vec![format!("{:<17}{:<10}{}", "operation", "head_dim", "result")];
    for KernelCheck { operation, head_dim, status } in checks {
        let result = match status {
            KernelStatus::Tuned { error, tolerance } => format!("ok: off by {error:.1e}, of {tolerance:.0e} allowed"),
            KernelStatus::Unsupported(reason) => format!("reference: {reason}"),
            KernelStatus::Faulty(fault) => format!("FAILED: {fault}"),
        };
        lines.push(format!("{operation:<17}{head_dim:<10}{result}"));
    }
    lines.join("\n")
}

fn count_faults(checks: &[KernelCheck]) -> usize {
    checks.iter().filter(|check| matches!(check.status, KernelStatus::Faulty(_))).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_faulty_kernel_is_a_fault() {
        let statuses = [KernelStatus::Faulty("it is off".into()), KernelStatus::Unsupported("it is odd")];
        let checks = statuses.map(|status| KernelCheck { operation: "norm", head_dim: 64, status });
        let table = table(&checks);
        assert!(count_faults(&checks) == 1 && table.contains("FAILED: it is off"), "{table}");
    }
}
