//! Finds, by timing, the lines of our own memory that share a set.

use std::time::Duration;

use fastrand::Rng;

use super::{Cache, Error, Line};

/// Timings behind a [`Contrast`].
const CALIBRATION: usize = 512;
/// A test averages timings until hits and misses are this many standard errors from the threshold.
const CERTAINTY: f64 = 4.0;
const MOST_TRIES: u32 = 256;
/// Failed searches in a row, after which the rest of a pool is given up.
pub(super) const PATIENCE: usize = 24;

/// How long some lines take while they are cached, and once they are not.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contrast {
    pub hit: f64,
    pub miss: f64,
    /// How many timings tell one from the other.
    tries: u32,
}

impl Contrast {
    /// Times `targets` by turns after `mild`, which should leave them cached, and after `harsh`, which should not.
    pub fn measure<'a>(
        cache: &mut impl Cache,
        case: impl Fn(usize) -> [&'a [Line]; 3],
    ) -> Result<Self, Error> {
        let (mut hits, mut misses) = (Vec::new(), Vec::new());
        for turn in 0..CALIBRATION {
            let [targets, mild, harsh] = case(turn);
            hits.push(reload(cache, targets, mild));
            misses.push(reload(cache, targets, harsh));
        }
        let (hit, hit_variance) = moments(&mut hits);
        cut_to_next_level(&mut misses, hit, hit_variance);
        let (miss, miss_variance) = moments(&mut misses);
        let margin = (miss - hit) / 2.0;
        let needed = CERTAINTY.powi(2) * hit_variance.max(miss_variance) / margin.powi(2);
        let tries = (1..=MOST_TRIES).find(|&it| f64::from(it) >= needed);
        match tries.filter(|_| margin > 0.0) {
            Some(tries) => Ok(Self { hit, miss, tries }),
            None => Err(Error::NoContrast { hit, miss }),
        }
    }

    /// That of single lines of `pool`, which is spread over `sets` sets.
    pub fn of_pool(cache: &mut impl Cache, pool: &[Line], sets: usize) -> Result<Self, Error> {
        let ways = cache.geometry().ways;
        // A quarter of what the cache holds empties the inner caches, but hardly ever a set of this one.
        let capacity = sets * ways;
        let (targets, others) = pool.split_at(ways);
        Self::measure(cache, |turn| {
            let target = std::slice::from_ref(&targets[turn % targets.len()]);
            [
                target,
                &others[..capacity / 4],
                &others[..others.len().min(3 * capacity)],
            ]
        })
    }

    /// 0 for the time of a hit, and 1 for that of a miss. An interrupt counts for little more than a miss.
    pub fn share(&self, ticks: u32) -> f64 {
        ((f64::from(ticks) - self.hit) / (self.miss - self.hit)).min(2.0)
    }

    /// Whether loading `others` pushes `target` out.
    pub fn evicts(&self, cache: &mut impl Cache, others: &[Line], target: Line) -> bool {
        // A sequential test: a clear case ends after a few timings.
        let (mut lead, enough) = (0.0, f64::from(self.tries) / 4.0);
        for _ in 0..2 * self.tries {
            lead += self.share(reload(cache, &[target], others)) - 0.5;
            if lead.abs() > enough {
                break;
            }
        }
        lead > 0.0
    }
}

fn reload(cache: &mut impl Cache, targets: &[Line], others: &[Line]) -> u32 {
    cache.touch(targets);
    // Real caches only approximate LRU, and one pass may leave a target in.
    cache.touch(others);
    cache.touch(others);
    cache.time(targets)
}

/// Cuts down the misses that have missed the next cache too. Where others keep emptying that, they
/// would put the threshold above the time of a plain miss.
fn cut_to_next_level(misses: &mut [u32], hit: f64, hit_variance: f64) {
    misses.sort_unstable();
    let slow = &misses[misses.partition_point(|&it| f64::from(it) <= hit + hit_variance.sqrt())..];
    if let Some(&plain) = slow.get(slow.len() / 8) {
        let is_plain = |it: &u32| f64::from(*it) - hit <= 3.0 * (f64::from(plain) - hit);
        let kept = misses.partition_point(is_plain);
        let cap = misses[kept - 1];
        misses[kept..].fill(cap);
    }
}

/// The mean and the variance, with the slowest twentieth, which interrupts spoil, cut down to the next.
pub(super) fn moments(ticks: &mut [u32]) -> (f64, f64) {
    let kept = ticks.len() - 1 - ticks.len() / 20;
    let cap = *ticks.select_nth_unstable(kept).1;
    let values = || ticks.iter().map(|&it| f64::from(it.min(cap)));
    let count = ticks.len() as f64;
    let mean = values().sum::<f64>() / count;
    (
        mean,
        values().map(|it| (it - mean).powi(2)).sum::<f64>() / count,
    )
}

/// Sorts the lines of `pool` into sets, each with more lines than ways, until `wanted` are in `sets`.
pub(super) fn partition(
    cache: &mut impl Cache,
    contrast: &Contrast,
    mut pool: Vec<Line>,
    sets: &mut Vec<Vec<Line>>,
    deadline: Duration,
) {
    let geometry = cache.geometry();
    let (mut rng, mut failures) = (Rng::with_seed(pool.len() as u64), 0);
    for set in sets.iter() {
        pool.retain(|&line| !set.contains(&line) && !contrast.evicts(cache, set, line));
    }
    while sets.len() < geometry.colours() && failures < PATIENCE && cache.now() < deadline {
        rng.shuffle(&mut pool);
        let Some(target) = pool.pop() else { break };
        // A wrong timing may have left a line of a known set behind.
        if (sets.iter()).any(|set| contrast.evicts(cache, set, target)) {
            continue;
        }
        let set = search(cache, contrast, &mut pool, target)
            .and_then(|core| gather(cache, contrast, &pool, core, target));
        match set {
            Some(mut set) => {
                pool.retain(|line| !set.contains(line));
                set.truncate(2 * geometry.ways);
                sets.push(set);
                failures = 0;
            }
            None => {
                pool.push(target);
                failures += 1;
            }
        }
    }
}

/// Moves lines to the front of `pool` until those alone evict `target`, and tells how many they are. The shortest
/// prefix that evicts it ends in a line of its set, so each is found by bisection.
pub(super) fn search(
    cache: &mut impl Cache,
    contrast: &Contrast,
    pool: &mut [Line],
    target: Line,
) -> Option<usize> {
    let mut enough = pool.len();
    for found in 0..pool.len().min(2 * cache.geometry().ways) {
        if contrast.evicts(cache, &pool[..found], target) {
            return Some(found);
        }
        // A bisection that went astray has cut off a line that is needed.
        while enough <= found || !contrast.evicts(cache, &pool[..enough], target) {
            if enough == pool.len() {
                return None;
            }
            enough = pool.len().min(enough + 1 + enough / 4);
        }
        let mut too_few = found;
        while too_few + 1 < enough {
            let middle = too_few.midpoint(enough);
            match contrast.evicts(cache, &pool[..middle], target) {
                true => enough = middle,
                false => too_few = middle,
            }
        }
        pool[found..enough].rotate_right(1);
    }
    None
}

/// All lines of the set of `target`, which the first `core` lines of `pool` evict.
pub(super) fn gather(
    cache: &mut impl Cache,
    contrast: &Contrast,
    pool: &[Line],
    core: usize,
    target: Line,
) -> Option<Vec<Line>> {
    let ways = cache.geometry().ways;
    let (core, rest) = pool.split_at(core);
    let mut belongs = |set: &[Line], line| (0..2).all(|_| contrast.evicts(cache, set, line));
    let mut set = vec![target];
    set.extend(rest.iter().filter(|&&line| belongs(core, line)));
    // The core may hold strays, so each of its lines is tested in turn.
    for &line in core {
        let others = core.iter().filter(|&&it| it != line);
        let others = Vec::from_iter(
            others
                .chain(set.iter().take(ways).filter(|it| !core.contains(it)))
                .copied(),
        );
        if belongs(&others, line) {
            set.push(line);
        }
    }
    // Far more than its share means that something else was emptying the cache.
    let plausible = ways + 1..=3 * cache.geometry().lines / cache.geometry().sets;
    plausible.contains(&set.len()).then_some(set)
}

/// Whether each line of `set` is evicted by the others.
pub(super) fn holds(cache: &mut impl Cache, contrast: &Contrast, set: &[Line]) -> bool {
    let mut set = set.to_vec();
    (0..set.len()).all(|_| {
        set.rotate_left(1);
        (0..3).any(|_| contrast.evicts(cache, &set[1..], set[0]))
    })
}
