"""The rule's judgement of values, over methods and distributions."""

import numpy as np
import pytest

import streamscale
from streamscale import StreamscaleError
from streamscale.options.methods import METHODS

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")

PLAIN = {  # whose raw values no method leaves where they were
    "normal": lambda rng, n: rng.normal(100, 15, n),
    "negative": lambda rng, n: rng.normal(-40, 2, n),
    "uniform": lambda rng, n: rng.uniform(10, 500, n),
    "lognormal": lambda rng, n: rng.lognormal(5, 1, n),
    "integers": lambda rng, n: rng.integers(18, 90, n),
    "exponential": lambda rng, n: rng.exponential(100, n),
    "centred": lambda rng, n: rng.normal(0, 200, n),
    "tiny": lambda rng, n: rng.normal(0.02, 0.003, n),
    "times": lambda rng, n: rng.uniform(1.7e9, 1.8e9, n),
    "nanoseconds": lambda rng, n: 17 * 10**17 + rng.integers(0, 10**9, n),
}
AWKWARD = {
    "standard normal": lambda rng, n: rng.normal(0, 1, n),
    "nearly so": lambda rng, n: rng.normal(0.4, 1.5, n),
    "two above": lambda rng, n: rng.normal(2, 1, n),
    "unit": lambda rng, n: rng.random(n),
    "heavy": lambda rng, n: rng.lognormal(0, 2.5, n),
    "cauchy": lambda rng, n: rng.standard_cauchy(n),
    "counts": lambda rng, n: rng.poisson(1, n),
    "flag": lambda rng, n: (rng.random(n) < 0.03).astype(int),
    "sparse": lambda rng, n: rng.lognormal(0, 2, n) * (rng.random(n) < 0.05),
    "sentinel": lambda rng, n: np.where(rng.random(n) < 0.001, 999_999, rng.random(n)),
    "sentinels": lambda rng, n: rng.normal(size=n) + 9999 * rng.choice(3, n, p=RARE) - 9999,
    "walk": lambda rng, n: np.cumsum(rng.normal(0, 0.3, n)),
    "counter": lambda rng, n: np.arange(n) / 100,
}
RARE = [0.0005, 0.999, 0.0005]
ALL = PLAIN | AWKWARD
SEEDS = [0]


def is_refused(scale, columns):
    try:
        scale(columns)
    except StreamscaleError as error:
        assert "already_scaled=True" in str(error)
        return True
    return False


def tables(rng, kinds):
    """Each kind alone, and in mixtures."""
    return [[kind] for kind in kinds] + [list(rng.choice(list(kinds), n)) for n in (2, 3, 6, 12)]


def draw(rng, kinds, rows):
    return {f"{kind} {index}": ALL[kind](rng, rows) for index, kind in enumerate(kinds)}


def variants(rng, new, trained):
    yield "fresh", new
    for rows in (20, 50, 300):
        yield f"{rows} rows", {name: values[:rows] for name, values in new.items()}
    order = np.argsort(next(iter(new.values())), kind="stable")
    for part in (slice(None), slice(30), slice(200), slice(-100, None)):
        yield f"sorted {part}", {name: values[order][part] for name, values in new.items()}
    for shift, stretch in ((-1, 1), (1, 1), (3, 1), (0, 0.5), (0, 2), (0.5, 1.5)):
        drifted = {}
        for name, values in new.items():
            low, middle, high = np.quantile(trained[name], [0.16, 0.5, 0.84])
            drifted[name] = middle + (values - middle) * stretch + shift * (high - low) / 2
        yield f"drifted {shift, stretch}", drifted
    yield "zeros", {name: 0 * values for name, values in new.items()}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", METHODS)
def test_raw_data_is_never_refused_nor_its_inverse(method, seed):
    rng, refused = np.random.default_rng([seed, list(METHODS).index(method)]), []
    for kinds in tables(rng, ALL):
        trained = draw(rng, kinds, 4000)
        scaler = streamscale.fit(trained, method=method)
        for name, new in variants(rng, draw(rng, kinds, 2000), trained):
            if is_refused(scaler.transform, new):
                refused.append((kinds, name))
            elif not name.startswith("drifted"):
                scaled = scaler.transform(new)
                if is_refused(lambda v, s=scaler: s.inverse_transform(v, dtype="float64"), scaled):
                    refused.append((kinds, name, "inverse"))
    assert refused == []


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", [method for method in METHODS if method != "none"])
def test_scaled_data_is_refused_and_so_is_the_inverse_of_raw_data(method, seed):
    rng, missed = np.random.default_rng([seed, list(METHODS).index(method)]), []
    for kinds in tables(rng, PLAIN):
        kinds += list(rng.choice(list(AWKWARD), len(kinds) // 3))
        options = {"fill": 0, "clip": True} if rng.random() < 0.3 else {}
        scaler = streamscale.fit(draw(rng, kinds, 4000), method=method, **options)
        for rows in (100, 3000):
            new = draw(rng, kinds, rows)
            if options:
                new = {n: np.where(rng.random(rows) < 0.3, np.nan, v) for n, v in new.items()}
            if not is_refused(scaler.transform, scaler.transform(new)):
                missed.append((kinds, rows, options))
            if not is_refused(scaler.inverse_transform, new):
                missed.append((kinds, rows, options, "inverse"))
            few = {name: values[:10] for name, values in scaler.transform(new).items()}
            assert not is_refused(scaler.transform, few)
    assert missed == []
