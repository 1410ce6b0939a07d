"""`Posterior.from_draws`: containers, weights, the ESS and the convergence claim."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from astropy import table, units
from hypothesis import given, settings
from hypothesis import strategies as st

import mcbayes as mb
from mcbayes.results.io.imported import expand_weights
from tests.results.factories import build_posterior, mark_unconverged
from tests.results.io.markov_chains import generate_autoregressive_chains, run_metropolis

DATA_DIRECTORY = Path(__file__).with_name("data")
NAMES = ["a", "b"]
CHAINS = generate_autoregressive_chains((4, 1500, 2), 0.5, seed=0)
POINTS = np.random.default_rng(1).normal(size=(2000, 2))
from_draws = mb.Posterior.from_draws


def build_frame(chains):
    chain, draw = np.indices(chains.shape[:2]).reshape(2, -1)
    return pd.DataFrame({"chain": chain, "draw": draw, "a": chains[..., 0].ravel(), "b": chains[..., 1].ravel()})


def build_tree(chains, **groups):
    arrays = {name: (("draw", "chain"), chains[..., index].T) for index, name in enumerate(NAMES)}
    return xarray.DataTree.from_dict({"posterior": xarray.Dataset(arrays), **groups})


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        list,
        build_frame,
        lambda chains: build_frame(chains).sample(frac=1, random_state=0).set_index(["chain", "draw"]),
        build_tree,
        lambda chains: build_tree(chains)["posterior"],
        lambda chains: xarray.DataArray(chains.transpose(1, 2, 0), dims=("draw", "name", "chain")),
    ],
)
def test_containers_of_chains_give_the_same_result(convert):
    posterior = from_draws(convert(CHAINS), NAMES)
    np.testing.assert_array_equal(posterior.chains("b"), CHAINS[..., 1])
    assert posterior.diagnostics.converged
    assert posterior.diagnostics.ess == pytest.approx(6000 / 3, rel=0.25)


@pytest.mark.parametrize(
    "draws",
    [
        POINTS,
        POINTS.tolist(),
        pd.DataFrame(POINTS),
        pd.DataFrame(POINTS[:, ::-1], columns=NAMES[::-1]),
        dict(zip(NAMES, POINTS.T, strict=True)),
        np.rec.fromarrays(POINTS.T, names=NAMES),
        table.Table(POINTS, names=NAMES),
    ],
)
def test_draws_of_unknown_order_get_no_convergence_claim(draws):
    posterior = from_draws(draws, NAMES)
    np.testing.assert_array_equal(posterior.points, POINTS)
    assert not posterior.diagnostics.converged
    assert not posterior.diagnostics.problems


def test_unchecked_result_can_be_shown_saved_and_overlaid(tmp_path):
    posterior = from_draws(POINTS, NAMES, labels={"a": r"$\alpha$"}, units={"a": "km"})
    posterior.save(tmp_path / "fit.nc")
    posterior.save_chain(tmp_path / "fit")
    for result in (mb.load(tmp_path / "fit.nc"), mb.load_chain(tmp_path / "fit"), from_draws(posterior.to_arviz())):
        assert "Convergence not checked (imported): ESS at most 2,000." in result.table()
        assert "NOT CONVERGED" not in result.table() + result.latex()
    assert mb.load(tmp_path / "fit.nc").variables == posterior.variables
    assert mb.corner({"one": posterior, "two": from_draws(CHAINS, NAMES)}).get_suptitle() == ""
    with pytest.raises(ValueError, match="MAP estimate is unknown"):
        posterior.mode()


def test_metadata_comes_from_containers_and_arguments():
    draws = table.QTable({"mass": np.abs(POINTS[:, 0]) * units.GeV, "phase": POINTS[:, 1], "n": np.arange(2000) % 3})
    bounds = {"mass": (0, None), "phase": (0, 2 * np.pi)}
    posterior = from_draws(draws, bounds=bounds, periodic=["phase"], derived=["n"])
    assert (posterior.variable("mass").unit, posterior.variable("mass").bounds) == ("GeV", (0, np.inf))
    np.testing.assert_allclose(posterior["phase"], POINTS[:, 1] % (2 * np.pi))
    assert (posterior.variable("n").role, posterior.variable("n").integer) == ("derived", True)


def test_tree_keeps_units_and_labels():
    names = ["a", "z[0]", "z[1]"]
    points = np.random.default_rng(0).normal(size=(500, 3))
    tree = from_draws(points, names, units={"a": "km", "z": "s"}, labels={"a": "$a_0$"}).to_arviz()
    actual = [(variable.unit, variable.label) for variable in from_draws(tree).select(names)]
    assert actual == [("km", "$a_0$"), ("s", None), ("s", None)]


def test_tree_keeps_vectors_and_failed_checks():
    original = build_posterior({"z[0]": POINTS[:, 0], "z[1]": POINTS[:, 1]}, model=build_vector_model())
    np.testing.assert_array_equal(from_draws(original.to_arviz())["z"], POINTS)
    with pytest.warns(mb.ConvergenceWarning, match="too few effective"):
        from_draws(mark_unconverged(original).to_arviz())
    statistics = xarray.Dataset({"diverging": (("chain", "draw"), CHAINS[..., 0] > 3)})
    with pytest.warns(mb.ConvergenceWarning, match=f"{np.sum(CHAINS[..., 0] > 3)} transitions diverged"):
        from_draws(build_tree(CHAINS, sample_stats=statistics))


def build_vector_model():
    return mb.Model({"z": mb.Parameter((-9, 9), size=2)}, lambda theta: np.zeros(len(theta)), vectorized=True)


@pytest.mark.parametrize(
    "chains",
    [
        CHAINS + np.array([0, 0, 0, 0.7])[:, None, None],
        CHAINS + np.linspace(1, 0, 1500)[:, None],
        [CHAINS[0], CHAINS[1, :900], 2 * CHAINS[2, :1200]],
        CHAINS[:, :60],
        [CHAINS[0], CHAINS[1, :3]],
    ],
    ids=["offset", "drift", "unequal lengths and scales", "short", "one very short"],
)
def test_faulty_chains_do_not_converge(chains):
    with pytest.warns(mb.ConvergenceWarning):
        assert not from_draws(chains, NAMES).diagnostics.converged


def test_chains_of_unequal_length_keep_every_draw():
    chains = [CHAINS[0], CHAINS[1, :901], CHAINS[2, :1200]]
    posterior = from_draws(chains, NAMES)
    np.testing.assert_array_equal(posterior.points, np.concatenate(chains))
    assert posterior.diagnostics.converged


def test_multiplicities_equal_repeated_rows():
    chains = [run_metropolis(6000, seed) for seed in range(2)]
    weighted = from_draws([rows[:, 2:] for rows in chains], NAMES, weights=[rows[:, 0] for rows in chains])
    repeated = from_draws([np.repeat(rows[:, 2:], rows[:, 0].astype(int), axis=0) for rows in chains], NAMES)
    np.testing.assert_array_equal(weighted.points, repeated.points)
    assert weighted.diagnostics.ess == repeated.diagnostics.ess


@pytest.mark.parametrize("has_chain_axis", [True, False])
@pytest.mark.parametrize("correlation", [0.0, pytest.param(0.8, marks=pytest.mark.slow)])
def test_ess_of_importance_weights_predicts_the_scatter_of_the_mean(correlation, has_chain_axis):
    chains = generate_autoregressive_chains((400, 20_000 if correlation else 3000, 1), correlation, seed=2)
    weights = np.exp(0.7 * chains[..., 0])  # shifts the mean to 0.7
    means = np.average(chains[..., 0], weights=weights, axis=1)
    posterior = from_draws(chains[:1] if has_chain_axis else chains[0], ["a"], weights=weights[0])
    row = posterior.summary().loc["a"]
    assert row["mean"] == pytest.approx(means[0], abs=0.3 * means.std())
    assert 0.7 < row["mcse"] / means.std() < 1.6
    assert posterior.diagnostics.ess < 1.6 / means.var()


def test_repeated_rows_do_not_raise_the_ess():
    shuffled = np.random.default_rng(0).permutation(np.repeat(POINTS[:500], 8, axis=0))
    posterior = from_draws(shuffled, NAMES)
    assert posterior.diagnostics.ess == pytest.approx(500)
    assert posterior.summary()["ess"].max() <= 500.001


@pytest.mark.parametrize("sampler", ["dynesty", "nautilus"])
def test_nested_samples_match_the_exact_posterior(sampler):
    with np.load(DATA_DIRECTORY / f"{sampler}.npz") as file:
        points = file["samples" if sampler == "dynesty" else "points"]
        weights = file["weights"] if sampler == "dynesty" else np.exp(file["log_weights"])
    posterior = from_draws(points, NAMES, weights=weights, bounds={"b": (0, 40)})
    kish_ess = weights.sum() ** 2 / np.sum(weights**2)
    assert posterior.diagnostics.ess == pytest.approx(kish_ess)
    assert not posterior.diagnostics.checked
    summary = posterior.summary()
    errors = np.array([0.5, 2]) / np.sqrt(kish_ess)
    assert np.all(np.abs(summary["mean"] - np.average(points, weights=weights, axis=0)) < 0.5 * errors)
    assert np.all(np.abs(summary["mean"] - [1, 2]) < 4 * errors)
    assert np.all(summary["ess"] > kish_ess / 2)
    assert "upper limit" in summary.loc["b", "region"]


def test_degenerate_weights_are_a_problem():
    with pytest.warns(mb.ConvergenceWarning, match="ESS of at most"):
        from_draws(POINTS, NAMES, weights=np.exp(5 * POINTS[:, 0]))


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.floats(1e-6, 1), min_size=1, max_size=30), st.sampled_from([1e-300, 1, 1e12, 1e300]))
def test_resampled_counts_are_proportional_to_the_weights(weights, scale):
    weights = np.array(weights)
    counts = np.bincount(expand_weights(scale * weights), minlength=len(weights))
    assert np.abs(counts - counts.sum() * weights / weights.sum()).max() <= 1 + 1e-6


@pytest.mark.parametrize(
    ("draws", "options", "message"),
    [
        (POINTS, {"names": None}, "names must list 2 names"),
        (POINTS.T, {}, "2 draws of 2,000 quantities"),
        (CHAINS.swapaxes(0, 1), {}, "swapaxes"),
        (POINTS, {"weights": POINTS[:, 0] - 9}, "log weights"),
        (POINTS, {"weights": np.ones(5)}, "each of 2,000 draws"),
        (POINTS, {"weights": np.zeros(2000)}, "positive weight"),
        (POINTS, {"weights": "w"}, "not a column"),
        (POINTS, {"bounds": {"a": (0, 9)}}, "outside them"),
        (POINTS, {"bounds": {"c": (0, 9)}}, "bounds has 'c'"),
        (POINTS, {"periodic": ["a"]}, "needs finite bounds"),
        (np.where(POINTS > 3, np.nan, POINTS), {}, "=nan in row"),
        (np.ma.masked_greater(POINTS, 3), {}, "masked"),
        (np.ones((9, 2)), {}, "No sampled parameter varies"),
        (np.ones((0, 2)), {}, "empty"),
        ({"a": POINTS[:, 0], "weight": POINTS[:, 1]}, {"names": None}, "pass weights='weight'"),
        ({"a": CHAINS[..., 0], "b": CHAINS[..., 1]}, {}, "arviz.from_dict"),
        (pd.DataFrame(POINTS), {"weights": pd.Series(np.ones(2000))[::-1]}, "different indexes"),
    ],
)
def test_invalid_input_is_refused(draws, options, message):
    with pytest.raises(ValueError, match=message):
        from_draws(draws, **{"names": NAMES, **options})
