"""The whole state of a run, as one record that a checkpoint stores."""

from dataclasses import dataclass

from mcbayes.inference.common.log_density import EvaluationHistory
from mcbayes.inference.common.mode_search.state import SearchState
from mcbayes.inference.mcmc.adaptation.state import AdaptationState
from mcbayes.inference.mcmc.sampling import SamplingState
from mcbayes.inference.mcmc.smc import SmcState
from mcbayes.numerics.arrays import Array


@dataclass(frozen=True)
class SamplerState:
    """The state between two stages. That of a phase is None until the phase starts.

    Attributes:
        history: The best points and the NaN points.
        stage_index: With the seed, it determines the next stage's random numbers.
        search: The mode search.
        smc_runs: Independent SMC runs, of which only the last can be unfinished.
        adaptation: The fit of the proposal.
        sampling: The chains.
        readaptation_count: The number of returns from sampling to adaptation.
        checked_step_count: The length of the chains when the final checks last passed.
        scale_hint: The result of `estimate_scale_hint`, once that has run.
        gap_starts: If the run has restarted in the gaps of its ordered vectors: the modes until then, shape (k, d).
    """

    history: EvaluationHistory
    stage_index: int = 0
    search: SearchState | None = None
    smc_runs: tuple[SmcState, ...] = ()
    adaptation: AdaptationState | None = None
    sampling: SamplingState | None = None
    readaptation_count: int = 0
    checked_step_count: int = -1
    scale_hint: Array | None = None
    gap_starts: Array | None = None

    @property
    def has_final_checks(self) -> bool:
        """Whether the final checks have run on the current draws."""
        return self.sampling is not None and self.checked_step_count == self.sampling.chains.step_count
