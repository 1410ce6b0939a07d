"""The whole state of a run of the gradient method, as one record that a checkpoint stores."""

from dataclasses import dataclass

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import EvaluationHistory
from mcbayes.inference.gradient.search import GradientSearch
from mcbayes.inference.gradient.warm_up import WarmUpState
from mcbayes.inference.mcmc.chains import ChainState
from mcbayes.stats.diagnostics import Evidence


@dataclass(frozen=True, kw_only=True)
class ChainRecord:
    """The part of a sampler's state that depends on no kernel.

    Attributes:
        history: The best points and the NaN points.
        stage_index: With the seed, it determines the next stage's random numbers.
        chains: The draws.
        checked_step_count: The length of the chains when the final checks last ran.
        log_integral: Their estimate of the integral, or the reason that there is none.
    """

    history: EvaluationHistory
    stage_index: int = 0
    chains: ChainState[Evaluations] | None = None
    checked_step_count: int = -1
    log_integral: Evidence | str = "The run stopped before it estimated the evidence."


@dataclass(frozen=True, kw_only=True)
class GradientState(ChainRecord):
    """The state between two stages. That of a phase is None until the phase starts.

    Attributes:
        search: The mode search.
        warm_up: The kernel's parameters, and the current walkers.
        divergence_count: The divergent trajectories among the steps of `chains`.
    """

    search: GradientSearch
    warm_up: WarmUpState | None = None
    divergence_count: int = 0
