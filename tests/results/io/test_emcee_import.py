import re

import emcee
import numpy as np
import pytest

import mcbayes as mb
from mcbayes.results.io.emcee_adapter import get_sampler_moves
from mcbayes.stats.snooker import is_snooker_biased


def evaluate_gaussian(points):
    return -0.5 * np.sum(points**2, axis=1)


def run_sampler(steps, start=None, log_density=evaluate_gaussian, **options):
    start = 30 + 1e-3 * np.random.default_rng(0).normal(size=(16, 2)) if start is None else start
    sampler = emcee.EnsembleSampler(
        *start.shape, log_density, vectorize=True, **{"moves": emcee.moves.DEMove(), **options}
    )
    sampler.random_state = np.random.RandomState(0).get_state()
    with np.errstate(invalid="ignore"):
        sampler.run_mcmc(start, steps)
    return sampler


def collect_problems(sampler, **options):
    with pytest.warns(mb.ConvergenceWarning):
        posterior = mb.from_emcee(sampler, ["a", "b"], **options)
    assert "NOT CONVERGED" in str(posterior)
    return " ".join(posterior.diagnostics.problems)


@pytest.fixture(scope="module")
def long_run():
    return run_sampler(1500)


def test_burn_in_is_found_and_dropped(long_run, tmp_path):
    posterior = mb.from_emcee(long_run, ["a", "b"])
    error = posterior.diagnostics.ess**-0.5
    assert posterior.diagnostics.converged
    assert posterior.points.mean(axis=0) == pytest.approx(0, abs=4 * error)
    assert posterior.points.std(axis=0) == pytest.approx(1, abs=4 * error)
    np.testing.assert_array_equal(posterior.chains("b"), long_run.get_chain()[-posterior.shape[1] :, :, 1].T)
    assert posterior.mode() == pytest.approx({"a": 0, "b": 0}, abs=0.1)
    assert "miss a mode" in str(posterior)
    with pytest.raises(ValueError, match=r"[Ii]mported chain"):
        _ = posterior.evidence
    posterior.save(tmp_path / "chain.nc")
    assert str(mb.load(tmp_path / "chain.nc")) == str(posterior) == str(mb.from_emcee(long_run.backend, ["a", "b"]))


def test_a_given_burn_in_is_applied_and_checked(long_run):
    assert mb.from_emcee(long_run, ["a", "b"], burn_in=500).shape == (16, 1000)
    assert "Raise burn_in" in collect_problems(long_run, burn_in=0)


@pytest.mark.parametrize(("steps", "expected_text"), [(1, "too few"), (20, "drifting"), (300, "Run at least")])
def test_short_runs_are_unconverged(steps, expected_text):
    assert expected_text in collect_problems(run_sampler(steps))


def test_walkers_split_between_modes_are_unconverged():
    start = np.random.default_rng(0).normal(size=(16, 2)) + np.repeat([[50, 0], [-50, 0]], 8, axis=0)
    sampler = run_sampler(600, start, lambda points: evaluate_gaussian(np.abs(points) - [50, 0]), moves=None)
    assert "separate modes" in collect_problems(sampler)


def test_stuck_and_excluded_walkers_are_unconverged():
    start = np.random.default_rng(0).normal(size=(16, 2))
    start[0] = 1e6
    messages = collect_problems(
        run_sampler(
            100,
            start,
            lambda points: np.where(points[:, 0] < 1e3, evaluate_gaussian(points), -np.inf),
            moves=emcee.moves.GaussianMove(1.0),
        )
    )
    assert "1 of 16 walkers have no finite" in messages
    assert "1 of 16 walkers never moved" in messages


def test_sampler_moves_are_read():
    moves = (emcee.moves.DEMove(), emcee.moves.StretchMove())
    sampler = emcee.EnsembleSampler(8, 2, evaluate_gaussian, moves=list(zip(moves, (0.7, 0.3), strict=True)))
    assert get_sampler_moves(sampler) == moves
    assert get_sampler_moves(sampler.backend) == ()


def test_a_biased_move_is_named():
    move = emcee.moves.DESnookerMove()
    assert ("DESnookerMove" in collect_problems(run_sampler(10, moves=move))) == is_snooker_biased(move)


@pytest.mark.filterwarnings("ignore::mcbayes.ConvergenceWarning")
@pytest.mark.parametrize("dtype", [None, [("s", float), ("t", float)]])
def test_bounds_and_blobs(dtype):
    def evaluate_half_plane(points):
        return [(-a - b * b if a > 0 else -np.inf, a + b, a * b) for a, b in points]

    sampler = run_sampler(300, np.random.default_rng(0).uniform(size=(16, 2)), evaluate_half_plane, blobs_dtype=dtype)
    posterior = mb.from_emcee(sampler, {"a": (0, np.inf), "b": None}, blobs=["sum", "product"])
    np.testing.assert_allclose(posterior["product"], posterior["a"] * posterior["b"])
    assert posterior.summary()["text"]["a"].startswith("<")
    with pytest.raises(ValueError, match="1 names for the 2"):
        mb.from_emcee(sampler, ["a", "b"], blobs=["sum"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a"]}, "2 parameters"),
        ({"names": "ab"}, "names must"),
        ({"names": ["a", "a"]}, "twice"),
        ({"names": {"a": (0, 1), "b": None}}, "outside"),
        ({"burn_in": 1500}, "burn_in"),
        ({"burn_in": 0.5}, "burn_in"),
        ({"blobs": ["c"]}, "stored none"),
        ({"sampler": np.ones((5, 2))}, "EnsembleSampler"),
        ({"sampler": emcee.EnsembleSampler(8, 2, evaluate_gaussian)}, "run_mcmc"),
    ],
)
def test_bad_input_is_named(long_run, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mb.from_emcee(**{"sampler": long_run, "names": ["a", "b"], **options})


CENTERS = np.array([5.0, -20.0, 100.0])
ignore_convergence = pytest.mark.filterwarnings("ignore::mcbayes.ConvergenceWarning")


def run_named_sampler(parameter_names, **options):
    """Three columns that stay near CENTERS, with the blobs of `blobs_dtype` if that is given."""

    def compute_log_probability(parameters):
        point = np.empty(3)
        for name, indices in sampler.parameter_names.items():
            point[indices] = parameters[name]
        log_probability = -0.5 * np.sum((point - CENTERS) ** 2)
        return (log_probability, point[0], 2 * point[1:], "text") if options else log_probability

    sampler = emcee.EnsembleSampler(8, 3, compute_log_probability, parameter_names=parameter_names, **options)
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(CENTERS + np.random.default_rng(0).normal(size=(8, 3)), 20)
    return sampler


@ignore_convergence
@pytest.mark.parametrize(
    ("parameter_names", "names", "expected_columns"),
    [
        (["a", "b", "c"], None, {"a": 0, "b": 1, "c": 2}),
        (["a", "b", "c"], ["c", "a", "b"], {"c": 2, "a": 0, "b": 1}),
        (["a", "b", "c"], {"c": (0, np.inf)}, {"c": 2, "a": 0, "b": 1}),
        (["a", "b", "c"], ["x", "b", "z"], {"x": 0, "b": 1, "z": 2}),
        ({"a": 2, "b": 0, "c": 1}, ["a", "b", "c"], {"a": 2, "b": 0, "c": 1}),
        ({"v": [2, 0], "s": 1}, None, {"v[0]": 2, "v[1]": 0, "s": 1}),
        ({"v": [2, 0], "s": 1}, {"s": None, "v": (0, 200)}, {"s": 1, "v[0]": 2, "v[1]": 0}),
        ({"v": [2, 0], "s": 1}, ["v[0]", "v[1]", "s"], {"v[0]": 2, "v[1]": 0, "s": 1}),
    ],
)
def test_parameter_names_select_their_columns(parameter_names, names, expected_columns):
    sampler = run_named_sampler(parameter_names)
    posterior = mb.from_emcee(sampler, names, burn_in=0)
    assert posterior.names == tuple(expected_columns)
    for name, index in expected_columns.items():
        np.testing.assert_array_equal(posterior.chains(name), sampler.get_chain()[:, :, index].T)
        assert posterior.mode()[name] == pytest.approx(CENTERS[index], abs=3)


@ignore_convergence
def test_blob_fields_are_matched_by_name():
    sampler = run_named_sampler(["a", "b", "c"], blobs_dtype=[("first", float), ("rest", float, 2), ("tag", "U4")])
    posterior = mb.from_emcee(sampler)
    assert posterior.names == ("a", "b", "c", "first", "rest[0]", "rest[1]")
    assert "omitted: tag" in " ".join(posterior.diagnostics.notes)
    reordered = mb.from_emcee(sampler, blobs=["rest", "first"])
    np.testing.assert_array_equal(reordered["first"], reordered["a"])
    np.testing.assert_array_equal(reordered["rest"], 2 * reordered[["b", "c"]])
    assert mb.from_emcee(sampler, blobs=()).names == ("a", "b", "c")
    with pytest.raises(ValueError, match="'tag' has dtype"):
        mb.from_emcee(sampler, blobs=["tag"])
    with pytest.raises(ValueError, match="contradicts the sampler's blobs_dtype"):
        mb.from_emcee(sampler, blobs=["other", "first"])
    with pytest.raises(ValueError, match="contradicts the sampler's parameter_names"):
        mb.from_emcee(sampler, ["b", "x", "c"])


@ignore_convergence
def test_call_count_includes_the_initial_state():
    batch_sizes = []
    sampler = run_sampler(30, log_density=lambda points: batch_sizes.append(len(points)) or evaluate_gaussian(points))
    assert mb.from_emcee(sampler, ["a", "b"]).diagnostics.calls == sum(batch_sizes)


@pytest.mark.parametrize("step_count", [2, 40, 600])
@pytest.mark.parametrize("initial_sd", [1e-4, 1.0])
@pytest.mark.parametrize(("dimension", "autocorrelation_time"), [(2, 29), (10, 117)])  # measured on long chains
def test_recommended_step_count_covers_50_autocorrelation_times(
    step_count, initial_sd, dimension, autocorrelation_time
):
    sampler = run_sampler(step_count, initial_sd * np.random.default_rng(1).normal(size=(32, dimension)), moves=None)
    with pytest.warns(mb.ConvergenceWarning):
        posterior = mb.from_emcee(sampler, list("abcdefghij")[:dimension])
    recommended = re.search(r"Run at least ([\d,]+) stored steps", " ".join(posterior.diagnostics.problems))[1]
    assert 50 <= int(recommended.replace(",", "")) / autocorrelation_time <= 400
