"""`sample`: its options, method selection, budgets and checkpoints, with the real methods."""

import signal
import warnings
from concurrent.futures import ThreadPoolExecutor

import emcee
import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.execution import checkpoint_file
from tests.execution.staged_method import BOUNDS, CountingLikelihood, evaluate_gaussian

MODEL = mb.Model(BOUNDS, evaluate_gaussian)


def build_binomial_model(success_count=7):
    return mb.Model({"p": stats.beta(2, 3)}, mb.likelihoods.Binomial(success_count, trials=10, p="p"))


def sample(model=MODEL, **options):
    model = model if isinstance(model, mb.Model) else mb.Model(BOUNDS, model)
    return mb.sample(model, **{"ess": 400, "seed": 1, "progress": False} | options)


def assert_equal_results(result, expected):
    assert np.array_equal(result.points, expected.points)
    assert (result.diagnostics, result.evidence) == (expected.diagnostics, expected.evidence)


def raise_sigint():
    signal.default_int_handler(signal.SIGINT, None)


@pytest.fixture(scope="module")
def uninterrupted_result():
    return sample()


@pytest.mark.parametrize(
    ("option", "value", "error"),
    [
        ("method", "mcmc", ValueError),
        ("ess", 0, ValueError),
        ("ess", float("nan"), ValueError),
        ("ess", 1e12, ValueError),
        ("ess", "4000", TypeError),
        ("seed", -1, ValueError),
        ("seed", 1.5, ValueError),
        ("seed", np.random.default_rng(0), TypeError),
        ("start", [1, 2], TypeError),
        ("start", {"c": 1}, ValueError),
        ("search", 0, ValueError),
        ("workers", 0, ValueError),
        ("workers", -1, ValueError),
        ("workers", 10**6, ValueError),
        ("workers", 2.5, TypeError),
        ("workers", True, TypeError),
        ("workers", ThreadPoolExecutor, TypeError),
        ("checkpoint", True, TypeError),
        ("max_calls", 0, ValueError),
        ("max_calls", 10.5, ValueError),
        ("max_seconds", -1, ValueError),
        ("progress", "notebook", TypeError),
        ("nwalkers", 32, TypeError),
    ],
)
def test_invalid_option_is_rejected_before_any_call(option, value, error):
    likelihood = CountingLikelihood()
    with pytest.raises(error, match=option):
        sample(likelihood, **{option: value})
    assert likelihood.call_count == 0


def test_function_in_place_of_a_model_is_rejected():
    with pytest.raises(TypeError, match=r"Model\(parameters, log_likelihood\)"):
        mb.sample(evaluate_gaussian)


@pytest.mark.parametrize(
    ("method", "option"),
    [
        ("exact", {"moves": emcee.moves.DEMove()}),
        ("exact", {"search": 3}),
        ("quadrature", {"moves": emcee.moves.DEMove()}),
    ],
)
def test_option_unused_by_the_method_is_rejected(method, option):
    with pytest.raises(ValueError, match=f"no use for {next(iter(option))}"):
        sample(build_binomial_model(), method=method, **option)


def test_method_selection(uninterrupted_result):
    assert uninterrupted_result.method == "ensemble"
    assert sample(build_binomial_model()).method == "exact"
    assert sample(build_binomial_model(), method="quadrature").method == "quadrature"
    assert sample(build_binomial_model(), moves=emcee.moves.DEMove(), ess=100).method == "ensemble"
    with pytest.raises(ValueError, match=r"(?i)conjugate|closed.form"):
        sample(method="exact")


def test_search_option_applies_to_quadrature():
    model = mb.Model({"a": (-5, 5)}, lambda a: -0.5 * a**2)
    default_call_count, longer = (
        sample(model, method="quadrature", search=search).diagnostics.calls for search in (1, 8)
    )
    assert longer > default_call_count


@pytest.mark.parametrize("method", ["ensemble", "quadrature"])
def test_nan_log_prior_in_the_posterior_is_rejected(method):
    model = mb.Model({"a": (-5, 5)}, lambda a: -0.5 * a**2, lambda a: 0.0 if a > 0 else np.nan)
    with pytest.raises(ValueError, match="log_prior returned NaN at a="):
        sample(model, method=method)


def test_float_and_numpy_options_are_accepted(uninterrupted_result):
    options = {"ess": 4e2, "seed": np.int64(1), "max_seconds": np.inf, "max_calls": np.inf, "workers": np.int8(1)}
    assert_equal_results(sample(**options), uninterrupted_result)


@pytest.mark.parametrize("model", [MODEL, build_binomial_model()])
def test_generated_seed_reproduces_the_run(model):
    first, second = sample(model, seed=None, ess=100), sample(model, seed=None, ess=100)
    assert first.seed != second.seed
    assert_equal_results(sample(model, seed=first.seed, ess=100), first)


def test_exhausted_budget_warns_at_the_call_site(uninterrupted_result):
    likelihood, budget = CountingLikelihood(), uninterrupted_result.diagnostics.calls // 2
    with pytest.warns(mb.ConvergenceWarning, match=f"max_calls={budget}") as caught:
        posterior = sample(likelihood, max_calls=budget)
    assert caught[0].filename == __file__
    assert not posterior.diagnostics.converged
    assert posterior.diagnostics.calls == likelihood.call_count <= budget


def test_budget_without_a_result_raises():
    with pytest.raises(ValueError, match="max_seconds=0 was reached before"):
        sample(max_seconds=0)


def test_sigint_without_a_checkpoint_returns_partial_draws():
    calls = sample(ess=4000).diagnostics.calls
    with pytest.warns(mb.ConvergenceWarning, match="interrupted"):
        posterior = sample(CountingLikelihood(calls * 2 // 3, raise_sigint), ess=4000)
    assert not posterior.diagnostics.converged
    assert len(np.unique(posterior["b"])) > 100
    assert posterior["b"].mean() == pytest.approx(1, abs=0.5)


def test_sigint_before_any_result_is_raised():
    with pytest.raises(KeyboardInterrupt):
        sample(CountingLikelihood(1, raise_sigint))


def test_draws_do_not_depend_on_the_worker_count(uninterrupted_result):
    assert_equal_results(sample(lambda t: -0.5 * (t[0] ** 2 + (t[1] - 1) ** 2), workers=2), uninterrupted_result)


def test_repeatedly_interrupted_run_equals_an_uninterrupted_one(tmp_path, uninterrupted_result):
    path, calls = tmp_path / "fit", uninterrupted_result.diagnostics.calls
    with pytest.raises(KeyboardInterrupt):
        sample(CountingLikelihood(10, raise_sigint), checkpoint=path)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            sample(CountingLikelihood(calls // 6, raise_sigint), checkpoint=path)
    assert_equal_results(sample(checkpoint=path, seed=None), uninterrupted_result)


def test_run_resumed_after_max_calls_equals_an_uninterrupted_one(tmp_path, uninterrupted_result):
    path, calls = tmp_path / "fit", uninterrupted_result.diagnostics.calls
    with warnings.catch_warnings(action="ignore", category=mb.ConvergenceWarning):
        for budget in (calls // 20, calls // 2, calls - 1):
            sample(checkpoint=path, max_calls=budget)
    assert_equal_results(sample(checkpoint=path), uninterrupted_result)


def test_finished_run_is_restored_and_extended_by_a_larger_ess(tmp_path, uninterrupted_result):
    path, likelihood = tmp_path / "fit", CountingLikelihood()
    sample(checkpoint=path)
    restored = sample(mb.Model(BOUNDS, likelihood, derived={"sum": lambda a, b: a + b}), checkpoint=path)
    assert likelihood.call_count == len(checkpoint_file.read_record(path).evaluation_samples) <= 20
    assert np.array_equal(restored["sum"], uninterrupted_result["a"] + uninterrupted_result["b"])

    likelihood = CountingLikelihood()
    longer = sample(likelihood, checkpoint=path, ess=3 * uninterrupted_result.diagnostics.ess)
    assert longer.diagnostics.converged
    assert longer.diagnostics.ess >= 3 * uninterrupted_result.diagnostics.ess
    assert likelihood.call_count <= longer.diagnostics.calls - uninterrupted_result.diagnostics.calls + 20


def test_emcee_moves_resume_exactly_and_changed_moves_are_rejected(tmp_path):
    path, options = tmp_path / "fit", {"moves": [(emcee.moves.DEMove(), 0.7), (emcee.moves.StretchMove(a=3), 0.3)]}
    expected = sample(**options, ess=100)
    with pytest.raises(KeyboardInterrupt):
        sample(
            CountingLikelihood(expected.diagnostics.calls * 3 // 4, raise_sigint), checkpoint=path, **options, ess=100
        )
    with pytest.raises(ValueError, match=r"moves was .*StretchMove\(a=3"):
        sample(checkpoint=path, moves=emcee.moves.StretchMove(), ess=100)
    assert_equal_results(sample(checkpoint=path, **options, ess=100), expected)


def test_relaxed_log_prior_is_rejected(tmp_path):
    def model(upper_bound):
        return mb.Model(
            ["a", "b"], evaluate_gaussian, lambda t: 0.0 if -5 < t[0] < 5 and -5 < t[1] < upper_bound else -np.inf
        )

    with pytest.raises(KeyboardInterrupt):
        sample(model(2).replace(log_likelihood=CountingLikelihood(10, raise_sigint)), checkpoint=tmp_path / "fit")
    with pytest.raises(ValueError, match=r"the prior let 'b' range|the log-prior at"):
        sample(model(2.01), checkpoint=tmp_path / "fit")


@pytest.mark.parametrize("method", ["exact", "quadrature"])
def test_exact_and_quadrature_use_the_checkpoint(tmp_path, method):
    first = sample(build_binomial_model(), method=method, checkpoint=tmp_path / "fit", seed=None)
    assert_equal_results(sample(build_binomial_model(), method=method, checkpoint=tmp_path / "fit", seed=None), first)
    with pytest.raises(ValueError, match="the data or the model have changed"):
        sample(build_binomial_model(success_count=6), method=method, checkpoint=tmp_path / "fit", seed=None)


def test_progress_shows_the_phases_and_the_ess(capsys):
    sample(progress=True)
    lines = capsys.readouterr().err.splitlines()
    assert len({line.split(":")[0] for line in lines}) >= 3
    assert lines[-1].startswith("mcbayes finished: ESS ")


@pytest.mark.parametrize("options", [{}, {"method": "quadrature"}, {"moves": emcee.moves.DEMove()}])
def test_the_global_bit_generator_is_neither_read_nor_changed(options):
    model = mb.Model({"x": (-10, 10)}, lambda x: -0.5 * x**2)
    expected = mb.sample(model, ess=100, seed=1, progress=False, **options)
    previous_generator, generator = np.random.get_bit_generator(), np.random.PCG64(0)
    np.random.set_bit_generator(generator)
    try:
        actual = mb.sample(model, ess=100, seed=1, progress=False, **options)
    finally:
        np.random.set_bit_generator(previous_generator)
    np.testing.assert_array_equal(actual["x"], expected["x"])
    assert generator.state == np.random.PCG64(0).state
