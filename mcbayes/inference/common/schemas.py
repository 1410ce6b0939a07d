"""Stored forms of evaluations, the mode search and surrogates."""

from mcbayes.inference.common.evaluations import DensityPoints, Evaluations
from mcbayes.inference.common.log_density import EvaluationHistory
from mcbayes.inference.common.mode_search.laplace import LaplaceMode
from mcbayes.inference.common.mode_search.optimization.optima import LocalOptimum
from mcbayes.inference.common.mode_search.optimization.problem import SearchBox
from mcbayes.inference.common.mode_search.optimization.state import GlobalSearchState, GridRecord
from mcbayes.inference.common.mode_search.optimization.structure import Component
from mcbayes.inference.common.mode_search.optimization.summary import SearchSummary
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.common.surrogate import RegressionSurrogate
from mcbayes.serialization.schema import Schema

COMMON_SCHEMAS = (
    Schema(
        Evaluations,
        "Evaluations",
        {"points": "points", "log_prior": "log_prior", "log_likelihood": "log_likelihood", "blobs": "blobs"},
    ),
    Schema(DensityPoints, "DensityPoints", {"points": "points", "log_density": "log_density"}),
    Schema(EvaluationHistory, "Ledger", {"best": "best", "undefined_points": "nan_points", "undefined": "nan_count"}),
    Schema(
        SearchState,
        "Search",
        {
            "opening": "unconstraining_transform",
            "iterates": "iterates",
            "optimization": "optimization",
            "modes": "modes",
            "summary": "summary",
            "starts": "start_count",
            "calls": "call_count",
            "min_budget_factor": "min_budget_factor",
            "is_finished": "is_finished",
            "overtaken_at": "resumed_log_density",
        },
    ),
    Schema(
        GlobalSearchState,
        "GlobalSearchState",
        {
            "box": "box",
            "noise": "noise",
            "is_linear": "is_linear",
            "decade_counts": "decade_counts",
            "is_noise_scale": "is_noise_scale",
            "base_points": "base_points",
            "has_flat_prior": "has_flat_prior",
            "draws": "draws",
            "draw_log_density": "draw_log_density",
            "iterates": "iterates",
            "optima": "optima",
            "components": "components",
            "pending_components": "pending_components",
            "idle_components": "idle_components",
            "grids": "grids",
            "analyzed_log_density": "analyzed_log_density",
            "initialized_log_density": "initialized_log_density",
            "round_count": "round_count",
            "call_count": "call_count",
            "grid_call_count": "grid_call_count",
            "calls_at_improvement": "calls_at_improvement",
        },
    ),
    Schema(
        GridRecord,
        "GridRecord",
        {
            "index": "index",
            "null_log_density": "null_log_density",
            "resolved_cycle_count": "resolved_cycle_count",
            "required_cycle_count": "required_cycle_count",
            "is_final": "is_final",
        },
    ),
    Schema(
        SearchBox,
        "SearchBox",
        {
            "lower": "lower",
            "upper": "upper",
            "low": "low",
            "high": "high",
            "periodic": "periodic",
            "integer": "integer",
            "transform": "transform",
        },
    ),
    Schema(
        LocalOptimum,
        "LocalOptimum",
        {
            "point": "point",
            "log_density": "log_density",
            "log_likelihood": "log_likelihood",
            "widths": "widths",
            "scaled_precision": "scaled_precision",
            "chi_squared": "chi_squared",
            "correlation_score": "correlation_score",
            "has_converged": "has_converged",
            "hit_count": "hit_count",
            "is_singular": "is_singular",
            "refined_point": "refined_point",
            "scan_hit_count": "scan_hit_count",
        },
    ),
    Schema(Component, "Component", {"amplitude": "amplitude", "members": "members"}),
    Schema(
        SearchSummary,
        "SearchSummary",
        {
            "start_count": "start_count",
            "basin_count": "basin_count",
            "best_hit_count": "best_hit_count",
            "unseen_share": "unseen_share",
            "chi_squared": "chi_squared",
            "degrees_of_freedom": "degrees_of_freedom",
            "fit_probability": "fit_probability",
            "unresolved_indices": "unresolved_indices",
            "is_exhaustive": "is_exhaustive",
        },
    ),
    Schema(
        LaplaceMode,
        "Peak",
        {
            "density": "density",
            "location": "location",
            "height": "log_density",
            "log_mass": "log_mass",
            "smooth": "is_smooth",
            "hits": "hit_count",
        },
    ),
    Schema(
        RegressionSurrogate,
        "Surrogate",
        {
            "layers": "layers",
            "coefficients": "coefficients",
            "typical": "typical_log_density",
            "least_depth": "min_deficit",
            "radius": "trust_radius",
            "error": "error",
        },
    ),
)
