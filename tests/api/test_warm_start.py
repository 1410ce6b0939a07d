"""`sample(start=posterior)`: the result stays right, however the posterior has changed."""

import numpy as np
import pytest
from scipy import special, stats

import mcbayes as mb
from tests.benchmarks import gained_modes, warm_start
from tests.benchmarks.problems import QUANTILE_LEVELS, build_small_regression, compute_quantile_errors

BOUNDS = {"a": (-10, 10), "b": (-10, 10)}
OPTIONS = {"ess": 400, "seed": 1, "progress": False}
MAX_Z_SCORE = 4


def build_mixture(*components, parameters=BOUNDS, log_prior=None):
    """Return a model whose likelihood is a sum of isotropic normal densities, each (weight, mean, sd)."""

    def compute_log_likelihood(theta):
        terms = [
            np.log(weight) - np.sum(((theta - mean) / sd) ** 2 / 2 + np.log(sd * np.sqrt(2 * np.pi)), axis=1)
            for weight, mean, sd in components
        ]
        return np.logaddexp.reduce(terms)

    return mb.Model(parameters, compute_log_likelihood, log_prior=log_prior, vectorized=True)


def assert_quantiles_match(posterior, name, distribution):
    assert posterior.diagnostics.converged
    quantiles = distribution.ppf(QUANTILE_LEVELS)[:, None]
    assert np.abs(compute_quantile_errors(posterior[[name]], quantiles, posterior.diagnostics.ess)).max() < MAX_Z_SCORE


def assert_fraction_matches(posterior, is_selected, expected):
    assert posterior.diagnostics.converged
    error = np.sqrt(expected * (1 - expected) / posterior.diagnostics.ess)
    assert is_selected.mean() == pytest.approx(expected, abs=MAX_Z_SCORE * error)


@pytest.fixture(scope="module")
def earlier():
    return mb.sample(build_mixture((1, 0, 0.5)), **OPTIONS)


@pytest.mark.parametrize(("mean", "sd"), [(0.1, 0.45), (7, 0.05), (0, 1.5)], ids=["similar", "distant", "wider"])
def test_moved_posterior_is_right(earlier, mean, sd):
    posterior = mb.sample(build_mixture((1, mean, sd)), start=earlier, **OPTIONS)
    assert_quantiles_match(posterior, "a", stats.norm(mean, sd))
    assert posterior.evidence.log == pytest.approx(-np.log(400), abs=MAX_Z_SCORE * posterior.evidence.error)


@pytest.mark.slow
def test_improper_prior_does_not_hold_the_posterior_near_the_earlier_one(earlier):
    model = build_mixture((1, 3e4, 20), parameters=dict.fromkeys(BOUNDS, (-np.inf, np.inf)))
    assert_quantiles_match(mb.sample(model, start=earlier, **OPTIONS), "b", stats.norm(3e4, 20))


def test_new_mode_is_found(earlier):
    posterior = mb.sample(build_mixture((0.7, 0, 0.5), (0.3, [6, -5], 0.2)), start=earlier, **OPTIONS)
    assert_fraction_matches(posterior, posterior["a"] > 3, 0.3)


@pytest.mark.slow
def test_narrow_mode_of_the_earlier_fit_is_kept():
    spike = {"a": 7.3, "b": -4.1}
    models = [build_mixture((1 - weight, 0, 1), (weight, [*spike.values()], 1e-4)) for weight in (0.001, 0.4)]
    posterior = mb.sample(models[1], start=mb.sample(models[0], start=spike, **OPTIONS | {"ess": 4000}), **OPTIONS)
    assert_fraction_matches(posterior, posterior["a"] > 7, 0.4)


def test_parameters_are_matched_by_name():
    draws = np.random.default_rng(0).normal([7.3, 0, -4.1], 1e-4, size=(500, 3))
    imported = mb.Posterior.from_draws(draws, ["b", "unused", "a"])
    spike = build_mixture((0.5, 0, 1), (0.5, [-4.1, 7.3], 1e-4))
    posterior = mb.sample(spike, start=imported, **OPTIONS)
    assert_fraction_matches(posterior, posterior["b"] > 7, 0.5)
    with pytest.raises(ValueError, match="matched by name"):
        mb.sample(build_mixture((1, 0, 1), parameters={"c": (-1, 1)}), start=imported, **OPTIONS)


@pytest.mark.parametrize("method", ["ensemble", pytest.param("quadrature", marks=pytest.mark.slow)])
def test_exact_and_loaded_results_can_start_a_fit(tmp_path, method):
    exact = mb.sample(mb.Model({"rate": stats.gamma(2)}, mb.likelihoods.Poisson([3, 5], "rate")), **OPTIONS)
    exact.save(tmp_path / "exact.nc")
    model = mb.Model({"rate": stats.gamma(2)}, mb.likelihoods.Poisson([3, 5, 4], "rate"))
    posterior = mb.sample(model, method=method, start=exact, **OPTIONS)
    assert_quantiles_match(posterior, "rate", stats.gamma(14, scale=1 / 4))
    repeated = mb.sample(model, method=method, start=mb.load(tmp_path / "exact.nc"), **OPTIONS)
    np.testing.assert_array_equal(repeated.points, posterior.points)


@pytest.mark.parametrize("source", ["bounds", "log_prior", "likelihood"])
def test_earlier_draws_may_all_be_excluded(earlier, source):
    def compute_log_likelihood(theta):
        is_excluded = (theta[:, 0] < 4) & (source == "likelihood")
        return np.where(is_excluded, -np.inf, -np.sum((theta - 7) ** 2, axis=1) / (2 * 0.3**2))

    model = mb.Model(
        BOUNDS | ({"a": (4, 10)} if source == "bounds" else {}),
        compute_log_likelihood,
        log_prior=(lambda a: np.where(a > 4, 0.0, -np.inf)) if source == "log_prior" else None,
        vectorized=True,
    )
    assert_quantiles_match(mb.sample(model, start=earlier, **OPTIONS), "a", stats.norm(7, 0.3))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["quadrature", "surrogate"])
def test_other_methods_ignore_an_excluded_best_draw(earlier, method):
    model = mb.Model(BOUNDS, lambda a, b: -((a - 7) ** 2 + (b - 7) ** 2) / (2 * 0.3**2) if a > 4 else -np.inf)
    assert_quantiles_match(mb.sample(model, method=method, start=earlier, **OPTIONS), "a", stats.norm(7, 0.3))


@pytest.mark.parametrize(
    ("columns", "shift"),
    [
        ([0, 1, 2, 3], 0),
        pytest.param([0, 1, 2, 3], 3, marks=pytest.mark.slow),
        pytest.param([0, 1, 3], 0, marks=pytest.mark.slow),
    ],
)
def test_imported_draws_do_not_bias_the_result(columns, shift):
    problem = build_small_regression()
    draws, _ = problem.draw_reference()
    subset = np.random.default_rng(0).permutation(draws)[:2000, columns] + shift
    start = mb.Posterior.from_draws(subset, [f"x{column}" for column in columns])
    posterior = mb.sample(mb.Model(problem.parameters, problem.log_likelihood), start=start, **OPTIONS)
    errors = compute_quantile_errors(
        posterior.points, np.quantile(draws, QUANTILE_LEVELS, axis=0), posterior.diagnostics.ess
    )
    assert np.abs(errors).max() < MAX_Z_SCORE


@pytest.fixture(scope="module")
def earlier_line(tmp_path_factory):
    path = tmp_path_factory.mktemp("warm_start") / "line.nc"
    mb.sample(warm_start.build_straight_line(), **OPTIONS | {"ess": 1000}).save(path)
    return mb.load(path)


@pytest.mark.parametrize(
    "change", ["more data", *(pytest.param(each, marks=pytest.mark.slow) for each in list(warm_start.CHANGES)[1:])]
)
def test_small_change_saves_calls_and_is_right(earlier_line, change):
    model = warm_start.build_straight_line(**warm_start.CHANGES[change])
    posterior, call_count = warm_start.run_counted_fit(model, start=earlier_line, **OPTIONS)
    assert call_count < warm_start.run_counted_fit(model, **OPTIONS)[1] / (1.5 if "parameter" in change else 2.5)
    # The intercept's marginal is Student's t, if the prior of sd is flat or log-uniform.
    options = warm_start.CHANGES[change]
    x = warm_start.TIMES[: 40 + 8 * options.get("has_more_data", False)]
    design = np.vander(x, 2 + options.get("has_new_parameter", False), increasing=True)
    coefficients, [squared_sum], *_ = np.linalg.lstsq(design, 1 + 2 * x + 0.5 * warm_start.NOISE[: len(x)])
    degrees_of_freedom = len(x) - design.shape[1] - (not options.get("has_new_prior"))
    scale = np.sqrt(squared_sum / degrees_of_freedom * np.linalg.inv(design.T @ design)[0, 0])
    assert_quantiles_match(posterior, "intercept", stats.t(degrees_of_freedom, coefficients[0], scale))


@pytest.mark.parametrize(
    ("old_prior", "new_prior"),
    [
        ((0, 20), (0, 10)),
        pytest.param((-20, 20), (-20, 20), marks=pytest.mark.slow),
        pytest.param((-np.inf, np.inf), (-np.inf, np.inf), marks=pytest.mark.slow),
    ],
)
def test_search_is_reused_for_a_shifted_normal_density(old_prior, new_prior):
    old, new = (
        build_mixture((1, mean, 0.5), parameters=dict.fromkeys("ab", prior))
        for mean, prior in ((4, old_prior), (4.1, new_prior))
    )
    earlier = mb.sample(old, **OPTIONS)
    cold_count, warm_count = (gained_modes.run_search(new, 1, start, np.any)[1] for start in (None, earlier))
    assert warm_count < cold_count / 3


@pytest.mark.parametrize(
    "name",
    [
        name if name in ("mirror_bounds", "new_square") else pytest.param(name, marks=pytest.mark.slow)
        for name in gained_modes.CASES
        if not name.startswith(("skewed", "prior_spike"))  # a new search also misses some of these
    ],
)
def test_gained_mode_is_found(name):
    old, new, is_gained = gained_modes.CASES[name](np.random.default_rng(0))
    earlier = mb.sample(old, **OPTIONS | {"ess": 100})
    assert earlier.diagnostics._search_record is not None
    assert gained_modes.run_search(new, 1, earlier, is_gained)[0]


@pytest.mark.slow
def test_refit_of_a_refit_keeps_both_modes_and_their_weights():
    posterior, cold_count = warm_start.run_counted_fit(build_mixture((0.5, -4, 0.5), (0.5, [5, 3], 0.3)), **OPTIONS)
    for slope in (0.05, 0.1):
        model = build_mixture((0.5, -4, 0.5), (0.5, [5, 3], 0.3), log_prior=lambda a, slope=slope: slope * a)
        posterior, warm_count = warm_start.run_counted_fit(model, start=posterior, **OPTIONS)
        assert_fraction_matches(posterior, posterior["a"] > 0, special.expit(9 * slope - 0.08 * slope**2))
        assert warm_count < cold_count / 2


@pytest.mark.slow
@pytest.mark.parametrize("components", [[(1, 7, 0.1)], [(0.6, 0, 0.5), (0.4, 6, 0.5)]], ids=["distant", "gained"])
def test_gradient_method_is_right_after_a_large_change(earlier, components):
    def compute_terms(theta):
        return np.array([np.log(w / sd**2) - np.sum((theta - mean) ** 2) / (2 * sd**2) for w, mean, sd in components])

    def compute_gradient(theta):
        return special.softmax(compute_terms(theta)) @ [(mean - theta) / sd**2 for _, mean, sd in components]

    model = mb.Model(BOUNDS, lambda theta: special.logsumexp(compute_terms(theta)), gradient=compute_gradient)
    posterior = mb.sample(model, method="gradient", start=earlier, **OPTIONS)
    weight, mean, _ = components[-1]
    assert_fraction_matches(posterior, posterior["a"] > mean, weight / 2)


@pytest.mark.slow
def test_blocked_method_is_right_with_more_groups_and_distant_data():
    def build_hierarchy(y):
        latent = mb.Parameter(mb.Conditional(stats.norm, loc="mu", scale=1.0), size=len(y))
        return mb.Model({"mu": (-100, 100), "z": latent}, mb.likelihoods.Normal(y, mean="z", sd=1.0))

    y = np.random.default_rng(0).normal(0, np.sqrt(2), 30)
    earlier = mb.sample(build_hierarchy(y[:25]), method="blocked", **OPTIONS)
    posterior = mb.sample(build_hierarchy(y + 40), method="blocked", start=earlier, **OPTIONS)
    assert_quantiles_match(posterior, "mu", stats.norm(y.mean() + 40, np.sqrt(2 / len(y))))


def test_checkpoint_resumes_with_the_same_start_only(tmp_path, earlier_line):
    model = warm_start.build_straight_line(has_more_data=True)
    expected = mb.sample(model, start=earlier_line, **OPTIONS)
    options = OPTIONS | {"checkpoint": tmp_path / "fit.ckpt"}
    for max_calls in (100, 300, 600):
        with pytest.warns(mb.ConvergenceWarning):
            mb.sample(model, start=earlier_line, max_calls=max_calls, **options)
    np.testing.assert_array_equal(mb.sample(model, start=earlier_line, **options).points, expected.points)
    with pytest.raises(ValueError, match="start posterior was"):
        mb.sample(model, start=expected, **options)
