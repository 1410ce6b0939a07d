import copy
import inspect
import pickle

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from tests.results.factories import build_edge_case_posterior, build_posterior

NORMAL = np.random.default_rng(0).normal(size=(3, 4000))


@pytest.fixture(scope="module")
def posterior():
    model = mb.Model(
        {"slope": (-9, 9), "c": 2.0, "z": mb.Parameter(stats.norm(), size=2)},
        lambda slope, c, z: (-0.5 * slope**2, c * slope),
        blobs=["scaled"],
        derived={"total": lambda z: z.sum()},
    )
    return build_posterior(dict(zip(["slope", "z[0]", "z[1]"], NORMAL, strict=True)), model=model)


def test_every_kind_of_quantity_is_present(posterior):
    assert posterior.names == tuple(posterior) == ("slope", "c", "z[0]", "z[1]", "scaled", "total")
    assert list(posterior.summary().index) == list(posterior.names)
    assert list(posterior.summary(names=["total", "z"]).index) == ["total", "z[0]", "z[1]"]
    np.testing.assert_array_equal(posterior["z"], NORMAL[1:].T)
    np.testing.assert_array_equal(posterior["scaled"], 2 * NORMAL[0])
    np.testing.assert_array_equal(posterior["total"], NORMAL[1] + NORMAL[2])
    np.testing.assert_array_equal(posterior["c"], np.full(4000, 2.0))
    np.testing.assert_allclose(posterior.log_likelihood, -0.5 * NORMAL[0] ** 2)
    np.testing.assert_array_equal(posterior.points, NORMAL.T)
    assert posterior.chains("slope").shape == posterior.shape == (4, 1000)


def test_mode_is_the_joint_maximum(posterior):
    best = NORMAL[:, np.argmin(np.sum(NORMAL**2, axis=0))]
    assert posterior.mode() == {"slope": best[0], "c": 2.0, "z[0]": best[1], "z[1]": best[2]}


def test_a_result_cannot_be_changed(posterior):
    for instance in (posterior, copy.deepcopy(posterior)):
        for array in (instance["slope"], instance.chains("slope"), instance.points, instance.log_prior):
            with pytest.raises(ValueError, match="read-only"):
                array[0] = 0
    with pytest.raises(AttributeError):
        posterior.method = "exact"


def test_a_result_pickles():
    original = build_posterior({"x": NORMAL[0]})
    assert str(original) == str(pickle.loads(pickle.dumps(original)))


def test_wrong_names_and_missing_parts_are_explained(posterior):
    with pytest.raises(KeyError, match="did you mean 'slope'"):
        posterior["slop"]
    with pytest.raises(ValueError, match=r"'z\[0\]'"):
        posterior.marginal("z")
    with pytest.raises(ValueError, match="exact posterior"):
        _ = posterior.hyperparameters
    with pytest.raises(ValueError, match=r"no evidence\. The prior is improper\."):
        _ = build_posterior({"x": NORMAL[0]}, evidence="the prior is improper").evidence


def test_integer_draws_are_integers():
    assert np.bincount(build_edge_case_posterior(400)["count"]).sum() == 400


@pytest.mark.parametrize(
    ("draws", "prior", "note"),
    [
        (np.abs(NORMAL[0]), (0, 9), "reaches its lower bound, 0;"),
        (stats.truncnorm(-9, 1).ppf(stats.norm.cdf(NORMAL[0])), (-9, 1), "reaches its upper bound, 1;"),
        (stats.norm.cdf(NORMAL[0]), (0, 1), "reaches both of its bounds"),
        (np.minimum(np.abs(3 * NORMAL[0]).astype(int), 20), stats.randint(0, 21), "lower bound"),
        (NORMAL[0], (-5, 5), None),
        (stats.gamma(3).ppf(stats.norm.cdf(NORMAL[0])), (0, np.inf), None),
        (NORMAL[0] % 6, mb.Parameter((0, 6), periodic=True), None),
        (NORMAL[0] > 0, stats.bernoulli(0.5), None),
    ],
)
def test_note_for_a_posterior_at_a_bound(draws, prior, note):
    result = build_posterior({"x": draws}, {"x": prior})
    assert result.diagnostics.converged
    assert len(result.diagnostics.notes) == (note is not None)
    assert note is None or note in str(result)


def test_draws_come_as_a_table_or_as_columns_in_the_order_asked_for():
    a, b = np.random.default_rng(0).normal(size=(2, 400))
    posterior = build_posterior({"a": a, "b": b}, {"c": 3.0})
    np.testing.assert_array_equal(posterior[["b", "a"]], np.column_stack([b, a]))
    np.testing.assert_array_equal(posterior["b", "a"], np.column_stack([b, a]))
    np.testing.assert_equal(dict(posterior), {"a": a, "b": b, "c": np.full(400, 3.0)})
    assert posterior.marginal("a").median() == pytest.approx(np.median(a))
    with pytest.raises(TypeError, match="intervals"):
        _low, _high = posterior.marginal("a").hpd()
    with pytest.raises(KeyError, match="list of names"):
        posterior[None]


def test_an_exact_table_says_which_rows_are_estimated_from_draws():
    model = mb.Model({"p": (0, 1)}, mb.likelihoods.Binomial(7, 10, "p"), derived={"odds": lambda p: p / (1 - p)})
    posterior = mb.sample(model, seed=0)
    assert "Estimated from 4,000 independent draws: odds." in posterior.table()
    assert "Estimated" not in posterior.table(names="p")


def test_public_signatures_can_be_inspected():
    assert list(inspect.signature(mb.load).parameters) == ["path", "model"]
    assert "model" in inspect.signature(mb.Posterior).parameters
    for cls in (mb.Posterior, mb.Marginal):
        for name, method in inspect.getmembers(cls, inspect.isfunction):
            if not name.startswith("_"):
                is_static = isinstance(inspect.getattr_static(cls, name), staticmethod)
                assert ("self" in inspect.signature(method).parameters) != is_static
