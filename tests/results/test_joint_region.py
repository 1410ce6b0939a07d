import numpy as np
import pytest
from scipy import special, stats

import mcbayes as mb
from tests.results.factories import build_posterior
from tests.stats.targets import draw_metropolis

SIZE = 6000


def draw_gaussian(rng):
    x, y = rng.normal(size=(2, SIZE))
    return [1e-30 * x, 1e30 * (x + 0.05 * y)], -(x**2 + y**2)


def draw_banana(rng):
    x, y = rng.normal(size=(2, SIZE))
    return [x, x**2 + 0.5 * y], -(x**2 + y**2)


def draw_distant_modes(rng):
    x, y = rng.normal(size=(2, SIZE))
    return [x + 1e4 * rng.integers(2, size=SIZE), y], -(x**2 + y**2)


def draw_exponentials(rng):
    x, y = rng.exponential(size=(2, SIZE))
    return [x, y], -(x + y)


def draw_periodic(rng):
    x, y = rng.vonmises(0, 1, SIZE), rng.normal(size=SIZE)
    return [x % (2 * np.pi), y], np.cos(x) - y**2 / 2


def draw_integer(rng):
    x, y = rng.poisson(3, SIZE), rng.normal(size=SIZE)
    return [x, y], stats.poisson.logpmf(x, 3) - y**2 / 2


def draw_four_dimensions(rng):
    x = rng.normal(size=(4, SIZE))
    return list(np.cumsum(x, axis=0)), -np.sum(x**2, axis=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "declared"),
    [
        (draw_gaussian, {}),
        (draw_banana, {}),
        (draw_distant_modes, {}),
        (draw_exponentials, {"a": (0, np.inf), "b": (0, np.inf)}),
        (draw_periodic, {"a": mb.Parameter((0, 2 * np.pi), periodic=True)}),
        (draw_integer, {"a": stats.poisson(3)}),
        (draw_four_dimensions, {}),
    ],
)
def test_region_matches_the_true_one_on_fresh_points(target, declared):
    rng = np.random.default_rng(0)
    (draws, _), (fresh, log_density) = target(rng), target(rng)
    region = build_posterior(dict(zip("abcd", draws, strict=False)), declared).region(prob=0.8)
    inside = region.contains(np.transpose(fresh))
    assert inside.mean() == pytest.approx(0.8, abs=0.03)  # 4 standard errors
    assert np.mean(inside == (log_density > np.quantile(log_density, 0.2))) > 0.93
    assert region.mass == pytest.approx(0.8, abs=0.002)


def test_repeated_draws_do_not_shrink_the_region():
    rng = np.random.default_rng(0)
    a, b = special.ndtri([draw_metropolis(rng), draw_metropolis(rng)])
    region = build_posterior({"a": a, "b": b}).region("a", "b", prob=0.68)
    assert region.contains(rng.normal(size=(10_000, 2))).mean() == pytest.approx(0.68, abs=0.03)


def test_contains_accepts_arrays_and_mappings():
    rng = np.random.default_rng(0)
    posterior = build_posterior(
        {"a": rng.exponential(size=2000), "b": rng.normal(10, 1, 2000)}, {"a": (0, 99), "c": 1.0}
    )
    region = posterior.region("b", "a")
    assert (10, 0) in region
    assert {"a": 0.5, "b": 10} in region
    assert region.contains([[0.5, 10], [10, -1e-9], [np.nan, 1]]).tolist() == [False] * 3
    assert region.contains({"a": [0.5, 9], "b": 10}).tolist() == [True, False]
    assert region.contains(np.zeros((3, 5, 2))).shape == (3, 5)
    assert posterior.region("b").contains([10, 13, 7]).tolist() == [True, False, False]
    for call, message in [
        (lambda: region.contains([1, 2, 3]), "column for each of b, a"),
        (lambda: region.contains({"a": 1}), "lacks 'b'"),
        (lambda: posterior.region("a", "c"), "c is constant"),
        (lambda: posterior.region("a", "b", 0.9), "prob="),
        (lambda: posterior.region("a", prob=95), "prob"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
