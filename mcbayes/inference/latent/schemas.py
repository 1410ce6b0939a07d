"""Stored forms of the latent method's state."""

from mcbayes.distributions.fitted_density_schemas import FITTED_DENSITY_SCHEMAS
from mcbayes.inference.common.schemas import COMMON_SCHEMAS
from mcbayes.inference.gradient.schemas import GRADIENT_SCHEMAS, build_schema
from mcbayes.inference.latent.conditionals import QuadraticModel
from mcbayes.inference.latent.density import LatentWalkers
from mcbayes.inference.latent.kernel import HyperparameterProposal
from mcbayes.inference.latent.scales import ScaleTable
from mcbayes.inference.latent.state import LatentState
from mcbayes.inference.latent.warm_up import LatentWarmUp
from mcbayes.inference.mcmc.schemas import MCMC_SCHEMAS
from mcbayes.serialization.state import StateCodec

LATENT_SCHEMAS = (
    build_schema(LatentState, "LatentState", "history stage_index warm_up chains checked_step_count log_integral"),
    build_schema(LatentWarmUp, "LatentWarmUp", "walkers model proposal tail_metric step_size round_count"),
    build_schema(LatentWalkers, "LatentWalkers", "points log_prior log_likelihood blobs coordinates log_target"),
    build_schema(QuadraticModel, "LatentQuadraticModel", "table precision slopes"),
    build_schema(ScaleTable, "ScaleTable", "is_hyperparameter origin log_precisions nodes changes"),
    build_schema(HyperparameterProposal, "HyperparameterProposal", "mean factor"),
)

STATE_CODEC = StateCodec(
    LatentState, (*LATENT_SCHEMAS, *GRADIENT_SCHEMAS, *MCMC_SCHEMAS, *COMMON_SCHEMAS, *FITTED_DENSITY_SCHEMAS)
)
