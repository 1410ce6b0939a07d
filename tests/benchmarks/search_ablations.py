"""Disable each search heuristic of quadrature and of the prior analysis in turn, and run a test that needs it.

python -m tests.benchmarks.search_ablations [HEURISTIC ...]
"""

import sys
from math import inf

import numpy as np

from mcbayes.numerics.transforms import fit_unconstraining_transform
from tests.benchmarks.ablations import print_test_outcome

TEST_PATHS = [
    "tests/inference/quadrature",
    "tests/prior_analysis",
    "tests/inference/test_prior.py",
    "tests/model/test_vague_priors.py",
]
# For each heuristic: the tests, as an expression for `pytest -k`, and the replacements in mcbayes that disable it.
ABLATIONS = {
    "ray_scan": ("close_modes or beside_a_wide_one", {"inference.quadrature.neighbor_scan.MIN_RAY_RADIUS": 1e30}),
    "grid_scan": ("within_a_wide_one", {"inference.quadrature.neighbor_scan.MAX_GRID_MODE_COUNT": 0}),
    "step_limit": ("beside_a_wide_one", {"inference.quadrature.optimizer.MAX_STEP_FACTOR": inf}),
    "zero_center": (
        "beside_zero",
        {"inference.quadrature.optimizer.fit_search_transform": fit_unconstraining_transform},
    ),
    "scale_scan": (
        "quadrature_at_extreme and improper or unbounded and stated",
        {"inference.quadrature.prior_scan.MAX_SCALE_STEP_COUNT": 0},
    ),
    "width_scan": (
        "mode_at_an_edge",
        {"inference.quadrature.modes._measure_widths": lambda _, point, points: np.ptp(points, axis=0)},
    ),
    "comparison_walk": ("box_is_found_exactly", {"prior_analysis.support.WALK_STEP_COUNT": (0, 0)}),
    "random_comparisons": (
        "box_is_found",
        {"prior_analysis.support.RANDOM_COMPARISON_PROBABILITY": 0},
    ),
    "persistent_signs": (
        "sorted_array",
        {"prior_analysis.support.SATISFIED_RESET_PROBABILITY": 1, "prior_analysis.support.UNSATISFIED_RESET_RATE": inf},
    ),
    "random_search": ("untraceable_box and small", {"prior_analysis.support.RANDOM_ROUND_COUNT": 0}),
    "ordinary_magnitudes": ("untraceable_box and small", {"prior_analysis.support.ORDINARY_DRAW_COUNT": 0}),
    "sorted_draws": ("untraceable_order", {"prior_analysis.support.SORTED_LOG10_SD": np.nan}),
    "exterior_search": ("behind_a_math_call", {"prior_analysis.support.EXTERIOR_ROUND_COUNT": 0}),
    "several_origins": ("bounds_include or analytic and diagonal", {"prior_analysis.axis_scan.MAX_ORIGIN_COUNT": 1}),
    "sweeps": ("rounds_away", {"prior_analysis.axis_scan.MAX_SWEEP_COUNT": 1}),
    "edge_perturbation": (
        "bounds_include",
        {"prior_analysis.structure._perturb_other_column": lambda points, *_: points},
    ),
    "edge_diversity": ("copies_of_the_start", {"prior_analysis.structure.MIN_DISTINCT_VALUE_COUNT": 0}),
    "separability": ("decided and separable", {"prior_analysis.reference.is_separable": lambda *_: False}),
    "shrinkage": ("ball_in_twenty", {"prior_analysis.reference.SHRINKAGE_EXPONENT": 0}),
    "fast_divergence": ("decided and divergent", {"prior_analysis.importance_sampling.DIVERGENT_GROWTH": inf}),
    "slow_divergence": (
        "diverges_logarithmically",
        {"prior_analysis.importance_sampling.SLOW_DIVERGENT_GROWTH": inf},
    ),
}


def print_ablations(names):
    for name in names:
        expression, replacements = ABLATIONS[name]
        print_test_outcome(name, ["-k", expression, *TEST_PATHS], replacements, "mcbayes")


if __name__ == "__main__":
    print_ablations(sys.argv[1:] or ABLATIONS)
