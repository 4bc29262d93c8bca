//! The beta distribution, for shapes up to 10¹⁵.
//!
//! The usual continued fraction needs about √n terms, and its factor is a difference of logarithms
//! that has no digit left at such sizes. So the density is integrated instead, over the distance
//! from the mean's logit. There it is one smooth hump for every shape.

/// Gauss and Legendre's six points on [-1, 1]: the positive ones, with their weights.
const NODES: [(f64, f64); 3] = [
    (0.238_619_186_083_196_9, 0.467_913_934_572_691),
    (0.661_209_386_466_264_5, 0.360_761_573_048_138_6),
    (0.932_469_514_203_152, 0.171_324_492_379_170_4),
];
/// The logarithm of the density, with the peak's as 0, below which nothing is left.
const NOTHING: f64 = -40.0;

pub struct Beta {
    /// The smaller shape comes first, so that the mean has all its digits.
    shapes: [f64; 2],
    is_mirrored: bool,
    start: f64,
    step: f64,
    /// The integral up to each step.
    areas: Vec<f64>,
}

impl Beta {
    pub fn new(a: f64, b: f64) -> Self {
        let mut beta = Self {
            shapes: [a.min(b), a.max(b)],
            is_mirrored: a > b,
            start: 0.0,
            step: (1.0 / a + 1.0 / b).sqrt().min(1.0) / 2.0,
            areas: vec![0.0],
        };
        while beta.log_density(beta.start) > NOTHING {
            beta.start -= beta.step;
        }
        let (mut from, mut area) = (beta.start, 0.0);
        while from < 0.0 || beta.log_density(from) > NOTHING {
            area += beta.integral(from, from + beta.step);
            beta.areas.push(area);
            from = beta.edge(beta.areas.len() - 1);
        }
        beta
    }

    /// The probability of at most `below / (below + above)`.
    pub fn cdf(&self, below: f64, above: f64) -> f64 {
        match self.is_mirrored {
            true => 1.0 - self.share(above / below),
            false => self.share(below / above),
        }
    }

    fn share(&self, odds: f64) -> f64 {
        let place = (odds * self.shapes[1] / self.shapes[0]).ln();
        let last = self.areas.len() - 1;
        if place <= self.start {
            return 0.0;
        }
        if place >= self.edge(last) {
            return 1.0;
        }
        #[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)] // Within 0..=last.
        let whole = ((place - self.start) / self.step) as usize;
        (self.areas[whole] + self.integral(self.edge(whole), place)) / self.areas[last]
    }

    fn edge(&self, steps: usize) -> f64 {
        self.start + steps as f64 * self.step
    }

    fn log_density(&self, place: f64) -> f64 {
        let [a, b] = self.shapes;
        a * place - (a + b) * (a / (a + b) * place.exp_m1()).ln_1p()
    }

    fn integral(&self, from: f64, to: f64) -> f64 {
        let (middle, half) = (from.midpoint(to), (to - from) / 2.0);
        let density = |node: f64| self.log_density(middle + half * node).exp();
        let terms = NODES.map(|(node, weight)| weight * (density(node) + density(-node)));
        half * terms.iter().sum::<f64>()
    }
}
