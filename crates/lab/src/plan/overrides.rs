//! What `[quick]` and `--set` change in a plan.

use std::collections::BTreeSet;

use super::schema::{Document, Many, Scalar, Settings};

/// What the command line says about a plan.
#[derive(Clone, Debug, Default)]
pub struct Choices {
    /// Whether to take its quick form.
    pub quick: bool,
    /// Each a name and its new value, or its values between commas.
    pub sets: Vec<(String, String)>,
    /// Whether a host that has no `kind` is a machine of an inventory.
    pub remote: bool,
}

/// The keys of `[run]`.
pub(super) fn settings(run: &Settings) -> toml::Table {
    toml::Table::try_from(run).expect("the settings are numbers")
}

impl Choices {
    pub(super) fn apply(&self, plan: &mut Document) -> Result<(), String> {
        let quick = std::mem::take(&mut plan.quick);
        let mut changes = Vec::new();
        // It is applied to a copy too, so that a mistake in it shows at once.
        for (name, values) in quick {
            set(&mut plan.clone(), &name, &values)
                .map_err(|why| format!("[quick] {name}: {why}"))?;
            if self.quick && self.sets.iter().all(|set| set.0 != name) {
                changes.push((format!("[quick] {name}"), name, values.to_vec()));
            }
        }
        for (name, text) in &self.sets {
            let place = format!("--set {name}");
            let values = parse(plan, name, text).map_err(|why| format!("{place}: {why}"))?;
            changes.push((place, name.clone(), values));
        }
        // A workload or variant that is left out takes its own names with it.
        changes.sort_by_key(|change| matches!(change.1.as_str(), "workload" | "variant"));
        for (place, name, values) in changes {
            set(plan, &name, &values).map_err(|why| format!("{place}: {why}"))?;
        }
        Ok(())
    }
}

fn constants(plan: &Document) -> impl Iterator<Item = (&String, &Scalar)> {
    let of_workloads = plan.workload.iter().flat_map(|it| &it.values);
    let of_variants = plan.variant.iter().flat_map(|it| &it.values);
    plan.values.iter().chain(of_workloads).chain(of_variants)
}

fn parameters(plan: &Document) -> impl Iterator<Item = (&String, &Many<Scalar>)> {
    plan.matrix
        .iter()
        .chain(plan.workload.iter().flat_map(|it| &it.matrix))
}

/// Reads `text` as values of the type that `name` has in the plan.
fn parse(plan: &Document, name: &str, text: &str) -> Result<Vec<Scalar>, String> {
    if let Some((_, model)) = constants(plan).find(|it| it.0 == name) {
        return Ok(vec![like(Some(model), text)?]);
    }
    if settings(&plan.run).contains_key(name) {
        return Ok(vec![like(Some(&Scalar::Whole(0)), text)?]);
    }
    if text.starts_with('[') {
        let list =
            toml::de::ValueDeserializer::parse(text).and_then(serde::Deserialize::deserialize);
        return list.map_err(|error| format!("this is no TOML list: {}", error.message()));
    }
    let values = parameters(plan).find(|it| it.0 == name).map(|it| it.1);
    let has_text = values.is_some_and(|all| all.iter().any(|it| matches!(it, Scalar::Text(_))));
    let model = values.filter(|_| !has_text).and_then(|all| all.first());
    text.split(',')
        .map(|item| like(model, item.trim()))
        .collect()
}

fn like(model: Option<&Scalar>, text: &str) -> Result<Scalar, String> {
    match model {
        None | Some(Scalar::Text(_)) => Ok(Scalar::Text(text.to_owned())),
        Some(Scalar::Flag(_)) => (text.to_lowercase().parse().map(Scalar::Flag))
            .map_err(|_| format!("`{text}` is neither true nor false")),
        Some(_) => (text.parse().ok().map(Scalar::Whole))
            .or_else(|| {
                text.parse()
                    .ok()
                    .filter(|it: &f64| it.is_finite())
                    .map(Scalar::Real)
            })
            .ok_or_else(|| format!("`{text}` is no number; write one such as 4 or 0.5")),
    }
}

fn set(plan: &mut Document, name: &str, values: &[Scalar]) -> Result<(), String> {
    let one = || match values {
        [one] => Ok(one),
        _ => Err("it takes one value; make it a parameter in [matrix] to try several".to_owned()),
    };
    match name {
        "workload" => return choose(&mut plan.workload, |it| &it.name, values),
        "variant" => return choose(&mut plan.variant, |it| &it.name, values),
        _ => {}
    }
    let mut run = settings(&plan.run);
    if let Some(setting) = run.get_mut(name) {
        *setting = toml::Value::try_from(one()?).map_err(|error| error.to_string())?;
        plan.run = run.try_into().map_err(|error| error.message().to_owned())?;
        // One of the two bounds is enough to ask for.
        match name {
            "max_repeats" => plan.run.min_repeats = plan.run.min_repeats.min(plan.run.max_repeats),
            "min_repeats" => plan.run.max_repeats = plan.run.max_repeats.max(plan.run.min_repeats),
            _ => {}
        }
        // A workload that has no warm-up at all stays without.
        for workload in &mut plan.workload {
            workload.seconds.take_if(|_| name == "seconds");
            workload
                .warmup_seconds
                .take_if(|own| name == "warmup_seconds" && *own > 0);
        }
        return Ok(());
    }
    let known = constants(plan)
        .map(|it| it.0)
        .chain(parameters(plan).map(|it| it.0));
    let known: BTreeSet<_> = known.chain(run.keys()).map(String::as_str).collect();
    if !known.contains(name) {
        let known = Vec::from_iter(known).join(", ");
        return Err(format!(
            "the plan has no such name; choose from workload, variant, {known}"
        ));
    }
    let mut tables = vec![&mut plan.values];
    let mut matrices = vec![&mut plan.matrix];
    for workload in &mut plan.workload {
        tables.push(&mut workload.values);
        matrices.push(&mut workload.matrix);
    }
    tables.extend(plan.variant.iter_mut().map(|it| &mut it.values));
    for constant in tables.into_iter().filter_map(|it| it.get_mut(name)) {
        *constant = one()?.clone();
    }
    for parameter in matrices.into_iter().filter_map(|it| it.get_mut(name)) {
        *parameter = Many::List(values.to_vec());
    }
    Ok(())
}

fn choose<T>(all: &mut Vec<T>, name: fn(&T) -> &String, chosen: &[Scalar]) -> Result<(), String> {
    let chosen: Vec<_> = chosen.iter().map(Scalar::to_string).collect();
    if let Some(unknown) = chosen
        .iter()
        .find(|word| all.iter().all(|it| name(it) != *word))
    {
        let names: Vec<_> = all.iter().map(|it| name(it).as_str()).collect();
        return Err(format!(
            "there is no `{unknown}`; choose from {}",
            names.join(", ")
        ));
    }
    all.retain(|it| chosen.contains(name(it)));
    Ok(())
}
