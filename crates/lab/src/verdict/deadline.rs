//! How many samples missed a deadline.

use crate::reading::Histogram;

/// The fewest and the most samples of `runs` that came after the deadline. There is no answer
/// unless `unit` is one of time.
pub fn late(runs: &[Histogram], unit: &str, deadline_us: f64) -> Option<(f64, f64)> {
    let deadline = match unit {
        "ns" => deadline_us * 1e3,
        "us" => deadline_us,
        "ms" => deadline_us / 1e3,
        _ => return None,
    };
    let (mut fewest, mut most) = (0.0, 0.0);
    for run in runs.iter().filter(|run| run.max > deadline) {
        let late = run.bins.iter().filter(|bin| bin.0 > deadline);
        let late: f64 = late.map(|bin| bin.1 as f64).sum();
        // Of overflows that begin before the deadline, only the maximum is known to have missed it.
        let limit = run.limit.or(run.bins.last().map(|bin| bin.0));
        let known = match limit.is_some_and(|it| it >= deadline) {
            true => run.overflows,
            false => run.overflows.min(1),
        };
        // The maximum is a sample, even if its bin begins before the deadline.
        fewest += (late + known as f64).max(1.0);
        most += (late + run.overflows as f64).max(1.0);
    }
    Some((fewest, most))
}
