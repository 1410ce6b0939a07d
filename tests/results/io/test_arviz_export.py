import re
import tracemalloc
from dataclasses import replace

import arviz
import numpy as np
import pytest
from scipy import signal, stats

import mcbayes as mb
from mcbayes import likelihoods as lk
from mcbayes.stats import arviz_adapter
from tests.results.factories import build_posterior, mark_unconverged

Y = np.array([1.2, 0.4, 2.1, 1.7])


def simulate_walkers(step_count, correlation=0.3):
    """32 stationary AR(1) chains of unit variance."""
    noise = np.random.default_rng(0).normal(size=(32, step_count + 200))
    return signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise)[:, 200:]


def build_result(walkers):
    posterior = build_posterior({"x": walkers.ravel()}, chains=len(walkers))
    ess = float(arviz_adapter.compute_min_ess(walkers[..., None])[0])
    return replace(posterior, diagnostics=replace(posterior.diagnostics, ess=ess))


def compute_rhat(posterior):
    return float(arviz.rhat(posterior.to_arviz())["x"])


@pytest.mark.parametrize(("step_count", "correlation"), [(60, 0.3), (400, 0.3), (1000, 0.9)])
def test_export_keeps_order_and_autocorrelation(step_count, correlation):
    walkers = simulate_walkers(step_count, correlation)
    posterior = build_result(walkers)
    tree = posterior.to_arviz()
    np.testing.assert_array_equal(tree.posterior["x"].values.ravel(), posterior["x"])
    assert compute_rhat(posterior) < 1.01
    expected_ess = walkers.size * (1 - correlation) / (1 + correlation)
    assert float(arviz.ess(tree)["x"]) == pytest.approx(expected_ess, rel=0.25)


@pytest.mark.parametrize("ensemble_index", range(4))
@pytest.mark.parametrize("step_count", [60, 400])
def test_concatenation_keeps_disagreement_between_ensembles(ensemble_index, step_count):
    walkers = simulate_walkers(step_count)
    walkers[8 * ensemble_index : 8 * ensemble_index + 8] += 0.7
    posterior = build_result(walkers)
    assert compute_rhat(replace(posterior, diagnostics=replace(posterior.diagnostics, ess=10 * step_count))) > 1.02


def test_unconverged_export_shows_a_shared_drift():
    posterior = mark_unconverged(build_result(simulate_walkers(60) + np.linspace(0, 2, 60)))
    assert compute_rhat(posterior) > 1.05
    assert posterior.to_arviz().attrs == {"converged": 0, "problems": posterior.diagnostics.problems[0]}


def test_arviz_accepts_saved_sampled_and_exact_results(tmp_path):
    sampled = mb.Model(dict.fromkeys("abc", (-9, 9)), lambda theta: -0.5 * theta @ theta)
    exact = mb.Model({"mu": stats.norm(0, 3)}, lk.Normal(Y, "mu", 1))
    for index, model in enumerate((sampled, exact)):
        mb.sample(model, ess=1000, seed=0, progress=False).save(path := tmp_path / f"{index}.nc")
        with arviz.from_netcdf(path) as tree:
            summary = arviz.summary(tree, kind="diagnostics", round_to="none")
        assert summary["r_hat"].max() < 1.01
        assert summary["ess_bulk"].min() > 700


def test_vectors_have_a_dimension_and_round_trip(tmp_path):
    names = ["z[1]", "z[0]", "z_dim_0", "draw[0]", "gap[1]", "w", "w[0]"]
    draws = dict(zip(names, np.random.default_rng(0).normal(size=(len(names), 40)), strict=True))
    posterior = build_posterior(draws, {"c[0]": 1.0, "c[1]": 2.0})
    tree = posterior.to_arviz()
    assert set(tree.posterior.data_vars) == {"z", "z_dim_0", "draw_", "gap[1]", "w", "w[0]"}
    np.testing.assert_array_equal(tree.posterior["z"].values.reshape(-1, 2), posterior[["z[0]", "z[1]"]])
    np.testing.assert_array_equal(tree.constant_data["c"], [1, 2])
    posterior.save(tmp_path / "fit.nc")
    loaded = mb.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded[list(loaded.names)], posterior[list(posterior.names)])


@pytest.mark.parametrize(
    "likelihood",
    [
        lk.Normal(Y[:1], "mu", 1) + lk.Normal(Y[1:], "mu", 2),
        lk.Normal(Y, "mu", 1) + (lambda mu: -(mu**2)),
        lk.Normal(Y, lk.Curve(lambda x, mu: mu * x, np.arange(4)), 1),
    ],
    ids=["sum", "sum_with_callable", "curve"],
)
def test_observed_data_are_exported_with_a_model_and_never_saved(likelihood, tmp_path):
    posterior = build_posterior({"mu": np.linspace(0, 2, 40)}, model=mb.Model({"mu": stats.norm(0, 3)}, likelihood))
    posterior.save(path := tmp_path / "fit.nc")
    assert not any(value.tobytes() in path.read_bytes() for value in Y)
    with arviz.from_netcdf(path) as stored:
        assert "observed_data" not in stored.children
    assert "observed_data" not in mb.load(path).to_arviz().children
    for tree in (posterior.to_arviz(), mb.load(path, model=posterior.model).to_arviz()):
        np.testing.assert_array_equal(tree.observed_data["data"], Y)
        np.testing.assert_allclose(tree.log_prior["joint"], stats.norm.logpdf(tree.posterior["mu"], 0, 3))


def test_pointwise_export_is_rejected_early_and_its_remedy_fits():
    y = np.random.default_rng(0).normal(size=20_000)
    model = mb.Model({"mu": stats.norm(0, 3)}, lk.Normal(y[:5], "mu", 1) + lk.Normal(y[5:], "mu", 1))
    posterior = build_posterior({"mu": np.linspace(-1, 1, 6000)}, model=mb.Model({"mu": (-1, 1)}, lambda mu: 0.0))
    posterior = replace(posterior, model=model)
    with pytest.raises(ValueError, match=r"0\.96 GB"):
        posterior.to_arviz(log_likelihood=True)
    with pytest.raises(ValueError, match="thin=") as error_info:
        posterior.to_arviz(log_likelihood=True, max_bytes=1e8)
    thin = int(re.search(r"thin=(\d+)", str(error_info.value))[1])
    tracemalloc.start()
    try:
        tree = posterior.to_arviz(log_likelihood=True, max_bytes=1e8, thin=thin)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 1.8e8
    np.testing.assert_allclose(tree.log_likelihood["data"][..., -1], stats.norm.logpdf(y[-1], tree.posterior["mu"]))
