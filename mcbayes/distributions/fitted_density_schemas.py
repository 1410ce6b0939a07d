"""Stored forms of a fitted density and its transforms. The tags and keys are part of the checkpoint format."""

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.distributions.student_mixture import StudentMixture
from mcbayes.numerics.conditional_gaussian_map import ConditionalGaussianMap
from mcbayes.numerics.transforms import ElementwiseTransform
from mcbayes.numerics.triangular_map import TriangularMap
from mcbayes.serialization.schema import Schema

FITTED_DENSITY_SCHEMAS = (
    Schema(
        ElementwiseTransform,
        "Warp",
        {"kind": "kind", "centre": "center", "scale": "scale", "low": "low", "high": "high", "periodic": "periodic"},
    ),
    Schema(
        TriangularMap,
        "TriangularMap",
        {
            "order": "order",
            "mean": "mean",
            "factor": "factor",
            "whitener": "whitening_matrix",
            "reach": "clip_bounds",
            "terms": "terms",
            "slopes": "slopes",
            "shifts": "shifts",
            "log_scales": "log_scales",
        },
    ),
    Schema(
        ConditionalGaussianMap,
        "ConditionalGaussianMap",
        {key: key for key in ("column", "knots", "regressions", "quantiles", "normal_scores")},
    ),
    Schema(StudentMixture, "StudentMixture", {"weights": "weights", "means": "means", "factors": "factors"}),
    Schema(
        FittedDensity,
        "Density",
        {
            "warp": "elementwise_transform",
            "straightener": "triangular_map",
            "mixture": "mixture",
            "conditional_map": "conditional_map",
        },
    ),
)
