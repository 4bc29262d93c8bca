//! Samples in order, looked up by rank without being written out.

use super::beta::Beta;

/// Counted samples. Counts are floats, which are exact up to 9 × 10¹⁵ and cannot overflow.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ranks {
    /// Rising.
    values: Vec<f64>,
    /// How many samples are at most the value of the same index.
    counts: Vec<f64>,
}

impl Ranks {
    /// From values and how often each occurred, in any order.
    pub fn new(bins: impl IntoIterator<Item = (f64, f64)>) -> Self {
        let mut bins: Vec<_> = bins.into_iter().filter(|bin| bin.1 > 0.0).collect();
        bins.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (mut ranks, mut sum) = (Self::default(), 0.0);
        for equal in bins.chunk_by(|a, b| a.0 == b.0) {
            sum += equal.iter().map(|bin| bin.1).sum::<f64>();
            ranks.values.push(equal[0].0);
            ranks.counts.push(sum);
        }
        ranks
    }

    /// Each value, rising, and how often it occurred.
    pub fn bins(&self) -> impl Iterator<Item = (f64, f64)> {
        (0..self.values.len()).map(|at| (self.values[at], self.counts[at] - self.before(at)))
    }

    /// How many samples there are.
    pub fn samples(&self) -> f64 {
        self.before(self.counts.len())
    }

    /// How many samples are at most `value`.
    pub fn at_most(&self, value: f64) -> f64 {
        self.before(self.values.partition_point(|&it| it <= value))
    }

    /// Harrell and Davis's estimate of the quantile `q`, which lies between 0 and 1: a mean of all
    /// samples, weighted by the chance that each is that quantile of a resample.
    pub fn harrell_davis(&self, q: f64) -> Option<f64> {
        let samples = self.samples();
        if samples == 0.0 || !(q > 0.0 && q < 1.0) {
            return None;
        }
        let beta = Beta::new((samples + 1.0) * q, (samples + 1.0) * (1.0 - q));
        let weight_up_to = |count: f64| beta.cdf(count, samples - count);
        let first = self.counts.partition_point(|&it| weight_up_to(it) <= 0.0);
        // Adding up the steps between values leaves a tied quantile exact.
        let steps = (self.values[first..].windows(2).zip(&self.counts[first..]))
            .map(|(pair, &count)| (pair[1] - pair[0], 1.0 - weight_up_to(count)))
            .take_while(|step| step.1 > 0.0);
        Some(self.values[first] + steps.map(|step| step.0 * step.1).sum::<f64>())
    }

    /// The sample of this rank, counted from 1; or the first or last. There must be one.
    pub(super) fn at(&self, rank: f64) -> f64 {
        self.values[self.index(rank)]
    }

    pub(super) fn values(&self) -> &[f64] {
        &self.values
    }

    /// How far the sample of this rank is from the nearest other value: the width of its bin.
    pub(super) fn resolution(&self, rank: f64) -> f64 {
        let at = self.index(rank);
        let near = &self.values[at.saturating_sub(1)..self.values.len().min(at + 2)];
        let gaps = near.windows(2).map(|pair| pair[1] - pair[0]);
        gaps.reduce(f64::min).unwrap_or(0.0)
    }

    fn index(&self, rank: f64) -> usize {
        (self.counts.partition_point(|&count| count < rank)).min(self.counts.len() - 1)
    }

    fn before(&self, index: usize) -> f64 {
        index.checked_sub(1).map_or(0.0, |it| self.counts[it])
    }
}
