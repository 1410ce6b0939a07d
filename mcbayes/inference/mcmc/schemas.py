"""Stored forms of the ensemble sampler's state."""

from mcbayes.distributions.fitted_density_schemas import FITTED_DENSITY_SCHEMAS
from mcbayes.inference.common.schemas import COMMON_SCHEMAS
from mcbayes.inference.mcmc.adaptation.importance_sample import ImportanceSample
from mcbayes.inference.mcmc.adaptation.proposal import Proposal, ProposalComponent, RejectionSums
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.inference.mcmc.chains import ChainState
from mcbayes.inference.mcmc.kernels.renewal import RenewalState
from mcbayes.inference.mcmc.kernels.schedule import KernelSchedule
from mcbayes.inference.mcmc.kernels.walkers import WalkerState
from mcbayes.inference.mcmc.migrations import name_array_columns, separate_global_search
from mcbayes.inference.mcmc.sampling import SamplingState
from mcbayes.inference.mcmc.smc import SmcState
from mcbayes.inference.mcmc.state import SamplerState
from mcbayes.serialization.schema import Schema
from mcbayes.serialization.state import StateCodec

MCMC_SCHEMAS = (
    Schema(
        SamplerState,
        "State",
        {
            "ledger": "history",
            "stage": "stage_index",
            "search": "search",
            "temperings": "smc_runs",
            "learning": "adaptation",
            "chains": "sampling",
            "returns": "readaptation_count",
            "closed_at": "checked_step_count",
            "scale_hint": "scale_hint",
            "gap_starts": "gap_starts",
        },
    ),
    Schema(
        SmcState,
        "Tempering",
        {"particles": "particles", "mix": "schedule", "power": "inverse_temperature", "log_evidence": "log_evidence"},
    ),
    Schema(
        AdaptationState,
        "Learning",
        {
            "proposal": "proposal",
            "archive": "archive",
            "crests": "optimizer_iterates",
            "tempered": "smc_points",
            "probes": "samples",
            "efficiencies": "efficiencies",
            "particles": "particles",
            "mix": "schedule",
            "calls": "call_count",
            "scoutings": "profile_count",
            "patched_at": "uncovered_round_count",
            "patched_mass": "uncovered_mass",
            "has_tried_funnel": "has_tried_funnel",
            "finished": "is_finished",
        },
    ),
    Schema(ImportanceSample, "Probe", {"proposal": "proposal", "log_normaliser": "log_normalizer", "draws": "draws"}),
    Schema(
        Proposal,
        "Proposal",
        {
            "patches": "components",
            "weights": "weights",
            "level": "log_integral",
            "ceiling": "max_log_ratio",
            "floor": "min_acceptance",
            "flattening": "flattening",
            "optimism": "standard_error_multiplier",
            "favour": "log_oversampling",
        },
    ),
    Schema(ProposalComponent, "Patch", {"density": "density", "surrogate": "surrogate", "layers": "layers"}),
    Schema(
        RejectionSums,
        "RejectionSums",
        {
            "trial_count": "trial_count",
            "acceptance_sum": "acceptance_sum",
            "squared_acceptance_sum": "squared_acceptance_sum",
        },
    ),
    Schema(KernelSchedule, "Mix", {"differences": "differences", "shares": "weights", "strides": "step_sizes"}),
    Schema(
        WalkerState,
        "Walkers",
        {
            "points": "points",
            "log_prior": "log_prior",
            "log_likelihood": "log_likelihood",
            "blobs": "blobs",
            "log_proposal": "log_proposal",
        },
    ),
    Schema(RenewalState, "Clock", {"log_tick": "log_unit_weight", "left": "remaining_fractions", "waiting": "queue"}),
    Schema(
        ChainState,
        "Chains",
        {
            "frame": "transform",
            "walkers": "walkers",
            "kept": "draws",
            "ess": "ess",
            "rhat": "rhat",
            "steps": "step_count",
            "measured_at": "measured_step_count",
            "thinning": "thinning",
        },
    ),
    Schema(
        SamplingState,
        "Sampling",
        {
            "chains": "chains",
            "proposal": "proposal",
            "mix": "schedule",
            "promised": "predicted_efficiency",
            "offered": "candidates",
            "log_ratios": "log_weights",
            "rejection_sums": "rejection_sums",
            "clock": "renewal",
        },
    ),
)

# A change to the structure or meaning of the state appends a migration here. It must carry over the kept draws and the
# likelihood evaluations; it may discard what was adapted from them.
STATE_CODEC = StateCodec(
    SamplerState,
    (*MCMC_SCHEMAS, *COMMON_SCHEMAS, *FITTED_DENSITY_SCHEMAS),
    migrations=(name_array_columns, separate_global_search),
)
