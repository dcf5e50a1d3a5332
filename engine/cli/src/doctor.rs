//! `engine doctor`: the device, and how each tuned kernel compares with its reference there.

use anyhow::{Result, ensure};
use rollout_engine::internal::{self, KernelChoice, KernelReport, KernelStatus};

use crate::settings::SettingsArgs;
use crate::{print_result, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn execute(args: Args) -> Result<()> {
    let (reports, warning) = internal::doctor(&args.settings.builder()?.build()?)?;
    warning.inspect(|warning| report(&format!("warning: {warning}")));
    let (table, faults) = table(&reports);
    print_result(&table)?;
    ensure!(faults == 0, "{faults} of the checks failed. Please report this, with the table above");
    Ok(())
}

/// The table, and how many of its rows are faults.
fn table(reports: &[KernelReport]) -> (String, usize) {
    let (mut lines, mut faults) = (Vec::new(), 0);
    lines.push(format!("device: {}", reports[0].device));
    lines.push(format!("{:<17}{:<10}{}", "operation", "head_dim", "result"));
    for KernelReport { head_dim, choices, .. } in reports {
        for KernelChoice { operation, status } in choices {
            let result = match status {
                KernelStatus::Tuned(comparison) => {
                    format!("ok: off by {:.1e}, of {:.0e} allowed", comparison.error, comparison.tolerance)
                }
                KernelStatus::Unsupported(reason) => format!("reference: {reason}"),
                KernelStatus::Faulty(fault) => {
                    faults += 1;
                    format!("FAILED: {fault}")
                }
            };
            lines.push(format!("{operation:<17}{head_dim:<10}{result}"));
        }
    }
    (lines.join("\n"), faults)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_faulty_kernel_is_a_fault() {
        let choices = [KernelStatus::Faulty("it is off".into()), KernelStatus::Unsupported("it is odd")];
        let choices = choices.map(|status| KernelChoice { operation: "norm", status }).into();
        let (table, faults) = table(&[KernelReport { device: "a GPU".into(), head_dim: 64, choices }]);
        assert!(faults == 1 && table.contains("FAILED: it is off"), "{table}");
    }
}
