//! `engine doctor`: the device, and how each tuned kernel compares with its reference there.

use anyhow::{Result, ensure};
use rollout_engine::internal::{self, Choice, Examination, Version};

use crate::settings::SettingsArgs;
use crate::{print_result, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn execute(args: Args) -> Result<()> {
    let (examinations, warning) = internal::doctor(&args.settings.builder()?.build()?)?;
    warning.inspect(|warning| report(&format!("warning: {warning}")));
    let (table, faults) = table(&examinations);
    print_result(&table)?;
    ensure!(faults == 0, "{faults} of the checks failed. Please report this, with the table above");
    Ok(())
}

/// The table, and how many of its rows are faults.
fn table(examinations: &[Examination]) -> (String, usize) {
    let (mut lines, mut faults) = (Vec::new(), 0);
    lines.push(format!("device: {}", examinations[0].device));
    lines.push(format!("{:<17}{:<10}{}", "operation", "head_dim", "result"));
    for Examination { head_dim, choices, .. } in examinations {
        for Choice { operation, version } in choices {
            let result = match version {
                Version::Tuned(verdict) => {
                    format!("ok: off by {:.1e}, of {:.0e} allowed", verdict.error, verdict.tolerance)
                }
                Version::Unsupported(reason) => format!("reference: {reason}"),
                Version::Faulty(fault) => {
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
        let choices = [Version::Faulty("it is off".into()), Version::Unsupported("it is odd")];
        let choices = choices.map(|version| Choice { operation: "norm", version }).into();
        let (table, faults) = table(&[Examination { device: "a GPU".into(), head_dim: 64, choices }]);
        assert!(faults == 1 && table.contains("FAILED: it is off"), "{table}");
    }
}
