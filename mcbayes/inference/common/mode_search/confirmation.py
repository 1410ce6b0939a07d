"""Whether the modes were reached often enough to make further ones of similar mass unlikely."""

import numpy as np

from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.numerics.weights import compute_log_sum_exp, normalize_log_weights

# All heuristic.
MAX_UNCONFIRMED_MASS = 0.05
SIGNIFICANT_MASS, DOMINANT_MASS = 0.01, 0.3
RUGGED_UNSEEN_SHARE = 0.4


def compute_unconfirmed_mass(search: SearchState) -> float:
    """Return the fraction of the mass in modes that were reached so rarely that similar ones may be missing."""
    if search.summary and search.summary.is_exhaustive:
        return 0.0
    log_masses = [compute_log_sum_exp(np.array([mode.log_mass for mode in group])) for group in search.mode_groups]
    masses = normalize_log_weights(np.array(log_masses))
    hit_counts = np.array([sum(mode.hit_count for mode in group) for group in search.mode_groups])
    has_many_modes = np.sum(masses > SIGNIFICANT_MASS) > 2
    is_rugged = has_many_modes or (search.summary is not None and search.summary.unseen_share > RUGGED_UNSEEN_SHARE)
    required_hits = 2 + is_rugged + (masses > DOMINANT_MASS) * (1 + is_rugged)
    missing_fractions = (required_hits - hit_counts) / (required_hits - 1)
    return float(masses @ np.clip(missing_fractions, 0, 1))


def has_confirmed_modes(search: SearchState) -> bool:
    """Return False where optimizers are unreliable: integers, steps, plateaus, noise, or too many modes to count."""
    if not search.modes or not search.modes[0].is_smooth:
        return False
    return not compute_unconfirmed_mass(search) > MAX_UNCONFIRMED_MASS
