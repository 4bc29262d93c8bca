//! `skvm lab run`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use clap::Args;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use skvm_display::text::{count, printable};
use skvm_lab::analysis::Analysis;
use skvm_lab::hosts::{self, Kind, Site};
use skvm_lab::plan::{Choices, Plan};
use skvm_lab::report;
use skvm_lab::run::{self, Orders, Outcome, Outlook};

use super::progress::Progress;
use super::{Options, outlook};
use crate::failure::Failure;
use crate::output;

/// Run a plan, and report what it finds
///
/// It checks each variant's answers, and then measures the variants in random order until their
/// intervals are tight. Every server is stopped and every setting restored, however it ends. To
/// resume a campaign that was interrupted, give the same command again.
///
/// Exit status: 0 done, 1 some cases failed, 2 a mistake in the plan, 3 not finished.
#[derive(Args)]
pub struct Command {
    /// A plan's file, or one that is built in; `skvm lab plans` lists those
    plan: String,
    /// Take the plan's short form
    #[arg(long)]
    quick: bool,
    /// Only list the cases, and the time that they need
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Change a value or a key of the plan's `run` table, or choose a parameter's values, workloads or
    /// variants, as in cores=1,2 or workload=throughput; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,
    /// What to call the campaign [default: the plan's name]
    #[arg(long)]
    name: Option<String>,
    /// Run on the machines of this Ansible inventory, over OpenSSH
    #[arg(long, short, value_name = "FILE")]
    inventory: Option<PathBuf>,
    /// Use this group of the inventory; several run at the same time [default: each that has every role]
    #[arg(long, value_name = "NAME", requires = "inventory")]
    group: Vec<String>,
    /// Start anew, and resume no earlier campaign
    #[arg(long)]
    fresh: bool,
    /// Skip the cases whose programs are missing, and fetch no package
    #[arg(long)]
    no_fetch: bool,
    /// Let the plan reboot the inventory's machines into other kernel settings, each for one boot
    #[arg(long, requires = "inventory")]
    allow_reboot: bool,
    /// Decides the order of the runs [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Where to write the report [default: beside the database, as lab-NUMBER.html]
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

impl Command {
    pub(super) fn run(self, options: &Options) -> Result<(), Failure> {
        let choices = Choices {
            quick: self.quick,
            sets: self.set.clone(),
            remote: self.inventory.is_some(),
        };
        let plan = Plan::load(&self.plan, &choices)
            .map_err(|error| Failure::usage(printable(&error.to_string())))?;
        let sites = self.sites(&plan)?;
        if self.dry_run {
            return outlook::print(&Outlook::of(&plan, &sites), options.json);
        }

        let interrupted = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // At the second one we leave at once, and each host clears up by itself.
            signal_hook::flag::register_conditional_shutdown(signal, 3, Arc::clone(&interrupted))
                .and_then(|_| signal_hook::flag::register(signal, Arc::clone(&interrupted)))
                .map_err(Failure::failed)?;
        }
        let orders = Orders {
            name: self.name.as_ref().unwrap_or(&plan.name),
            inventory: self.inventory.as_deref(),
            sites: &sites,
            fresh: self.fresh,
            fetch: !self.no_fetch,
            reboot: self.allow_reboot,
            seed: self.seed.unwrap_or_else(run::random_seed),
            interrupted: &interrupted,
        };
        let (mut store, progress) = (options.create()?, Progress::new());
        let outcome = run::run(&plan, &mut store, &orders, &|event| progress.show(event));
        drop(progress);
        let outcome = outcome.map_err(|error| match error {
            run::Error::Store(error) => error.into(),
            run::Error::Running(_) => Failure::usage(error),
        })?;

        let analysis = Analysis::of(&store, outcome.campaign)?;
        match options.json {
            true => output::print_json(&analysis)?,
            false => output::print(&analysis)?,
        }
        let stem = options.db.file_stem().unwrap_or_default().display();
        let html = self.html.unwrap_or_else(|| {
            options
                .db
                .with_file_name(format!("{stem}-{}.html", outcome.campaign))
        });
        let saved = report::save_html(&store, &analysis, &html);
        if saved.is_ok() {
            output::tell(format_args!("\nThe report is in {}", html.display()));
        }
        match (
            verdict(&outcome, interrupted.load(Ordering::Relaxed)),
            saved,
        ) {
            (Err(graver), Err(error)) if graver.is_error() => {
                output::tell(format_args!("error: {error}"));
                Err(graver)
            }
            (verdict, saved) => saved.map_err(Failure::from).and(verdict),
        }
    }

    fn sites(&self, plan: &Plan) -> Result<Vec<Site>, Failure> {
        let (remote, local): (Vec<_>, Vec<_>) = plan
            .cases
            .iter()
            .flat_map(|it| &it.machines)
            .partition(|it| it.kind == Kind::Ssh);
        let roles: BTreeSet<_> = remote.iter().map(|it| it.role.as_str()).collect();
        match (&self.inventory, remote.first()) {
            (None, None) => Ok(vec![Site::default()]),
            (None, Some(host)) => Err(Failure::usage(format!(
                "the host `{}` is of kind ssh; name its machine with --inventory",
                host.name
            ))),
            (Some(_), None) => Err(Failure::usage(
                "each host of the plan has a kind other than ssh; take that away, or leave --inventory out",
            )),
            (Some(inventory), Some(_)) => {
                let mut sites = hosts::sites(inventory, &self.group, &roles)
                    .map_err(|why| Failure::usage(printable(&why)))?;
                // Groups that share this machine would disturb each other.
                if !local.is_empty() {
                    sites.truncate(1);
                }
                Ok(sites)
            }
        }
    }
}

fn verdict(outcome: &Outcome, interrupted: bool) -> Result<(), Failure> {
    let list = |items: &[String]| printable(&items.join("; "));
    if !outcome.leftovers.is_empty() {
        Err(Failure::failed(list(&outcome.leftovers)))
    } else if outcome.pending > 0 {
        let why = if interrupted {
            "interrupted".to_owned()
        } else {
            list(&outcome.losses)
        };
        let left = count(outcome.pending, "case");
        Err(Failure::failed(format!(
            "{why}. With {left} to go, the same command resumes the campaign"
        )))
    } else if outcome.failed > 0 {
        Err(Failure::found())
    } else if outcome.done == 0 {
        Err(Failure::failed(
            "every case was skipped; the report says why",
        ))
    } else {
        Ok(())
    }
}
