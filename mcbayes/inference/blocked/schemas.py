"""Stored forms of the blocked sampler's state. The tags and keys are part of the checkpoint format."""

from mcbayes.distributions.fitted_density_schemas import FITTED_DENSITY_SCHEMAS
from mcbayes.inference.blocked.chains import BlockedChains
from mcbayes.inference.blocked.collective import CollectiveAxes
from mcbayes.inference.blocked.kernel import NanPair, SweepPlan, Update
from mcbayes.inference.blocked.proposals import GroupProposal
from mcbayes.inference.blocked.standardization import Site, SiteResponse
from mcbayes.inference.blocked.state import BlockedState
from mcbayes.inference.common.schemas import COMMON_SCHEMAS
from mcbayes.serialization.schema import Schema
from mcbayes.serialization.state import StateCodec
from mcbayes.stats.diagnostics import Evidence


def _build_schema(record_type: type, tag: str, keys: str) -> Schema:
    """Return a schema whose stored `keys`, separated by spaces, equal the attribute names."""
    return Schema(record_type, tag, {key: key for key in keys.split()})


BLOCKED_SCHEMAS = (
    _build_schema(
        BlockedState,
        "BlockedState",
        "walkers prior_quantiles term_counts dependencies detection_count phase round_index stage_index plan sites "
        "efficiency chains readaptation_count nan_pairs nan_count checked_step_count log_integral",
    ),
    _build_schema(
        BlockedChains,
        "BlockedChains",
        "transform walkers draws ess rhat step_count measured_step_count thinning is_global full_step_count",
    ),
    _build_schema(SweepPlan, "SweepPlan", "updates global_proposal group_proposals sweep_count collective_axes"),
    _build_schema(CollectiveAxes, "CollectiveAxes", "level_indices axes"),
    _build_schema(Update, "Update", "level_index kind parameterization rate step_sizes axes acceptance_rate"),
    _build_schema(
        GroupProposal, "GroupProposal", "centers scales mixture_groups mixture_centers mixture_scales is_normal skews"
    ),
    _build_schema(Site, "Site", "origin step slope precision responses is_exact is_truncated"),
    _build_schema(
        SiteResponse,
        "SiteResponse",
        "level_index uses_values origin unit slope_derivatives log_weight_derivatives pairs",
    ),
    _build_schema(NanPair, "NanPair", "point nan_point"),
    _build_schema(Evidence, "Evidence", "log error"),
)

STATE_CODEC = StateCodec(BlockedState, (*BLOCKED_SCHEMAS, *COMMON_SCHEMAS, *FITTED_DENSITY_SCHEMAS))
