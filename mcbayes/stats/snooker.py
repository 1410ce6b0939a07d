"""Detection of emcee's biased snooker move: up to version 3.1.6 it does not leave its target invariant."""

import emcee
import numpy as np

TEST_DIMENSION = 5  # any dimension above 1 shows the error in the Hastings factor
TEST_SCALE = 10
COMPLEMENT_SIZE = 3  # walkers that one snooker proposal uses


def is_snooker_biased(move: emcee.moves.DESnookerMove) -> bool:
    """Return whether one proposal violates scale equivariance or the Hastings factor of ter Braak & Vrugt (2008)."""
    walker, *complement = np.random.default_rng(0).normal(size=(1 + COMPLEMENT_SIZE, 1, TEST_DIMENSION))
    proposal, log_factors = move.get_proposal(walker, complement, np.random.RandomState(0))
    scaled_complement = [TEST_SCALE * other for other in complement]
    scaled_proposal, _ = move.get_proposal(TEST_SCALE * walker, scaled_complement, np.random.RandomState(0))
    distance_ratios = [np.linalg.norm(proposal - other) / np.linalg.norm(walker - other) for other in complement]
    has_correct_factor = np.isclose((TEST_DIMENSION - 1) * np.log(distance_ratios), log_factors[0]).any()
    return not (has_correct_factor and np.allclose(scaled_proposal, TEST_SCALE * proposal))
