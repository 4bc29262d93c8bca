//! Numbers with no more digits than a reader can use.

/// Three significant digits, or all that stand before the point: `0.0123`, `12.0`, `1234`.
pub fn rounded(value: f64) -> String {
    let size = value.abs();
    if size == 0.0 {
        return "0".to_owned();
    }
    if !(1e-6..1e15).contains(&size) {
        return format!("{value:.2e}");
    }
    let decimals = (0u8..8).find(|&it| size * 10f64.powi(it.into()) >= 99.95);
    format!("{value:.*}", usize::from(decimals.unwrap_or(8)))
}

/// `value` over the SI prefix that brings it below a thousand, and that prefix.
pub fn prefixed(value: f64) -> (f64, &'static str) {
    let prefixes = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let found = prefixes.iter().find(|it| value.abs() >= 0.9995 * it.0);
    found.map_or((value, ""), |(size, prefix)| (value / size, prefix))
}

/// A figure with its unit: `7.50 Gbit/s`, `13.0 k/s`, `1.20 ms`.
pub fn quantity(value: f64, unit: &str) -> String {
    const TIMES: [(&str, f64); 4] = [("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9)];
    let (scaled, prefix) = prefixed(value);
    let (value, unit) = match (unit, TIMES.iter().find(|it| it.0 == unit)) {
        (_, Some((_, size))) if value != 0.0 => {
            let seconds = value * size;
            let fit = TIMES.iter().find(|it| seconds.abs() >= 0.9995 * it.1);
            let (name, size) = fit.unwrap_or(&TIMES[3]);
            (seconds / size, (*name).to_owned())
        }
        ("1/s", _) => (scaled, format!("{prefix}/s")),
        ("byte/s", _) => (scaled, format!("{prefix}B/s")),
        ("bit/s" | "B/s" | "B" | "Hz", _) => (scaled, format!("{prefix}{unit}")),
        _ => (value, unit.to_owned()),
    };
    format!("{} {unit}", rounded(value)).trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_has_three_digits_and_a_fitting_unit() {
        for (value, unit, shown) in [
            (7.5e9, "bit/s", "7.50 Gbit/s"),
            (999_600.0, "1/s", "1.00 M/s"),
            (864.2, "1/s", "864 /s"),
            (1200.0, "us", "1.20 ms"),
            (2.5e-10, "s", "0.250 ns"),
            (0.0, "us", "0 us"),
            (-9.996, "", "-10.0"),
            (123_456.7, "MiB/s", "123457 MiB/s"),
            (1e300, "count", "1.00e300 count"),
        ] {
            assert_eq!(quantity(value, unit), shown);
        }
    }
}
