//! The algorithms on a small LRU cache whose true sets are known.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::*;

const WAYS: usize = 8;
const STRIDE: usize = 16;
const LIMIT: Duration = Duration::from_secs(60);

/// Each load takes 10 ns.
struct Toy {
    /// The true set of each of our lines.
    places: Vec<usize>,
    /// The most recent line last. Those of others are above `u32::MAX`.
    sets: Vec<Vec<u64>>,
    /// What others load in each wait: a set, and how many of its lines.
    others: Vec<(usize, u64)>,
    penalty: u32,
    /// The share of misses that take twenty times as long, after a touch of over so many lines.
    far_misses: (f64, usize),
    last_touch: usize,
    jitter: u32,
    rng: Rng,
    busy: Duration,
    idle: Duration,
}

impl Toy {
    /// With `is_linear`, pages that collide at one offset collide at all.
    fn new(colours: usize, is_linear: bool) -> Self {
        let mut rng = Rng::with_seed(7);
        let pages = Geometry::lines_needed(colours * STRIDE, WAYS) / STRIDE;
        let mut places = Vec::new();
        for _ in 0..pages {
            let colour = rng.usize(..colours);
            places.extend((0..STRIDE).map(|offset| match is_linear {
                true => (colour + offset) % colours * STRIDE + offset,
                false => rng.usize(..colours) * STRIDE + offset,
            }));
        }
        Self {
            places,
            sets: vec![Vec::new(); colours * STRIDE],
            others: Vec::new(),
            penalty: 30,
            far_misses: (0.0, usize::MAX),
            last_touch: 0,
            jitter: 20,
            rng,
            busy: Duration::ZERO,
            idle: Duration::ZERO,
        }
    }

    /// Each page XORs bits of its own into the top of its lines' offsets.
    fn scrambled(colours: usize) -> Self {
        let mut toy = Self::new(colours, true);
        for page in toy.places.chunks_mut(STRIDE) {
            let (colour, flip) = (toy.rng.usize(..colours), toy.rng.usize(..8) * STRIDE / 8);
            for (offset, place) in page.iter_mut().enumerate() {
                *place = colour * STRIDE + (offset ^ flip);
            }
        }
        toy
    }

    fn mapped() -> (Self, Map) {
        let mut toy = Self::new(8, true);
        let map = Map::build(&mut toy, LIMIT).unwrap();
        (toy, map)
    }

    /// True for a miss.
    fn load(&mut self, set: usize, tag: u64) -> bool {
        let set = &mut self.sets[set];
        let place = set.iter().position(|&it| it == tag);
        if let Some(leaving) = place.or((set.len() == WAYS).then_some(0)) {
            set.remove(leaving);
        }
        set.push(tag);
        place.is_none()
    }

    fn truth(&self, map: &Map, sets: &[Set]) -> BTreeSet<usize> {
        sets.iter()
            .map(|&set| self.places[map.lines(set)[0] as usize])
            .collect()
    }
}

impl Cache for Toy {
    fn geometry(&self) -> Geometry {
        Geometry {
            sets: self.sets.len(),
            ways: WAYS,
            stride: STRIDE,
            lines: self.places.len(),
        }
    }

    fn may_scramble(&self) -> bool {
        true
    }

    fn touch(&mut self, lines: &[Line]) {
        self.time(lines);
        self.last_touch = lines.len();
    }

    fn time(&mut self, lines: &[Line]) -> u32 {
        let mut ticks = self.rng.u32(..=self.jitter);
        for &line in lines {
            self.busy += Duration::from_nanos(10);
            let is_far = self.last_touch > self.far_misses.1 && self.rng.f64() < self.far_misses.0;
            let penalty = self.penalty * if is_far { 20 } else { 1 };
            ticks += 10 + penalty * u32::from(self.load(self.places[line as usize], line.into()));
        }
        ticks
    }

    fn now(&mut self) -> Duration {
        self.busy + self.idle
    }

    fn cpu_time(&mut self) -> Duration {
        self.busy
    }

    fn wait(&mut self, span: Duration) {
        self.idle += span;
        for (set, lines) in self.others.clone() {
            for line in 0..lines {
                self.load(set, u64::MAX - line);
            }
        }
    }
}

#[test]
fn every_set_is_mapped_once_by_address_by_a_linear_hash_by_scrambled_offsets_and_by_any_other() {
    let plain = [(1, true), (8, true), (6, false)].map(|it| Toy::new(it.0, it.1));
    for mut toy in plain.into_iter().chain([Toy::scrambled(8)]) {
        let colours = toy.geometry().colours();
        let map = Map::build(&mut toy, LIMIT).unwrap();
        assert_eq!(map.sets().len(), colours * STRIDE);
        assert_eq!(
            toy.truth(&map, &Vec::from_iter(map.sets())).len(),
            colours * STRIDE
        );
        for lines in map.sets().map(|set| map.lines(set)) {
            let places = BTreeSet::from_iter(lines.iter().map(|&it| toy.places[it as usize]));
            assert!(
                places.len() == 1 && BTreeSet::from_iter(lines).len() > WAYS,
                "{lines:?}"
            );
        }
    }
}

#[test]
fn misses_that_go_on_to_memory_after_a_long_touch_do_not_hide_the_plain_ones() {
    let mut toy = Toy {
        far_misses: (0.6, 2 * 8 * WAYS),
        ..Toy::new(8, true)
    };
    let map = Map::build(&mut toy, LIMIT).unwrap();
    assert_eq!(
        toy.truth(&map, &Vec::from_iter(map.sets())).len(),
        8 * STRIDE
    );
}

#[test]
fn a_timer_that_shows_no_miss_gives_no_map() {
    for colours in [1, 8] {
        let mut toy = Toy {
            penalty: 0,
            ..Toy::new(colours, true)
        };
        assert!(matches!(
            Map::build(&mut toy, LIMIT),
            Err(Error::NoContrast { .. })
        ));
    }
}

#[test]
fn mapping_gives_up_at_its_limit() {
    let outcome = Map::build(&mut Toy::new(8, true), Duration::ZERO);
    assert!(matches!(
        outcome,
        Err(Error::Unmapped {
            found: 0,
            sets: 128
        })
    ));
}

#[test]
fn the_workloads_sets_are_told_from_the_baselines() {
    let (mut toy, map) = Toy::mapped();
    toy.others = vec![(3, 2), (40, 1)];
    let baseline = Profile::take(&mut toy, &map, ProfileSettings::default());
    toy.others.extend([(5, 1), (77, 1), (100, 3)]);
    let sets = Profile::take(&mut toy, &map, ProfileSettings::default()).busier_than(&baseline);
    let found = toy.truth(&map, &sets);
    assert!(found.is_superset(&[5, 77, 100].into()), "{found:?}");
    // The timer's jitter may add a set, which only costs a little noise.
    assert!(
        found.is_disjoint(&[3, 40].into()) && found.len() <= 4,
        "{found:?}"
    );
}

#[test]
fn shards_together_load_k_lines_of_each_set_and_no_other() {
    let (mut toy, map) = Toy::mapped();
    toy.sets.iter_mut().for_each(Vec::clear);
    let (sets, settings) = (
        [1, 20, 33, 90, 127],
        NoiseSettings {
            lines: 3,
            budget: 1.0,
        },
    );
    for index in 0..7 {
        Noisifier::new(&map, &sets, settings, Shard { index, count: 7 }, 1)
            .unwrap()
            .run(&mut toy);
    }
    let noisy = toy.truth(&map, &sets);
    for (set, lines) in toy.sets.iter().enumerate() {
        assert_eq!(lines.len(), if noisy.contains(&set) { 3 } else { 0 });
    }
}

#[test]
fn noise_takes_its_budget_and_no_more() {
    let (mut toy, map) = Toy::mapped();
    (toy.busy, toy.idle) = Default::default();
    let settings = NoiseSettings {
        lines: 2,
        budget: 0.25,
    };
    let mut noise = Noisifier::new(&map, &[1, 2, 3], settings, Shard::WHOLE, 1).unwrap();
    (0..200).for_each(|_| noise.run(&mut toy));
    let share = toy.busy.div_duration_f64(toy.busy + toy.idle);
    assert!((0.24..0.26).contains(&share), "{share}");
}

#[test]
fn settings_out_of_range_are_refused() {
    let (_, map) = Toy::mapped();
    for (set, lines, budget) in [
        (0, 0, 1.0),
        (0, 17, 1.0),
        (0, 1, 0.0),
        (0, 1, f64::NAN),
        (128, 1, 1.0),
    ] {
        let settings = NoiseSettings { lines, budget };
        assert!(Noisifier::new(&map, &[set], settings, Shard::WHOLE, 1).is_err());
    }
    assert!(ProbeMonitor::new(&map, &[], ProbeSettings::default(), 1).is_err());
}

#[test]
fn the_probe_monitor_tells_priming_from_use_and_admits_when_it_is_blind() {
    let (mut toy, map) = Toy::mapped();
    let mut monitor = ProbeMonitor::new(
        &map,
        &Vec::from_iter(map.sets()),
        ProbeSettings::default(),
        1,
    )
    .unwrap();
    let kernel = (9, 8);
    toy.others = vec![kernel];
    assert_eq!(monitor.allow_for(&Usual::learn(&mut toy, &map).unwrap()), 1);
    let mut third_verdict = |toy: &mut Toy, others| {
        toy.others = others;
        std::iter::repeat_with(|| monitor.run(toy, &map))
            .flatten()
            .nth(2)
            .unwrap()
    };
    assert_eq!(
        third_verdict(&mut toy, vec![kernel, (5, 2), (6, 4)]),
        Verdict::Quiet
    );
    let Verdict::Primed(sets) = third_verdict(&mut toy, vec![kernel, (5, 8)]) else {
        panic!("the spy was missed");
    };
    assert_eq!(toy.truth(&map, &sets), [5].into());
    let stream = Vec::from_iter((0..128).map(|set| (set, 8)));
    assert_eq!(third_verdict(&mut toy, stream), Verdict::Blind);
    assert_eq!(third_verdict(&mut toy, vec![]), Verdict::Quiet);
}
