//! Campaigns that never ran, whose truths are known. The binary's tests use them too.

use std::collections::BTreeMap;

use skvm_lab::reading::{Better, Reading};
use skvm_lab::store::{
    CampaignState, Case, CaseState, Hardware, NewCampaign, NewRun, Outline, RunHost, Store,
};

/// The cipher on which [`offload`]'s accelerator loses.
pub const GCM: &str = "AES128-GCM-SHA256";

/// A case with its runs.
pub struct MadeUp {
    pub case: Case,
    pub state: CaseState,
    pub reason: Option<String>,
    pub runs: Vec<NewRun>,
}

/// A case that is done, with a run for each of `values`. `parameters` are as `cores=1 mtu=9000`.
pub fn case(workload: &str, parameters: &str, variant: &str, values: &[f64]) -> MadeUp {
    let pairs = parameters
        .split_whitespace()
        .map(|it| it.split_once('=').unwrap());
    MadeUp {
        case: Case {
            workload: workload.to_owned(),
            parameters: BTreeMap::from_iter(pairs.map(|(name, value)| (name.into(), value.into()))),
            variant: variant.to_owned(),
            metric: Some("rate".to_owned()),
            better: Some(Better::Higher),
        },
        state: CaseState::Done,
        reason: None,
        runs: values.iter().map(|&value| run(value)).collect(),
    }
}

pub fn run(value: f64) -> NewRun {
    let mut reading = Reading::new("wrk");
    reading.set("rate", value, "1/s");
    NewRun {
        reading,
        output: format!("Requests/sec: {value}\n").into(),
        seconds: Some(2.0),
        hardware: Hardware::Real,
        site: None,
        hosts: Vec::new(),
    }
}

impl MadeUp {
    /// Adds a host whose name is its role, and that keeps `busy` of `limit` cores busy.
    pub fn on(mut self, role: &str, busy: f64, limit: f64) -> Self {
        for run in &mut self.runs {
            run.reading.set(format!("cpu[{role}]"), busy, "cores");
            run.reading
                .set(format!("cpu_limit[{role}]"), limit, "cores");
            run.hosts.push(RunHost {
                name: role.to_owned(),
                role: role.to_owned(),
                kind: "namespace".to_owned(),
                facts: "{}".to_owned(),
            });
        }
        self
    }

    pub fn ended(mut self, state: CaseState, reason: &str) -> Self {
        (self.state, self.reason) = (state, Some(reason.to_owned()));
        self
    }

    pub fn each_run(mut self, change: impl FnMut(&mut NewRun)) -> Self {
        self.runs.iter_mut().for_each(change);
        self
    }
}

/// `runs` values around `truth`, whose logarithms are normal with the deviation `noise`.
pub fn noisy(random: &mut fastrand::Rng, truth: f64, noise: f64, runs: usize) -> Vec<f64> {
    let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
    (0..runs)
        .map(|_| truth * (noise * normal()).exp())
        .collect()
}

/// Stores a campaign that is done. Its baseline is `software`, and `cores` counts its cores.
pub fn store(store: &mut Store, name: &str, cases: &[MadeUp]) -> i64 {
    let outline = Outline {
        title: "Made-up figures, for a test".to_owned(),
        baseline: "software".to_owned(),
        scale: Some("cores".to_owned()),
        ..Outline::default()
    };
    store_as(store, name, outline, cases)
}

pub fn store_as(store: &mut Store, name: &str, outline: Outline, cases: &[MadeUp]) -> i64 {
    let campaign = NewCampaign {
        name: name.to_owned(),
        plan: Some(("made-up".to_owned(), "title = \"<Made up>\"\n".to_owned())),
        digest: name.to_owned(),
        outline,
    };
    let stored = store.write(|writer| {
        let campaign = writer.add_campaign(&campaign)?;
        for it in cases {
            let case = writer.add_case(campaign, &it.case)?;
            for run in &it.runs {
                writer.add_run(case, run)?;
            }
            writer.set_case(case, it.state, it.reason.as_deref())?;
        }
        writer.set_campaign(campaign, CampaignState::Done)?;
        Ok(campaign)
    });
    stored.unwrap()
}

/// The shapes of the QuickAssist study. In `bulk` the accelerator gives 2.2 times the rate, but 0.8
/// times with [`GCM`]. In `connect` it gives 5 times, and gains nothing beyond 4 cores with ECDSA.
pub fn offload() -> Vec<MadeUp> {
    let (mut random, mut cases) = (fastrand::Rng::with_seed(7), Vec::new());
    for workload in ["bulk", "connect"] {
        for cipher in ["AES128-SHA", GCM, "ECDHE-ECDSA-AES128-SHA"] {
            for cores in [1.0, 2.0, 4.0, 8.0] {
                let (gain, used) = match (workload, cipher) {
                    ("bulk", GCM) => (0.8, cores),
                    ("bulk", _) => (2.2, cores),
                    (_, "ECDHE-ECDSA-AES128-SHA") => (5.0, f64::min(cores, 4.0)),
                    _ => (5.0, cores),
                };
                for (variant, rate, busy) in
                    [("software", cores, cores), ("qat", gain * used, used)]
                {
                    let values = noisy(&mut random, 1000.0 * rate, 0.02, 6);
                    let case = case(
                        workload,
                        &format!("cipher={cipher} cores={cores}"),
                        variant,
                        &values,
                    );
                    cases.push(
                        case.on("server", busy, cores)
                            .on("client", 0.2 * rate, 16.0),
                    );
                }
            }
        }
    }
    cases
}
