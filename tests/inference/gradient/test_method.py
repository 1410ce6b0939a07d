"""`sample` with a gradient, against exact marginals and evidences."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special, stats

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.common.log_density import PosteriorDensity, get_gradient_function
from mcbayes.inference.common.mode_search.search import build_search_problem, find_modes
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.common.protocols import Problem
from mcbayes.inference.common.reference_sampler import ReferenceSampler
from mcbayes.inference.gradient import warm_up
from tests.inference.mcmc.assertions import MAX_Z_SCORE

LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
DIMENSION = 24  # above the dimension at which "auto" chooses the gradient method
UNMIXING = np.geomspace(1, 100, DIMENSION)[:, None] * stats.ortho_group.rvs(DIMENSION, random_state=0)
WIDE_VECTOR = {"x": mb.Parameter((-1e3, 1e3), size=DIMENSION)}
slow = pytest.mark.slow


def run_sampler(model, **options):
    return mb.sample(model, **{"ess": 1000, "seed": 0, "progress": False} | options)


def assert_quantiles_match(posterior, cdf_values):
    """`cdf_values` are the exact CDF at each draw, shape (draw, ...)."""
    fractions = np.mean(cdf_values[..., None] < LEVELS, axis=0)
    errors = np.sqrt(LEVELS * (1 - LEVELS) / posterior.diagnostics.ess)
    assert np.abs((fractions - LEVELS) / errors).max() < MAX_Z_SCORE


def assert_evidence_matches(posterior, expected):
    assert abs(posterior.evidence.log - expected) < MAX_Z_SCORE * posterior.evidence.error


def create_skewed_model():
    def compute_log_likelihood(x):
        sources = (x - 3) @ UNMIXING.T
        return np.sum(3 * sources - np.exp(sources), axis=1), x[:, 0]

    def compute_gradient(x):
        return (3 - np.exp((x - 3) @ UNMIXING.T)) @ UNMIXING

    return mb.Model(WIDE_VECTOR, compute_log_likelihood, gradient=compute_gradient, vectorized=True, blobs=["first"])


def test_correlated_skewed_posterior_has_exact_quantiles_evidence_and_maximum():
    posterior = run_sampler(create_skewed_model())
    assert posterior.method == "gradient"
    assert posterior.diagnostics.calls < 30_000
    assert_quantiles_match(posterior, stats.loggamma(3).cdf((posterior.points - 3) @ UNMIXING.T))
    assert_evidence_matches(posterior, DIMENSION * np.log(2 / 2e3) - np.linalg.slogdet(UNMIXING)[1])
    np.testing.assert_array_equal(np.asarray(posterior["first"]), posterior.points[:, 0])
    maximum = np.array(list(posterior._maximum.values()))
    np.testing.assert_allclose((maximum - 3) @ UNMIXING.T, np.log(3), atol=0.01)


@slow
def test_bounds_periods_and_priors():
    parameters = {
        "rate": stats.gamma(0.7, scale=1e-12),
        "fraction": (0, 1),
        "negative": (-np.inf, 5),
        "phase": mb.Parameter((0, 2 * np.pi), periodic=True),
        "unconstrained_phase": mb.Parameter((0, 1), periodic=True),
    }
    model = mb.Model(
        parameters,
        lambda rate, fraction, negative, phase: -1e12 * rate + 3 * np.log(fraction) + negative + 2 * np.cos(phase),
        gradient=lambda rate, fraction, negative, phase: (-1e12, 3 / fraction, 1, -2 * np.sin(phase), 0),
    )
    posterior = run_sampler(model, method="gradient")
    rate, fraction, negative, phase, unconstrained_phase = posterior.points.T
    phase_cdf = stats.vonmises(2).cdf(phase) - 0.5
    cdf_values = [stats.gamma(0.7).cdf(2e12 * rate), fraction**4, np.exp(negative - 5), phase_cdf, unconstrained_phase]
    assert_quantiles_match(posterior, np.column_stack(cdf_values))


def create_bimodal_model():
    """Modes of weight 0.25 and 0.75, far apart and of different widths."""
    means, sds = np.array([-4.0, 5.0])[:, None, None], np.array([1.0, 0.7])[:, None, None]

    def compute_terms(x):
        return np.log([[0.25], [0.75]]) + np.sum(-0.5 * ((x - means) / sds) ** 2 - np.log(sds), axis=2)

    return mb.Model(
        {"x": mb.Parameter((-20, 20), size=DIMENSION)},
        lambda x: np.logaddexp(*compute_terms(x)),
        gradient=lambda x: np.sum(special.softmax(compute_terms(x), 0)[..., None] * (means - x) / sds**2, axis=0),
        vectorized=True,
    )


@slow
def test_separate_modes_have_their_weights():
    posterior = run_sampler(create_bimodal_model())
    error = np.sqrt(0.25 * 0.75 / posterior.diagnostics.ess)
    assert np.mean(posterior.points.mean(axis=1) > 0) == pytest.approx(0.75, abs=MAX_Z_SCORE * error)
    assert [mode.weight for mode in posterior.diagnostics.modes] == pytest.approx([0.75, 0.25], abs=MAX_Z_SCORE * error)
    assert_evidence_matches(posterior, DIMENSION * np.log(np.sqrt(2 * np.pi) / 40))


@slow
def test_more_modes_than_the_search_can_count_are_reported():
    model = mb.Model(
        {"x": mb.Parameter((-3, 3), size=DIMENSION)},
        lambda x: -30 * np.sum((x**2 - 1) ** 2, axis=1),
        gradient=lambda x: -120 * x * (x**2 - 1),
        vectorized=True,
    )
    with pytest.warns(mb.ConvergenceWarning, match="still finding new modes"):
        run_sampler(model, ess=200)


def create_hierarchy(y, sd):
    parameters = {
        "tau": stats.halfnorm(scale=3),
        "z": mb.Parameter(mb.Conditional(stats.norm, loc=0, scale="tau"), size=len(y)),
    }
    return mb.Model(
        parameters,
        lambda tau, z: -0.5 * np.sum((y - z) ** 2, axis=1) / sd**2,
        gradient=lambda tau, z: (0 * tau, (y - z) / sd**2),
        vectorized=True,
    )


@slow
def test_centered_hierarchy_is_not_started_in_the_neck_of_its_funnel():
    y = np.random.default_rng(0).normal(0, np.hypot(2, 1), 100)
    posterior = run_sampler(create_hierarchy(y, 1), method="gradient")
    grid = np.linspace(1e-3, 6, 4000)
    log_density = stats.norm.logpdf(y, 0, np.hypot(grid, 1)[:, None]).sum(axis=1) - grid**2 / 18
    assert_quantiles_match(posterior, np.interp(posterior.points[:, 0], grid, special.softmax(log_density).cumsum()))


@slow
def test_region_that_trajectories_cannot_enter_is_reported_with_its_divergences():
    model = mb.Model(
        {"x": (-np.inf, np.inf)},
        lambda x: -(x**2) / 2,
        gradient=lambda x: np.where((x > 1) & (x < 3), np.nan, -x),
        vectorized=True,
    )
    with pytest.warns(mb.ConvergenceWarning, match="trajectories diverged"):
        posterior = run_sampler(model, method="gradient")
    assert posterior.diagnostics.divergences > 1


@slow
def test_simplex_has_exact_marginals():
    counts = np.arange(DIMENSION)[::-1] % 5 * 2.0
    parameters = {"p": mb.Parameter(stats.dirichlet(np.ones(DIMENSION)), size=DIMENSION)}
    model = mb.Model(parameters, lambda p: np.log(p) @ counts, gradient=lambda p: counts / p, vectorized=True)
    posterior = run_sampler(model)
    marginals = stats.beta(counts + 1, np.sum(counts + 1) - counts - 1)
    assert_quantiles_match(posterior, marginals.cdf(np.asarray(posterior["p"])))
    log_beta = special.gammaln(counts + 1).sum() - special.gammaln(np.sum(counts + 1))
    assert_evidence_matches(posterior, log_beta + special.gammaln(DIMENSION))


def test_resumed_run_on_workers_repeats_the_draws(tmp_path):
    options = {"ess": 100, "checkpoint": tmp_path / "fit.ckpt", "search": 0.01, "start": {"x": [3] * DIMENSION}}
    expected = run_sampler(create_skewed_model(), **options | {"checkpoint": None})
    for fraction, message in [(0.2, "during warm-up"), (0.7, "max_calls")]:
        max_calls = int(fraction * expected.diagnostics.calls)
        with pytest.warns(mb.ConvergenceWarning, match=message):
            assert run_sampler(create_skewed_model(), max_calls=max_calls, **options).diagnostics.calls <= max_calls
    with ThreadPoolExecutor(2) as pool:
        resumed = run_sampler(create_skewed_model(), workers=pool, **options)
    np.testing.assert_array_equal(resumed.points, expected.points)
    assert resumed.diagnostics.calls == expected.diagnostics.calls


def test_small_model_keeps_the_ensemble_method_and_its_draws():
    model = mb.Model({"a": (-9, 9), "b": (-9, 9)}, lambda a, b: -(a**2) - b**2, gradient=lambda a, b: (-2 * a, -2 * b))
    posterior, plain = run_sampler(model, ess=100), run_sampler(model.replace(gradient=None), ess=100)
    np.testing.assert_array_equal(posterior.points, plain.points)
    assert 0 < posterior.diagnostics.calls - plain.diagnostics.calls < 50


@pytest.mark.parametrize(
    ("parameters", "gradient", "message"),
    [({"a": (0, 1)}, None, "needs Model"), ({"a": stats.poisson(3)}, lambda a: -1.0, "integer 'a'")],
)
def test_unsuitable_model_is_refused(parameters, gradient, message):
    with pytest.raises(ValueError, match=message):
        run_sampler(mb.Model(parameters, lambda a: -1.0 * a, gradient=gradient), method="gradient")


@slow
def test_more_parameters_than_a_dense_metric_holds():
    """Scales that span a factor of 100, and a sum that the data constrain far more tightly than any element."""
    scales = np.geomspace(0.1, 10, 1200)
    model = mb.Model(
        {"x": mb.Parameter((-np.inf, np.inf), size=len(scales))},
        lambda x: -0.5 * np.sum((x / scales) ** 2, axis=1) - 0.5 * np.sum(x / scales, axis=1) ** 2,
        gradient=lambda x: -(x / scales + np.sum(x / scales, axis=1, keepdims=True)) / scales,
        vectorized=True,
    )
    posterior = run_sampler(model, ess=200)
    sources = posterior.points / scales
    assert_quantiles_match(posterior, special.ndtr(np.column_stack([sources[:, ::50], sources.sum(axis=1)])))


@slow
def test_funnel_fails_the_convergence_checks_through_its_divergences(monkeypatch):
    """Neal's funnel, whose neck is narrower than the smallest retried step."""
    monkeypatch.setattr(warm_up, "ROUND_LENGTHS", (8, 8, 8))  # the full warm-up takes minutes here
    monkeypatch.setattr(warm_up, "TARGET_REJECTION_RATES", (0.2,))  # and so does a second one, with smaller steps
    model = mb.Model(
        {"log_scale": (-np.inf, np.inf), "x": (-np.inf, np.inf)},
        lambda log_scale, x: -((log_scale / 3) ** 2) / 2 - log_scale - (x * np.exp(-log_scale)) ** 2 / 2,
        gradient=lambda log_scale, x: (
            (x * np.exp(-log_scale)) ** 2 - 1 - log_scale / 9,
            -x * np.exp(-2 * log_scale),
        ),
        vectorized=True,
    )
    with pytest.warns(mb.ConvergenceWarning, match="trajectories diverged"):
        posterior = run_sampler(model, method="gradient", ess=100, max_calls=60_000)
    assert not posterior.diagnostics.converged
    assert f"{posterior.diagnostics.divergences:,} of" in " ".join(posterior.diagnostics.problems)


@slow
def test_ordered_vector_has_the_marginals_of_order_statistics():
    """Prior times likelihood is that of independent N(1, 1/2) variables, sorted."""
    size = 22
    parameters = {"x": mb.Parameter(stats.norm(), size=size, ordered=True)}
    model = mb.Model(parameters, lambda x: -np.sum((x - 2) ** 2, axis=1) / 2, gradient=lambda x: 2 - x, vectorized=True)
    posterior = run_sampler(model)
    assert posterior.method == "gradient"
    assert posterior.diagnostics.calls < 100_000
    ranks = np.arange(1, size + 1)
    uniforms = stats.norm(1, np.sqrt(0.5)).cdf(posterior.points)
    assert_quantiles_match(posterior, stats.beta(ranks, size + 1 - ranks).cdf(uniforms))
    assert_evidence_matches(posterior, size * (-1 - np.log(2) / 2))


@slow
def test_coupled_phases_are_sampled_across_their_wrap_points():
    """The first phase and the successive differences are independent von Mises variables."""
    concentrations = np.geomspace(30, 3, DIMENSION)
    differencing = np.eye(DIMENSION) - np.eye(DIMENSION, k=1)
    model = mb.Model(
        {"phase": mb.Parameter((0, 2 * np.pi), size=DIMENSION, periodic=True)},
        lambda phase: np.cos(phase @ differencing) @ concentrations,
        gradient=lambda phase: -(concentrations * np.sin(phase @ differencing)) @ differencing.T,
        vectorized=True,
    )
    posterior = run_sampler(model, ess=400)
    differences = np.angle(np.exp(1j * posterior.points @ differencing))
    assert_quantiles_match(posterior, stats.vonmises(concentrations).cdf(differences))
    if posterior.has_evidence:
        assert_evidence_matches(posterior, np.log(special.i0(concentrations)).sum())


@slow
@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_draws_on_process_workers_equal_the_serial_ones(backend):
    if backend == "jax":
        jnp = pytest.importorskip("jax.numpy")
        model = mb.Model(WIDE_VECTOR, lambda x: -jnp.sum((UNMIXING @ x) ** 2) / 2, backend="jax")
    else:
        precision = UNMIXING.T @ UNMIXING
        model = mb.Model(WIDE_VECTOR, lambda x: -x @ precision @ x / 2, gradient=lambda x: -precision @ x)
    serial, parallel = (run_sampler(model, ess=100, workers=workers) for workers in (1, 2))
    assert parallel.method == "gradient"
    np.testing.assert_array_equal(parallel.points, serial.points)
    assert parallel.evidence == serial.evidence


@slow
@pytest.mark.parametrize("shape", [8, 0.7])
def test_evidence_errors_are_calibrated(shape):
    """Log-gamma sources. The smaller shape is so skewed that the error approaches the limit for a refusal."""
    model = mb.Model(
        {"x": mb.Parameter((-99, 99), size=DIMENSION)},
        lambda x: np.sum(shape * x - np.exp(x), axis=1),
        gradient=lambda x: shape - np.exp(x),
        vectorized=True,
    )
    posteriors = [run_sampler(model, ess=200, search=0.01, seed=seed) for seed in range(16)]
    logs, errors = np.transpose([(each.evidence.log, each.evidence.error) for each in posteriors if each.has_evidence])
    z_scores = (logs - DIMENSION * (special.gammaln(shape) - np.log(198))) / errors
    assert 1e-3 < stats.chi2(len(z_scores)).cdf(z_scores @ z_scores) < 1 - 1e-3


@slow
def test_search_of_a_small_model_takes_its_hessians_from_the_gradient():
    size, unmixing = 12, UNMIXING[:12, :12] + 10 * np.eye(12)
    model = mb.Model(
        {"x": mb.Parameter((-3, 4), size=size)},
        lambda x: np.sum(-5 * np.log1p(np.cosh(x @ unmixing.T / 9)), axis=1),
        gradient=lambda x: -5 * np.tanh(x @ unmixing.T / 18) @ unmixing / 9,
        vectorized=True,
    )
    calls_per_start = []
    for each in (model, model.replace(gradient=None)):
        problem, evaluator = Problem(each), Evaluator(each)
        space = ParameterSpace.from_model(each, problem.reference)
        gradient = get_gradient_function(each, evaluator)
        density = PosteriorDensity(space, each.evaluate_prior, evaluator.evaluate_likelihood, gradient=gradient)
        search_problem = build_search_problem(density, ReferenceSampler(problem.reference, space), 1)
        search = find_modes(search_problem, np.random.default_rng(0))
        np.testing.assert_allclose(search.modes[0].location / search.modes[0].widths, 0, atol=0.3)
        optimum = search.optimization.optima[0]
        exact = 5 / 162 * unmixing.T @ unmixing * np.outer(optimum.widths, optimum.widths)
        np.testing.assert_allclose(optimum.scaled_precision - np.eye(size), exact - np.diag(np.diag(exact)), atol=0.01)
        calls_per_start.append(search.call_count / search.start_count)
    assert calls_per_start[0] < calls_per_start[1]


@slow
def test_narrow_mode_of_an_earlier_result_is_kept():
    def create_model(width):
        means, sds = np.array([0.0, 5.0])[:, None, None], np.array([2.0, width])[:, None, None]
        signs = np.resize([1, -1, -1], DIMENSION)

        def compute_terms(x):
            return np.sum(-0.5 * ((x - signs * means) / sds) ** 2 - np.log(sds), axis=2)

        def compute_gradient(x):
            return np.sum(special.softmax(compute_terms(x), 0)[..., None] * (signs * means - x) / sds**2, axis=0)

        parameters = {"x": mb.Parameter((-20, 20), size=DIMENSION)}
        return mb.Model(
            parameters, lambda x: np.logaddexp(*compute_terms(x)), gradient=compute_gradient, vectorized=True
        )

    earlier = run_sampler(create_model(2.1), ess=100)
    posterior = run_sampler(create_model(0.1), ess=100, start=earlier)
    assert len(posterior.diagnostics.modes) == len(earlier.diagnostics.modes) == 2
