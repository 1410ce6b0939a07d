"""The choice of the blocked method, its structure detection, and its use of budgets, workers and checkpoints."""

import itertools
import signal
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import mcbayes as mb
from mcbayes.execution.budget import Budget
from mcbayes.execution.evaluator import Evaluator
from mcbayes.inference.blocked import method
from mcbayes.inference.blocked.applicability import prefers_blocked_updates
from mcbayes.inference.blocked.chains import BlockedChains
from mcbayes.inference.blocked.density import FactorizedDensity
from mcbayes.inference.blocked.dependencies import NO_ELEMENT, detect_dependencies
from mcbayes.inference.blocked.screening import screen_points
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.likelihoods import Normal, StudentT
from mcbayes.stats.arviz_adapter import compute_ess_and_rhat
from tests.inference.blocked import cases

Y = np.random.default_rng(0).normal(1, 1, 6)


def build_model(likelihood, size=None, **parameters):
    latent = mb.Parameter(cases.NORMAL_POPULATION, size=size or len(Y))
    return mb.Model({"mu": cases.MU_PRIOR, "tau": stats.lognorm(0.3), "z": latent} | parameters, likelihood)


def sample_briefly(model, **options):
    return mb.sample(model, **{"ess": 200, "seed": 0, "progress": False} | options)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(2, 70), st.integers(0, 100))
def test_detection_recovers_an_index_array(size, seed):
    rng = np.random.default_rng(seed)
    index = rng.integers(0, size, 30)
    model = build_model(Normal(np.zeros(30), mean=lambda z: z[index], sd=1) + Normal([0.0], mean="mu", sd=1), size)
    density = FactorizedDensity(model, Evaluator(model))
    elements = detect_dependencies(density, model.declared.draw_points(rng, 2), {})["z"]
    assert elements[-31:].tolist() == [*index, NO_ELEMENT]


@pytest.mark.parametrize(
    ("likelihood", "reason"),
    [
        (lambda mu, tau, z: -0.5 * np.sum((Y - z) ** 2), "plain function"),
        (Normal(Y, mean=lambda z: z + np.roll(z, 1), sd=1), "several of its elements"),
        (Normal(Y, mean="z", cov=0.5 + 0.5 * np.eye(6)), "several of its elements"),
        (Normal(Y, mean="z", sd=1) + (lambda mu, tau, z: -(z.sum() ** 2)), "several of its elements"),
    ],
)
def test_coupled_latent_variables_are_refused_with_the_reason(likelihood, reason):
    with pytest.raises(ValueError, match=reason):
        sample_briefly(build_model(likelihood), method="blocked")


def test_verification_finds_a_coupling_that_the_first_detection_missed(monkeypatch):
    coupled = build_model(Normal(Y, mean=lambda z: z + 0.01 * np.roll(z, 1), sd=1))
    independent = build_model(Normal(Y, mean="z", sd=1))
    wrong_densities = [FactorizedDensity(independent, Evaluator(independent))]

    def detect_wrongly_once(density, points, known):
        return detect_dependencies(wrong_densities.pop() if wrong_densities else density, points, known)

    monkeypatch.setattr(method, "detect_dependencies", detect_wrongly_once)
    with pytest.raises(ValueError, match="several of its elements"):
        sample_briefly(coupled, method="blocked")


@pytest.mark.filterwarnings("ignore::mcbayes.ConvergenceWarning")
def test_auto_falls_back_to_the_general_sampler_and_resumes_it(tmp_path):
    model = build_model(Normal(Y, mean=lambda z: z + np.roll(z, 1), sd=1))
    first = sample_briefly(model, checkpoint=tmp_path / "run.ckpt", max_calls=1000)
    second = sample_briefly(model, checkpoint=tmp_path / "run.ckpt", max_calls=1500)
    assert first.method == second.method == "ensemble"
    assert first.diagnostics.calls < second.diagnostics.calls


def test_a_small_model_with_a_global_parameter_in_its_likelihood_keeps_the_mode_search():
    def build_periodic_model(size):
        t = np.arange(size)
        return build_model(Normal(np.ones(size), mean=lambda z, f: z * np.sin(f * t), sd=1), size, f=(0, 3))

    assert not prefers_blocked_updates(build_periodic_model(10))
    assert prefers_blocked_updates(build_periodic_model(100))


def test_a_resumed_run_on_workers_has_the_draws_of_an_unbroken_one(tmp_path, capsys):
    model = build_model(StudentT(Y, mean="z", sd=1, dof=3))
    expected = sample_briefly(model)
    for max_calls, message in (
        (500, "during warm-up"),
        (expected.diagnostics.calls - 1000, "final checks did not run"),
    ):
        with pytest.warns(mb.ConvergenceWarning, match=message):
            partial = sample_briefly(model, checkpoint=tmp_path / "run.ckpt", max_calls=max_calls)
        assert partial.diagnostics.calls <= max_calls
        assert not partial.has_evidence
    with ThreadPoolExecutor(2) as pool:
        resumed = sample_briefly(model, checkpoint=tmp_path / "run.ckpt", workers=pool, progress=True)
    assert f"finished: ESS {int(expected.diagnostics.ess)} of 200" in capsys.readouterr().err
    np.testing.assert_array_equal(resumed.points, expected.points)
    assert (resumed.evidence, resumed.diagnostics.calls) == (expected.evidence, expected.diagnostics.calls)
    assert resumed.method == "blocked"


@pytest.mark.slow
def test_worker_processes_do_not_change_the_draws():
    model = build_model(StudentT(Y, mean=lambda z: z, sd=1, dof=3))
    np.testing.assert_array_equal(sample_briefly(model, workers=2).points, sample_briefly(model).points)


def call_before_stage(monkeypatch, stage_name, call_index, action):
    """Call `action` once, before the stage's call of that index."""
    run_stage, indices = getattr(method._BlockedRun, stage_name), itertools.count()

    def run_after_action(run, *arguments):
        if next(indices) == call_index:
            action(run.context)
        return run_stage(run, *arguments)

    monkeypatch.setattr(method._BlockedRun, stage_name, run_after_action)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["crossed_effects", "power_law_population"])
def test_a_run_stopped_by_sigterm_in_each_phase_resumes_to_the_same_draws(name, tmp_path, monkeypatch):
    model, path = cases.CASES[name]().model, tmp_path / "run.ckpt"
    expected = sample_briefly(model)
    for stage_name in ("explore_posterior", "adapt_kernel", "sample_posterior"):
        call_before_stage(monkeypatch, stage_name, 1, lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(SystemExit, match="143"):
            sample_briefly(model, checkpoint=path)
    np.testing.assert_array_equal(sample_briefly(model, checkpoint=path).points, expected.points)


def test_max_seconds_returns_the_draws_so_far_with_their_ess(monkeypatch):
    call_before_stage(monkeypatch, "sample_posterior", 1, lambda context: setattr(context.budget, "max_seconds", 0))
    monkeypatch.setattr(Budget, "check_result_deadline", lambda _: None)
    with pytest.warns(mb.ConvergenceWarning, match="max_seconds"):
        posterior = sample_briefly(build_model(Normal(Y, mean="z", sd=1)), ess=10_000, max_seconds=1000)
    assert 100 < posterior.diagnostics.ess < 1.5 * len(posterior.points) < 10_000


def test_large_chains_are_thinned_and_still_reach_the_ess(monkeypatch):
    monkeypatch.setattr("mcbayes.inference.blocked.chains.MAX_DRAW_BYTES", 0)
    monkeypatch.setattr(method.adaptation, "MAX_WIDE_WEIGHT", 0.8)
    monkeypatch.setattr(method.adaptation, "WIDE_DRAW_COUNT", np.inf)  # most global proposals are then rejected
    monkeypatch.setattr(method.adaptation, "WIDE_SCALE_EXCESS", 3)
    thinnings, build_result = [], method.build_result

    def record_thinning(state, *arguments):
        thinnings.append(state.chains.thinning)
        return build_result(state, *arguments)

    monkeypatch.setattr(method, "build_result", record_thinning)
    posterior = sample_briefly(build_model(Normal(Y, mean="z", sd=1)), ess=1000)
    assert posterior.diagnostics.converged
    assert len(posterior.points) <= 2 * 1000
    assert max(thinnings) > 1


def test_latent_variables_do_not_make_a_correct_model_a_poor_fit():
    rng, index = np.random.default_rng(0), np.arange(300) // 2
    y = rng.normal(rng.normal(0, 1, 150)[index], 3)
    diagnostics = sample_briefly(build_model(Normal(y, mean=lambda z: z[index], sd=3), 150)).diagnostics
    assert diagnostics.notes == ()
    assert abs(diagnostics.chi_squared - diagnostics.degrees_of_freedom) < 4 * np.sqrt(2 * 300)


def test_nan_where_the_posterior_has_mass_is_an_error():
    with pytest.raises(ValueError, match="returned NaN"):
        sample_briefly(build_model(Normal(Y, mean=lambda z: z + 0 * np.sqrt(z), sd=1)))


def test_nan_far_from_the_posterior_is_only_counted():
    posterior = sample_briefly(build_model(StudentT(Y, mean=lambda z: z + 0 * np.sqrt(z + 6), sd=0.5, dof=30)))
    assert posterior.diagnostics.converged
    assert posterior.diagnostics.undefined > 0


def test_screening_agrees_with_the_ranked_diagnostics_for_heavy_tails_at_any_scale():
    rng, ensemble_indices = np.random.default_rng(0), np.arange(32) // 8
    points = 1e-30 * rng.standard_cauchy((200, 32, 6))
    for step in range(1, 200):
        points[step] = np.where(rng.random((32, 6)) < np.linspace(0, 0.8, 6), points[step - 1], points[step])
    points[:, :8, 0] *= 3  # only the folded R-hat shows this
    ess, rhat = screen_points(points, ensemble_indices)
    expected_ess, expected_rhat = compute_ess_and_rhat(points.swapaxes(0, 1), ensemble_indices, is_batched=True)
    np.testing.assert_allclose(ess[1:], expected_ess[1:], rtol=0.25)
    assert min(rhat[0], expected_rhat[0]) > 1.01 > max(*rhat[1:], *expected_rhat[1:])


def test_rhat_has_no_false_alarm_among_thousands_of_parameters_and_finds_one_shifted_ensemble():
    rng = np.random.default_rng(0)
    rhat = np.sqrt(1 + 4 / 3 * rng.chisquare(3, 100_000) / 4000)
    walkers = Evaluations(np.zeros((32, 1)), np.zeros(32), np.zeros(32), np.empty((32, 0)))
    chains = BlockedChains(None, walkers, walkers, np.full(len(rhat), 4000), rhat, is_global=False)
    assert chains.test_rhat(4000).all()
    assert not replace(chains, is_global=True).test_rhat(4000).all()

    points = rng.normal(size=(60, 32, 300))
    points[:, :8, 123] += 0.5
    draws = Evaluations(points, np.zeros((60, 32)), np.zeros((60, 32)), np.empty((60, 32, 0)))
    unknown = np.full(300, np.nan)
    chains = BlockedChains(None, draws[-1], draws, unknown, unknown, step_count=60, is_global=False)
    measured = chains.measure_as_needed(1000)
    assert not measured.has_converged(1000)
    assert np.flatnonzero(~measured.test_rhat(1000)).tolist() == [123]
