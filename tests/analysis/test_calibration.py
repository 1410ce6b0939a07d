import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.analysis import calibration
from mcbayes.analysis.calibration import Calibration
from mcbayes.execution.budget import INTERRUPTED_REASON
from mcbayes.likelihoods import Curve, Normal, Poisson
from mcbayes.model.variable import Variable
from tests.analysis.reference_posteriors import build_posterior_from_draws

MEAN = mb.Model({"a": stats.norm(0, 3)}, Normal(np.zeros(5), "a", 1.0))
SEEDED_OPTIONS = {"seed": 1, "progress": False}


def patch_sampler(monkeypatch, draw, problems=()):
    """Replace the sampler with one whose faults are known."""

    def sample(model, seed, **_):
        return build_posterior_from_draws(model, draw(model, np.random.default_rng(seed)), problems=problems)

    monkeypatch.setattr(calibration, "sample", sample)


def test_correct_model_is_calibrated():
    result = mb.calibrate(MEAN, **SEEDED_OPTIONS)
    assert result.calibrated
    assert result.ranks.shape == (100, 2)
    assert result.table.loc["a", "in_68"] == pytest.approx(0.68, abs=4 * 0.047)
    assert "Calibrated" in str(result)


def test_progress_is_brief_in_a_log_and_the_seed_fixes_the_result(capsys):
    first = mb.calibrate(MEAN, runs=10)
    assert "10 of 10 fits" in capsys.readouterr().err.splitlines()[1]
    assert np.array_equal(first.ranks, mb.calibrate(MEAN, runs=10, seed=first.seed, progress=False).ranks)


@pytest.mark.parametrize(("shift", "sd", "fault"), [(0, 2, "too narrow"), (0, 0.4, "too wide"), (0.4, 1, "too high")])
def test_misspecified_likelihood_is_detected_and_classified(shift, sd, fault):
    result = mb.calibrate(
        MEAN, simulate=lambda truth, rng: rng.normal(truth["a"] + shift, sd, 5), runs=60, **SEEDED_OPTIONS
    )
    assert result.faults["a"] == fault
    assert "NOT CALIBRATED" in str(result)


@pytest.mark.slow
def test_false_positive_rate_is_at_most_one_percent():
    variables, trials = (Variable("a"), Variable("b")), 600
    samples = np.random.default_rng(0).random((trials, 20, 2))
    false_positive_count = sum(not Calibration(variables, ranks, 0, 0).calibrated for ranks in samples)
    assert stats.binom.sf(false_positive_count - 1, trials, 0.01) > 1e-3


def test_log_likelihood_ranks_detect_a_sampler_that_ignores_the_data(monkeypatch):
    patch_sampler(monkeypatch, lambda model, rng: rng.normal(0, 3, 400))
    assert list(mb.calibrate(MEAN, runs=60, **SEEDED_OPTIONS).faults) == ["log-likelihood"]


def test_integer_ties_cause_no_false_positive(monkeypatch):
    def draw(model, rng):
        mass = stats.poisson.pmf(model.likelihood.observed[0], [1, 2, 3])
        return rng.choice([1, 2, 3], 400, p=mass / mass.sum())

    patch_sampler(monkeypatch, draw)
    assert mb.calibrate(mb.Model({"n": stats.randint(1, 4)}, Poisson(0, "n")), runs=150, **SEEDED_OPTIONS).calibrated


@pytest.mark.parametrize("returns", ["args", "function"])
def test_hand_written_likelihoods(returns, monkeypatch):
    def simulate(truth, rng):
        y = rng.normal(truth["a"])
        return (y,) if returns == "args" else lambda a, _: -0.5 * (a - y) ** 2

    def draw(model, rng):
        y = np.diff(model.evaluate_likelihood([[-0.5], [0.5]])[:, 0])
        return rng.normal(y / 2, 0.5**0.5, 400)

    patch_sampler(monkeypatch, draw)
    model = mb.Model({"a": stats.norm()}, lambda a, y: -0.5 * (a - y) ** 2, args=(9.0,))
    assert mb.calibrate(model, simulate=simulate, runs=40, **SEEDED_OPTIONS).calibrated


def test_unconverged_fits_are_counted_and_an_interrupt_ends_the_loop(monkeypatch):
    patch_sampler(monkeypatch, lambda model, rng: rng.normal(size=400), ("Too short.",))
    with pytest.warns(mb.ConvergenceWarning, match="10 of the 10"):
        assert "10 of the fits did not converge" in str(mb.calibrate(MEAN, runs=10, **SEEDED_OPTIONS))
    patch_sampler(monkeypatch, lambda model, rng: rng.normal(size=400), (INTERRUPTED_REASON.capitalize(),))
    with pytest.raises(KeyboardInterrupt):
        mb.calibrate(MEAN, **SEEDED_OPTIONS)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (MEAN, {"runs": 3}, "runs must be"),
        (MEAN, {"ess": 50}, "ess must be"),
        (MEAN, {"checkpoint": "file"}, "checkpoint"),
        (MEAN, {"simulate": 3}, "simulate must be"),
        (MEAN, {"simulate": lambda truth, rng: [np.nan] * 5}, "with truth a="),
        (mb.Model(["a"], MEAN.likelihood), {}, "improper"),
        (mb.Model({"a": (0, 1)}, lambda a: 0.0), {}, "Give simulate="),
        (mb.Model({"a": (0, 1)}, lambda a: 0.0), {"simulate": lambda truth, rng: np.ones(2)}, "args as a tuple"),
        ("model", {}, "needs a Model"),
    ],
)
def test_invalid_input_raises(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mb.calibrate(model, **SEEDED_OPTIONS, **options)


TIME = np.linspace(0, 10, 25)
SAMPLED = {
    "decay with unknown noise": mb.Model(
        {"height": (1, 10), "life": stats.loguniform(0.5, 20), "floor": stats.norm(0, 1), "noise": (0.1, 1)},
        Normal(TIME, Curve(lambda t, height, life, floor: height * np.exp(-t / life) + floor, TIME), "noise"),
    ),
    "sinusoid with aliases": mb.Model(
        {"amplitude": (0, 3), "frequency": (0.5, 4), "phase": mb.Parameter((0, 2 * np.pi), periodic=True)},
        Normal(TIME, lambda amplitude, frequency, phase: amplitude * np.sin(frequency * TIME + phase), 1.0),
    ),
    "change point in counts": mb.Model(
        {"early": stats.expon(scale=4), "late": stats.expon(scale=4), "change": stats.randint(1, 25)},
        Poisson(np.zeros(25), lambda early, late, change: np.where(np.arange(25) < change, early, late)),
    ),
}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::mcbayes.ConvergenceWarning")
@pytest.mark.parametrize("name", SAMPLED)
def test_ensemble_sampler_is_calibrated(name):
    result = mb.calibrate(SAMPLED[name], method="ensemble", **SEEDED_OPTIONS)
    print(result)
    assert result.calibrated
    assert result.unconverged <= 5
