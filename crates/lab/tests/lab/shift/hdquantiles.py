"""Prints hdquantiles.json: histograms, and their Harrell-Davis quantiles by SciPy.

Needs Debian's python3-scipy and python3-mpmath. SciPy takes samples one by one, so the
histograms that are too large for that are integrated by mpmath, to 40 digits.
"""

import json
from itertools import accumulate

import mpmath
import numpy
from scipy.stats.mstats import hdquantiles

QUANTILES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, 0.9999]
mpmath.mp.dps = 40


def by_scipy(name, samples):
    values, counts = numpy.unique(samples, return_counts=True)
    bins = list(zip(values.tolist(), counts.tolist()))
    return {"name": name, "bins": bins, "quantiles": hdquantiles(samples, QUANTILES).tolist()}


def beta_cdf(a, b, x):
    mean, deviation = a / (a + b), mpmath.sqrt(a * b / (a + b) ** 3)
    if abs(x - mean) > 15 * deviation:
        return int(x > mean)
    scale = mpmath.loggamma(a + b) - mpmath.loggamma(a) - mpmath.loggamma(b)
    return mpmath.quad(
        lambda t: mpmath.exp(scale + (a - 1) * mpmath.log(t) + (b - 1) * mpmath.log1p(-t)),
        mpmath.linspace(mean - 15 * deviation, x, 16),
    )


def by_mpmath(n):
    """Bins end within the spread of each quantile's weights, where an error would show."""
    ends = [round(n * q + z * (n * q * (1 - q)) ** 0.5) for q in QUANTILES for z in (-2, 0.1, 1)]
    counts = numpy.diff([0, *ends, n]).tolist()
    bins = [(10.0 * (1 + at), count) for at, count in enumerate(counts)]
    quantiles = []
    for q in map(mpmath.mpf, QUANTILES):
        edges = [mpmath.mpf(count) / n for count in accumulate([0, *counts])]
        weights = numpy.diff([beta_cdf((n + 1) * q, (n + 1) * (1 - q), x) for x in edges])
        quantiles.append(float(sum(w * value for w, (value, _) in zip(weights, bins))))
    return {"name": f"{n:.0e} samples", "bins": bins, "quantiles": quantiles}


random = numpy.random.default_rng(1)
cases = [
    by_scipy("two samples", numpy.array([3.0, 8.0])),
    by_scipy("eleven samples, some negative", random.normal(0, 50, 11).round(2)),
    by_scipy("no ties", random.lognormal(3, 1, 150).round(4)),
    by_scipy("heavy ties", random.poisson(2, 5000) + 9.0),
    by_scipy("a heavy tail", (random.pareto(1.5, 30_000) * 3).round()),
    by_scipy("a large run", (random.lognormal(2, 0.4, 3_000_000)).round()),
    *map(by_mpmath, [5 * 10**9, 10**12]),
]
print("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]")
