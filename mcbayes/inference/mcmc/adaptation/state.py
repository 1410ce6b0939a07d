"""The state of the adaptation phase."""

from dataclasses import dataclass, replace

from mcbayes.inference.common.evaluations import DensityPoints
from mcbayes.inference.mcmc.adaptation.importance_sample import ImportanceSample
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.kernels.schedule import KernelSchedule
from mcbayes.numerics.arrays import Array

# All heuristic.
POOLED_SAMPLE_COUNT = 3
MAX_ARCHIVE_SIZE = 12_000
VALIDATION_STRIDE = 8  # every eighth point of the archive validates the surrogates
POOR_EFFICIENCY = 0.08  # below this, importance weights are unreliable


@dataclass(frozen=True)
class AdaptationState:
    """The proposal and the evaluations from which it is fitted.

    Attributes:
        proposal: The current fit.
        archive: The training points of the surrogates.
        optimizer_iterates: From the mode search.
        smc_points: The final SMC particles, shape (n, d). They stabilize the fit while the weights are unreliable.
        samples: The importance samples of the latest rounds.
        efficiencies: For each round's proposal, the ESS per call of an independence sampler.
        particles: MCMC walkers on the posterior, shape (n, d), once importance sampling has failed.
        schedule: The kernels as last tuned.
        call_count: The likelihood calls of all rounds.
        profile_count: The number of times that the tails were profiled.
        uncovered_round_count: The number of rounds when tail profiling last resumed adaptation; negative before that.
        uncovered_mass: The posterior fraction in the undercovered regions that were found last.
        has_tried_funnel: Whether `try_funnel_proposal` has detected a funnel.
        is_finished: Whether the proposal is ready for sampling.
    """

    proposal: Proposal
    archive: DensityPoints
    optimizer_iterates: DensityPoints
    smc_points: Array
    samples: tuple[ImportanceSample, ...] = ()
    efficiencies: tuple[float, ...] = ()
    particles: Array | None = None
    schedule: KernelSchedule | None = None
    call_count: int = 0
    profile_count: int = 0
    uncovered_round_count: int = -1
    uncovered_mass: float = 0.0
    has_tried_funnel: bool = False
    is_finished: bool = False

    def add_sample(self, sample: ImportanceSample) -> AdaptationState:
        """Return the state with `sample` in `samples` and `archive`, and the oldest entries dropped."""
        archive = DensityPoints.concatenate([self.archive, sample.draws.to_density_points()])
        # Whole strides, so that the same points remain validation points.
        dropped_count = VALIDATION_STRIDE * max(0, (len(archive) - MAX_ARCHIVE_SIZE) // VALIDATION_STRIDE)
        return replace(self, archive=archive[dropped_count:], samples=(*self.samples, sample)[-POOLED_SAMPLE_COUNT:])
