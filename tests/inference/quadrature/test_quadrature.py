import math
from math import inf

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import mcbayes as mb
from mcbayes.inference.quadrature import draws
from tests.inference.quadrature.cases import (
    CASES,
    REAL_LINE,
    SLOW_CASES,
    build_prior_case,
    compute_constant_log_likelihood,
    compute_normal_logpdf,
)


def run_quadrature(model, seed=0, **options):
    return mb.sample(model, method="quadrature", seed=seed, progress=False, **options)


COSTLY_NAMES = {*SLOW_CASES, "student tails", "invalid conditional", "disc", "two peaks in three"}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in COSTLY_NAMES)) for name in CASES | SLOW_CASES]
)
def test_evidence_marginals_and_draws_have_the_stated_accuracy(name):
    case = (CASES | SLOW_CASES)[name]
    posterior = run_quadrature(case.build_model())
    accuracy = 1e-6 if len(posterior.model.free) == 1 else 1e-4
    assert posterior.diagnostics.converged
    if case.log_evidence is None:
        with pytest.raises(ValueError, match="improper"):
            _ = posterior.evidence
    else:
        assert abs(posterior.evidence.log - case.log_evidence) < min(accuracy, posterior.evidence.error)
    for parameter, truth in case.marginals.items():
        marginal = posterior.marginal(parameter)
        x = marginal.ppf(np.linspace(0.002, 0.99, 50))
        np.testing.assert_allclose(marginal.cdf(x), truth.cdf(x), rtol=0, atol=accuracy)
        below = np.mean(posterior[parameter][:, None] <= x, axis=0)
        assert np.abs(below - truth.cdf(x)).max() < stats.kstwo.isf(1e-5, 4000)


def test_poisson_counts_under_a_flat_prior_on_the_unit_interval():
    posterior = run_quadrature(mb.Model({"rate": (0, 1)}, mb.likelihoods.Poisson([0, 1, 0, 2, 1], rate="rate")))
    rate = posterior.marginal("rate")
    found = [posterior.evidence.log, rate.mean(), *rate.hpd(0.95).intervals[0], posterior.mode()["rate"]]
    assert found == pytest.approx([-6.142983, 0.686389, 0.334749, 1, 0.8], abs=2e-6)


def test_signal_over_a_background_and_a_u_shape_have_their_known_regions():
    signal = run_quadrature(mb.Model({"s": (0, inf)}, lambda s: 2 * np.log(s + 3) - s)).marginal("s")
    np.testing.assert_allclose(signal.hpd(0.9).intervals, [[0, 3.522752]], atol=2e-6)
    arcsine = run_quadrature(CASES["two poles"].build_model()).marginal("x")
    np.testing.assert_allclose(arcsine.hpd(0.9).intervals, [[0, 0.421783], [0.578217, 1]], atol=2e-6)


@pytest.mark.parametrize("truth", [stats.t(3), stats.gamma(3, scale=0.5), stats.lognorm(1), stats.invgamma(4)])
def test_densities_and_moments_include_the_tails(truth):
    marginal, x = (
        run_quadrature(build_prior_case(truth).build_model()).marginal("x"),
        truth.ppf([0.001, 0.3, 0.9, 0.999]),
    )
    np.testing.assert_allclose(marginal.pdf(x), truth.pdf(x), rtol=1e-5)
    np.testing.assert_allclose([marginal.mean(), marginal.std()], [truth.mean(), truth.std()], rtol=1e-6, atol=1e-7)


def test_moments_that_do_not_exist_are_not_numbers():
    marginal = run_quadrature(CASES["cauchy"].build_model()).marginal("x")
    assert (math.isnan(marginal.mean()), marginal.std()) == (True, inf)


def test_mode_at_a_periodic_bound_has_a_wrapping_region():
    model = mb.Model({"phase": mb.Parameter((0, math.tau), periodic=True)}, lambda phase: 400 * (np.cos(phase) - 1))
    posterior, end = run_quadrature(model), stats.vonmises(400).ppf(0.975)
    assert posterior.evidence.log == pytest.approx(math.log(special.i0e(400)), abs=1e-6)
    np.testing.assert_allclose(posterior.marginal("phase").hpd(0.95).intervals, [[math.tau - end, end]], atol=1e-6)
    assert len(posterior.diagnostics.modes) == 1


def test_change_point_matches_enumeration_with_its_end_values():
    counts = np.array([3, 5, 1, 0, 2, 1])

    def log_likelihood(k, early):
        return stats.poisson.logpmf(counts, np.where(np.arange(6) < k[:, None], early[:, None], 1)).sum(axis=1)

    posterior = run_quadrature(
        mb.Model({"k": stats.randint(0, 7), "early": stats.expon()}, log_likelihood, vectorized=True)
    )
    k, before = np.arange(7), np.r_[0, counts.cumsum()]
    masses = special.factorial(before) / (k + 1.0) ** (before + 1) * np.exp(k - 6) / special.factorial(counts).prod()
    np.testing.assert_allclose(posterior.marginal("k").pdf(k), masses / masses.sum(), atol=1e-5)
    assert posterior.evidence.log == pytest.approx(math.log(masses.mean()), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("by_rejection", [True, False])
def test_draws_are_independent_and_keep_the_joint_shape(by_rejection, monkeypatch):
    if not by_rejection:
        monkeypatch.setattr(draws, "_draw_by_rejection", lambda *_: None)
    posterior = run_quadrature(CASES["banana"].build_model())
    x, y = posterior["x"], posterior["y"]
    assert len(set(x)) == 4000
    assert stats.kstest((y - x**2) / 0.1, "norm").pvalue > 1e-4
    assert abs(np.corrcoef(x[1:], x[:-1])[0, 1]) < 4 / math.sqrt(4000)


def test_modes_are_listed_with_their_weights():
    modes = run_quadrature(CASES["two narrow peaks"].build_model()).diagnostics.modes
    assert [mode.location["x"] for mode in modes] == pytest.approx([-50, 20], abs=0.01)
    assert modes[0].weight == pytest.approx(0.9, abs=4 * 0.3 / math.sqrt(4000))


def test_blobs_derived_and_fixed_values_match_their_draws_and_tables_survive_a_file(tmp_path):
    model = mb.Model(
        {"x": (-9, 9), "shift": 1.5, "k": stats.binom(3, 0.4)},
        lambda x, shift: (compute_normal_logpdf(x, shift), 2 * x),
        blobs=["twice"],
        derived={"sum": lambda x, k: x + k},
    )
    posterior = run_quadrature(model, ess=200)
    np.testing.assert_array_equal(
        [posterior["twice"], posterior["sum"]], [2 * posterior["x"], posterior["x"] + posterior["k"]]
    )
    posterior.save(tmp_path / "fit.nc")
    loaded = mb.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(loaded.marginal("x").hpd(0.95).intervals, [stats.norm(1.5).interval(0.95)], atol=1e-4)
    np.testing.assert_allclose(loaded.marginal("k").pdf([0, 3]), [0.6**3, 0.4**3], atol=1e-6)


@pytest.mark.slow
def test_seed_changes_the_draws_and_not_the_integral():
    first, again, other = (run_quadrature(CASES["banana"].build_model(), seed, ess=100) for seed in (1, 1, 2))
    assert first.evidence == other.evidence
    assert first["x"].tolist() == again["x"].tolist() != other["x"].tolist()


@settings(max_examples=8)
@given(st.integers(-30, 30), st.integers(-30, 30), st.floats(-0.999, 0.999), st.booleans())
def test_units_and_order_do_not_matter(first, second, correlation, swap):
    a, b = 10.0**first, 10.0**second
    parameters = [("x", (-20 * a, 30 * a)), ("y", stats.uniform(-50 * b, 100 * b))][:: -1 if swap else 1]

    def log_likelihood(x, y):
        return compute_normal_logpdf(x / a) + compute_normal_logpdf(
            y / b, correlation * x / a, math.sqrt(1 - correlation**2)
        )

    posterior = run_quadrature(mb.Model(dict(parameters), log_likelihood, vectorized=True), ess=100)
    assert posterior.evidence.log == pytest.approx(-math.log(5000), abs=1e-6)
    assert posterior.marginal("y").std() / b == pytest.approx(1, abs=1e-5)
    assert posterior.diagnostics.calls < 30_000


@pytest.mark.parametrize(
    ("parameters", "log_likelihood", "message"),
    [
        (dict.fromkeys("wxyz", (0, 1)), compute_constant_log_likelihood, "up to 3 parameters"),
        ({"x": REAL_LINE, "y": (0, 1)}, lambda y: -y, "improper: its integral over x"),
        ({"x": (0, 1)}, lambda x: -np.log(x), "improper: its integral over x"),
        ({"x": (0, 1)}, lambda x: x - inf, "-inf or NaN at all"),
        (
            {"x": (-9, 9)},
            lambda x: compute_normal_logpdf(x) + 0 * np.sqrt(1 - x),
            r"NaN at x=1.*Return|NaN at x=1.*return -inf",
        ),
        ({"x": (-9, 9)}, lambda x: compute_normal_logpdf(x) + np.random.default_rng().random(len(x)), "random"),
    ],
)
def test_invalid_integrand_raises(parameters, log_likelihood, message):
    with pytest.raises(ValueError, match=message):
        run_quadrature(mb.Model(parameters, log_likelihood, vectorized=True, by_name=True))


def test_nan_far_from_the_posterior_is_counted():
    posterior = run_quadrature(
        mb.Model({"x": (-50, 50)}, lambda x: compute_normal_logpdf(x) + 0 * np.sqrt(20 - x), vectorized=True)
    )
    assert posterior.diagnostics.undefined > 0
    assert posterior.evidence.log == pytest.approx(-math.log(100), abs=1e-6)


def test_rough_posterior_is_unconverged_with_an_error_that_covers_the_truth():
    model = mb.Model({"x": (-9, 9)}, lambda x: compute_normal_logpdf(x) + 0.02 * np.sin(1e9 * x), vectorized=True)
    with pytest.warns(mb.ConvergenceWarning, match="above its target of 1e-06"):
        evidence = run_quadrature(model).evidence
    assert abs(evidence.log - math.log(special.i0(0.02) / 18)) < evidence.error


@pytest.mark.slow
def test_improper_ridge_raises_or_warns_with_the_parameter_name():
    with pytest.raises((ValueError, mb.ConvergenceWarning), match=r"improper.*over x|over x.*improper"):
        run_quadrature(
            mb.Model({"x": REAL_LINE, "y": REAL_LINE}, lambda x, y: compute_normal_logpdf(x, y), vectorized=True),
            ess=10,
        )


def test_small_budget_gives_an_unconverged_result():
    with pytest.warns(mb.ConvergenceWarning, match="max_calls=2000 was reached.*needs about"):
        assert run_quadrature(CASES["banana"].build_model(), max_calls=2000).diagnostics.calls <= 2000


@pytest.mark.parametrize("bounds", [(-3e-15, 3e-15), REAL_LINE])
def test_close_modes_dominated_by_the_widest_are_all_found(bounds):
    parts = [(0.2, -0.031, 3e-6), (0.25, 0.003, 3e-5), (0.55, 0.029, 2e-6)]

    def log_likelihood(x):
        return np.logaddexp.reduce(
            [math.log(weight) + compute_normal_logpdf(x * 1e15, mean, sd) for weight, mean, sd in parts]
        )

    marginal = run_quadrature(mb.Model({"x": bounds}, log_likelihood, vectorized=True), ess=100).marginal("x")
    np.testing.assert_allclose(marginal.cdf([0, 1e-17]), [0.2, 0.45], atol=1e-6)


def test_stopped_run_resumes_to_the_same_result(tmp_path):
    model, options = CASES["kink"].build_model(), {"checkpoint": tmp_path / "run.ckpt", "ess": 100}
    with pytest.warns(mb.ConvergenceWarning):
        run_quadrature(model, max_calls=1500, **options)
    resumed, uninterrupted = run_quadrature(model, **options), run_quadrature(model, ess=100)
    assert (resumed["x"].tolist(), resumed.evidence) == (uninterrupted["x"].tolist(), uninterrupted.evidence)


def build_mixture_model(centers, widths, half_width):
    """Equally heavy Gaussians under a flat prior, whose integral is 1."""
    centers = np.array(centers, float)

    def log_likelihood(points):
        each = compute_normal_logpdf(points[:, None], centers, np.array(widths)[:, None]).sum(axis=2)
        return special.logsumexp(each, axis=1, b=(2 * half_width) ** centers.shape[1] / len(centers))

    return mb.Model(dict.fromkeys("xy"[: centers.shape[1]], (-half_width, half_width)), log_likelihood, vectorized=True)


@pytest.mark.slow
@pytest.mark.parametrize("angle", range(6))
def test_narrow_mode_beside_a_wide_one_is_found(angle):
    model = build_mixture_model([[0, 0], [0.003 * math.cos(angle), 0.003 * math.sin(angle)]], [1e-6, 7e-8], 3)
    assert run_quadrature(model, ess=100).evidence.log == pytest.approx(0, abs=1e-4)


def test_mode_between_two_others_is_found():
    model = build_mixture_model([[0.01223], [0.004074], [0.006063]], [1.143e-4, 2.436e-4, 1.171e-4], 3)
    assert run_quadrature(model, ess=100).evidence.log == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("means", "sds"),
    [([0.5, 1.6], [1.8, 0.0035]), ([-3.7, -3.15], [0.7, 0.001]), ([1.2, 0.3, 0.8, -7.9], [1.6, 0.03, 0.01, 0.002])],
)
def test_narrow_mode_within_a_wide_one_is_found(means, sds):
    def compute_log_likelihood(x):
        return np.logaddexp.reduce(stats.norm.logpdf(x[:, None], means, sds), axis=1)

    model = mb.Model({"x": (-30, 30)}, compute_log_likelihood, vectorized=True, by_name=True)
    assert run_quadrature(model).evidence.log == pytest.approx(np.log(len(means) / 60), abs=1e-6)


@pytest.mark.parametrize("unit", [1e-17, 1e-28])
def test_modes_far_narrower_than_their_prior_are_located_beside_zero(unit):
    def compute_log_likelihood(x):
        return np.logaddexp(compute_normal_logpdf(x, unit, unit / 100), compute_normal_logpdf(x, -2 * unit, unit / 50))

    modes = run_quadrature(
        mb.Model({"x": stats.norm()}, compute_log_likelihood, vectorized=True, by_name=True)
    ).diagnostics.modes
    np.testing.assert_allclose(sorted(mode.location["x"] for mode in modes), [-2 * unit, unit], rtol=0.01)


def build_edge_model(half_width, rate, center):
    """An exponential that starts at 3, plus a Gaussian of the same width and mass. The integral is 1."""

    def compute_log_likelihood(x):
        terms = np.where(x > 3, math.log(rate) - rate * (x - 3), -inf), compute_normal_logpdf(x, center, 1 / rate)
        return np.logaddexp(*terms) + math.log(half_width)

    return mb.Model({"x": (-half_width, half_width)}, compute_log_likelihood, vectorized=True, by_name=True)


@pytest.mark.slow
@pytest.mark.parametrize("half_width", [1e14, 1e16])
def test_width_of_a_mode_at_an_edge_does_not_make_another_mode_negligible(half_width):
    assert run_quadrature(build_edge_model(half_width, 1, -200), ess=100).evidence.log == pytest.approx(0, abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [1e2, 1e3, 1e4])
def test_jump_next_to_the_anchor_of_a_logarithmic_panel_is_integrated(rate):
    model = build_edge_model(10, rate, 3 - 50 / rate)
    assert run_quadrature(model, ess=100).evidence.log == pytest.approx(0, abs=1e-6)
