//! The ends and ticks of one axis.

use plotters::coord::ranged1d::Ranged;
use plotters::coord::types::RangedCoordf64;

use crate::number::prefixed;

/// How an axis spreads its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Scale {
    /// Evenly, and zero is among them.
    #[default]
    FromZero,
    /// Evenly, from a little below the least.
    Fitted,
    /// By their logarithms. What is not above zero is left out.
    Log,
}

/// Its ends are logarithms if its scale is.
pub(super) struct Axis {
    scale: Scale,
    low: f64,
    high: f64,
}

impl Axis {
    /// Holds all `values`, and reaches beyond them by the share `margin` of its length.
    pub fn around(values: impl Iterator<Item = f64>, scale: Scale, margin: f64) -> Self {
        let zero = (scale == Scale::FromZero).then_some(0.0);
        let places = Vec::from_iter(values.chain(zero).filter_map(|it| scale.place(it)));
        let low = places.iter().copied().reduce(f64::min).unwrap_or(0.0);
        let high = places.iter().copied().reduce(f64::max).unwrap_or(0.0);
        let (low, high) = match (high - low > 1e-9 * high.abs(), scale) {
            (true, _) => (low, high),
            (false, Scale::FromZero) => (0.0, 1.0),
            (false, Scale::Log) => (low - 0.3, high + 0.3),
            (false, Scale::Fitted) => (low - 0.5 - 0.1 * low.abs(), high + 0.5 + 0.1 * low.abs()),
        };
        let room = margin * (high - low);
        let low = low - if zero == Some(low) { 0.0 } else { room };
        let high = high + room;
        Self { scale, low, high }
    }

    /// How far along the axis `value` lies, from 0 to 1.
    pub fn share(&self, value: f64) -> Option<f64> {
        let share = (self.scale.place(value)? - self.low) / (self.high - self.low);
        Some(share.clamp(0.0, 1.0))
    }

    /// About `most` round values, with their names.
    pub fn ticks(&self, most: usize) -> Vec<(f64, String)> {
        let even = |low, high| RangedCoordf64::from(low..high).key_points(most);
        let values = match self.scale {
            Scale::Log if self.high - self.low > 0.9 => self.decades(most),
            Scale::Log => even(10f64.powf(self.low), 10f64.powf(self.high)),
            // Steps that should add up to zero can miss it by a rounding.
            _ => (even(self.low, self.high).into_iter())
                .map(|it| {
                    if it.abs() < 1e-9 * (self.high - self.low) {
                        0.0
                    } else {
                        it
                    }
                })
                .collect(),
        };
        values.into_iter().map(|it| (it, name(it))).collect()
    }

    fn decades(&self, most: usize) -> Vec<f64> {
        let within = |steps: &[f64]| {
            let powers = (-100..=100).map(|it| 10f64.powi(it));
            let values = powers.flat_map(|power| steps.iter().map(move |step| step * power));
            let range = self.low - 1e-9..=self.high + 1e-9;
            Vec::from_iter(values.filter(|it| range.contains(&it.log10())))
        };
        let (fine, coarse) = (within(&[1.0, 2.0, 5.0]), within(&[1.0]));
        let step = coarse.len().div_ceil(most + 2).max(1);
        match fine.len() <= most + 2 {
            true => fine,
            false => coarse.into_iter().step_by(step).collect(),
        }
    }
}

impl Scale {
    /// The bound keeps an axis's length finite.
    fn place(self, value: f64) -> Option<f64> {
        let place = if self == Self::Log {
            value.log10()
        } else {
            value
        };
        (value.abs() < 1e100 && place.is_finite()).then_some(place)
    }
}

fn name(value: f64) -> String {
    let (scaled, prefix) = prefixed(value);
    if value == 0.0 || (1e-4..1e15).contains(&value.abs()) {
        // Adding zero takes the sign from a negative zero.
        format!("{}{prefix}", (scaled * 1e6).round() / 1e6 + 0.0)
    } else {
        format!("{value:.1e}").replace(".0e", "e")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticks(values: &[f64], scale: Scale) -> Vec<String> {
        let axis = Axis::around(values.iter().copied(), scale, 0.0);
        axis.ticks(7).into_iter().map(|it| it.1).collect()
    }

    #[test]
    fn ticks_are_round_values_within_the_data() {
        assert_eq!(
            ticks(&[-2000.0, 4000.0], Scale::FromZero)[..3],
            ["-2k", "-1k", "0"]
        );
        assert_eq!(ticks(&[-1.06, 0.06], Scale::Fitted)[5], "0");
        assert_eq!(
            ticks(&[0.0, 1.0, 20.0], Scale::Log),
            ["1", "2", "5", "10", "20"]
        );
        assert_eq!(
            ticks(&[1e-6, 0.01], Scale::Log),
            ["1e-6", "1e-5", "0.0001", "0.001", "0.01"]
        );
    }

    #[test]
    fn an_axis_has_a_length_whatever_its_values() {
        for scale in [Scale::FromZero, Scale::Fitted, Scale::Log] {
            for values in [
                &[][..],
                &[0.0],
                &[5.0, 5.0],
                &[f64::NAN, f64::MAX, f64::MIN],
            ] {
                assert!(ticks(values, scale).len() > 1, "{scale:?} {values:?}");
            }
        }
    }
}
