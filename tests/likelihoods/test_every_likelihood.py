"""Properties that hold for every likelihood."""

import cloudpickle
import numpy as np
import pytest
from scipy import optimize, stats

import mcbayes as mb
from tests.likelihoods.cases import NAMES, TRUE_PARAMETERS, repeat_parameters, simulate_likelihood

for_each_likelihood = pytest.mark.parametrize("name", NAMES)


@for_each_likelihood
def test_result_is_bit_identical_across_batches_and_processes(name):
    likelihood = simulate_likelihood(name)
    pickled = cloudpickle.dumps(likelihood)
    rng = np.random.default_rng(1)
    values = {key: value * rng.uniform(0.7, 1.3, 40) for key, value in TRUE_PARAMETERS.items()}
    expected = likelihood.evaluate(values)
    assert np.isfinite(expected).all()
    for size in (1, 7, 12):  # twelve is also the number of data
        worker = cloudpickle.loads(pickled)
        chunks = [worker.evaluate({k: v[i : i + size] for k, v in values.items()}) for i in range(0, 40, size)]
        assert np.array_equal(np.concatenate(chunks), expected)
    assert likelihood(a=values["a"][3], b=values["b"][3]) == expected[3]
    assert likelihood.evaluate({key: value[:0] for key, value in values.items()}).shape == (0,)


@for_each_likelihood
def test_pointwise_terms_and_moments_have_one_column_per_datum(name):
    likelihood = simulate_likelihood(name)
    terms = likelihood.pointwise(repeat_parameters(3))
    for table in (terms, likelihood.expected(repeat_parameters(3)), likelihood.spread(repeat_parameters(3))):
        assert table.shape == (3, likelihood.observed.size)
        assert np.isfinite(table).all()
    if not name.startswith(("cov", "xy")):  # their terms are conditional on the other data
        assert terms.sum(axis=1) == pytest.approx(likelihood(**TRUE_PARAMETERS), rel=1e-12)


@pytest.mark.slow
@for_each_likelihood
def test_simulated_scores_have_zero_mean_and_the_fisher_information_as_variance(name):
    """Bartlett's identities fail if the density is not normalized, or if simulation or information disagree with it."""
    likelihood, step, repeats = simulate_likelihood(name), 1e-5, 300
    shifted = {
        key: value + step * np.array([1, -1, 0, 0] if key == "a" else [0, 0, 1, -1])
        for key, value in TRUE_PARAMETERS.items()
    }
    log_likelihoods = np.array(
        [likelihood.with_data(d).evaluate(shifted) for d in likelihood.simulate(repeat_parameters(repeats), 2)]
    )
    scores = (log_likelihoods[:, ::2] - log_likelihoods[:, 1::2]) / (2 * step)
    products = scores[:, :, None] * scores[:, None, :]
    information = mb.fisher_information(likelihood, TRUE_PARAMETERS)
    assert np.all(np.abs(scores.mean(axis=0)) < 4 * np.sqrt(np.diag(information) / repeats))
    assert np.all(np.abs(products.mean(axis=0) - information) < 4.5 * products.std(axis=0) / np.sqrt(repeats))


@pytest.mark.slow
@for_each_likelihood
def test_maximum_recovers_the_true_parameters(name):
    likelihood = simulate_likelihood(name, size=60 if name == "cov function" else 200, seed=3)
    best = optimize.minimize(
        lambda p: -likelihood(a=p[0], b=p[1]), [1.4, 0.72], method="Nelder-Mead", options={"xatol": 1e-3, "fatol": 1e-2}
    )
    assert 0 < 2 * (-best.fun - likelihood(**TRUE_PARAMETERS)) + 0.05 < stats.chi2(2).isf(1e-4)
    error = best.x - list(TRUE_PARAMETERS.values())
    assert error @ mb.fisher_information(likelihood, TRUE_PARAMETERS) @ error < stats.chi2(2).isf(1e-5)


@for_each_likelihood
def test_with_data_does_not_modify_the_original(name):
    likelihood = simulate_likelihood(name)
    before, fingerprint = likelihood(**TRUE_PARAMETERS), likelihood.fingerprint
    other = likelihood.with_data(likelihood.simulate(repeat_parameters(1), 5)[0])
    assert other(**TRUE_PARAMETERS) != before == likelihood(**TRUE_PARAMETERS)
    assert other.fingerprint != fingerprint == simulate_likelihood(name).fingerprint


@pytest.mark.slow
@for_each_likelihood
def test_posterior_covers_the_true_parameters(name):
    likelihood = simulate_likelihood(name, size=40, seed=4)
    posterior = mb.sample(mb.Model({"a": (0.2, 5), "b": (0.05, 3)}, likelihood), ess=400, seed=1, progress=False)
    for key, value in TRUE_PARAMETERS.items():
        assert abs(posterior[key].mean() - value) < 4 * posterior[key].std()
