"""The user's emcee moves, passed to `sample`."""

import emcee
import numpy as np
import pytest
from scipy import stats

from tests.inference.mcmc.assertions import assert_evidence, assert_marginal, sample_posterior


@pytest.mark.parametrize(
    "moves",
    [
        pytest.param(emcee.moves.StretchMove(), marks=pytest.mark.slow),
        [(emcee.moves.DEMove(), 0.8), (emcee.moves.KDEMove(), 0.2)],
    ],
)
def test_emcee_moves_work_in_any_units(moves):
    parameters = {"a": (-1e-14, 1e-14), "b": (0, 1e17)}
    posterior = sample_posterior(parameters, lambda a, b: -0.5 * (a / 1e-15) ** 2 - b / 1e15, moves=moves, ess=500)
    assert_marginal(posterior, "a", stats.norm(0, 1e-15))
    assert_marginal(posterior, "b", stats.expon(0, 1e15))
    assert_evidence(posterior, np.log(np.sqrt(2 * np.pi) / 20 / 100))


def test_gaussian_move_steps_in_parameter_units():
    posterior = sample_posterior(
        {"a": (-1e4, 1e4)}, lambda a: -0.5 * (a / 100) ** 2, moves=emcee.moves.GaussianMove(200**2), ess=500
    )
    assert_marginal(posterior, "a", stats.norm(0, 100))


@pytest.mark.parametrize(
    ("moves", "error", "message_pattern"),
    [
        ([emcee.moves.DEMove(), emcee.moves.DESnookerMove()], ValueError, "DESnookerMove"),
        (emcee.moves.DEMove, TypeError, "moves must be"),
        ("stretch", TypeError, "moves must be"),
        ([(emcee.moves.DEMove(), -1)], TypeError, "positive weight"),
        ([], TypeError, "moves must be"),
    ],
)
def test_invalid_moves_raise_before_any_likelihood_call(moves, error, message_pattern):
    with pytest.raises(error, match=message_pattern):
        sample_posterior({"a": (0, 1)}, lambda a: pytest.fail("called"), moves=moves)
