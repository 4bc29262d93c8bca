//! `skvm lab list`.

use clap::Args;
use serde_json::json;
use skvm_lab::report;
use skvm_lab::store::Filter;

use super::Options;
use crate::failure::Failure;
use crate::output;

/// List the stored campaigns, the latest first
///
/// A campaign is one run of a plan, or one imported file. --workload, --variant, --parameter and
/// --tool must all hold of one of its cases.
#[derive(Args)]
pub struct Command {
    /// Only those with this in their name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Only those of this plan
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,
    /// Only those in this state
    #[arg(long, value_parser = ["running", "interrupted", "done"])]
    state: Option<String>,
    /// Only those with this workload
    #[arg(long, value_name = "NAME")]
    workload: Option<String>,
    /// Only those with this variant
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Only those with this parameter, or this value of it
    #[arg(long, value_name = "NAME[=VALUE]")]
    parameter: Option<String>,
    /// Only those with a run of this tool
    #[arg(long, value_name = "NAME")]
    tool: Option<String>,
    /// The most that are listed
    #[arg(long, value_name = "N", default_value_t = 50)]
    limit: u32,
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        let filter = Filter {
            name: self.name.unwrap_or_default(),
            plan: self.plan.unwrap_or_default(),
            state: self.state.unwrap_or_default(),
            workload: self.workload.unwrap_or_default(),
            variant: self.variant.unwrap_or_default(),
            parameter: self.parameter.unwrap_or_default(),
            tool: self.tool.unwrap_or_default(),
        };
        let (campaigns, has_more) = options.open()?.search(&filter, 0, self.limit)?;
        if options.json {
            return output::print_json(
                &json!({ "schema": 1, "campaigns": campaigns, "more": has_more }),
            );
        }
        output::print(report::list(&campaigns))?;
        if has_more {
            output::tell("There are more; raise --limit to list them.");
        }
        Ok(())
    }
}
