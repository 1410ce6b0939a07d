"""The whole state of a blocked run, as one record that a checkpoint stores."""

from dataclasses import dataclass, field
from typing import Literal

from mcbayes.inference.blocked.chains import BlockedChains
from mcbayes.inference.blocked.dependencies import Dependencies
from mcbayes.inference.blocked.kernel import NanPair, SweepPlan
from mcbayes.inference.blocked.standardization import Site
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.numerics.arrays import Array
from mcbayes.stats.diagnostics import Evidence


@dataclass(frozen=True)
class BlockedState:
    """The state between two stages.

    Attributes:
        walkers: The current points, with the leading axis (walker,).
        prior_quantiles: See `Standardizer`.
        term_counts: The number of terms of each source.
        dependencies: The detected structure.
        detection_count: The number of times that it was detected.
        phase: What the next stage does.
        round_index: The number of stages made in this phase.
        stage_index: With the seed, it determines the next stage's random numbers.
        plan: The kernel's settings.
        sites: See `Standardizer`; empty during exploration.
        efficiency: The ESS per sweep and walker in the latest round.
        chains: The draws.
        readaptation_count: The number of returns from sampling to adaptation.
        nan_pairs: The latest NaN proposals of the sampling phase.
        nan_count: The number of calls that had a NaN term.
        checked_step_count: The length of the chains when the final checks last passed.
        log_integral: From the final checks.
    """

    walkers: Evaluations
    prior_quantiles: Array
    term_counts: tuple[int, ...]
    dependencies: Dependencies
    detection_count: int = 0
    phase: Literal["detecting", "exploring", "adapting", "sampling"] = "detecting"
    round_index: int = 0
    stage_index: int = 0
    plan: SweepPlan = field(default_factory=lambda: SweepPlan(()))
    sites: tuple[Site | None, ...] = ()
    efficiency: float = 0.0
    chains: BlockedChains | None = None
    readaptation_count: int = 0
    nan_pairs: tuple[NanPair, ...] = ()
    nan_count: int = 0
    checked_step_count: int = -1
    log_integral: Evidence | str = "The run stopped before the evidence was estimated."
