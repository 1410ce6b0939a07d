"""Stored forms of the gradient method's state."""

from mcbayes.distributions.fitted_density_schemas import FITTED_DENSITY_SCHEMAS
from mcbayes.inference.common.schemas import COMMON_SCHEMAS
from mcbayes.inference.gradient.approximations import GaussianApproximation
from mcbayes.inference.gradient.density import GradientWalkers
from mcbayes.inference.gradient.metric import Metric
from mcbayes.inference.gradient.search import GradientSearch
from mcbayes.inference.gradient.state import GradientState
from mcbayes.inference.gradient.warm_up import WarmUpState
from mcbayes.inference.mcmc.schemas import MCMC_SCHEMAS
from mcbayes.serialization.schema import Schema
from mcbayes.serialization.state import StateCodec
from mcbayes.stats.diagnostics import Evidence


def build_schema(record_type: type, tag: str, keys: str) -> Schema:
    """Return the schema whose stored `keys`, separated by spaces, are also the attribute names."""
    return Schema(record_type, tag, {key: key for key in keys.split()})


GRADIENT_SCHEMAS = (
    build_schema(
        GradientState,
        "GradientState",
        "history search stage_index warm_up chains divergence_count checked_step_count log_integral",
    ),
    build_schema(GradientSearch, "GradientSearch", "modes iterates start_count scanned_log_mass"),
    build_schema(GaussianApproximation, "GaussianApproximation", "mean metric log_target hit_count"),
    build_schema(Metric, "Metric", "scales basis stretches"),
    build_schema(WarmUpState, "WarmUpState", "walkers metric step_size duration round_count caution_level is_finished"),
    build_schema(
        GradientWalkers, "GradientWalkers", "points log_prior log_likelihood blobs coordinates log_jacobian gradient"
    ),
    build_schema(Evidence, "Evidence", "log error"),
)

STATE_CODEC = StateCodec(GradientState, (*GRADIENT_SCHEMAS, *MCMC_SCHEMAS, *COMMON_SCHEMAS, *FITTED_DENSITY_SCHEMAS))
