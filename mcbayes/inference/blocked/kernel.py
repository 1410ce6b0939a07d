"""The blocked transition kernel: a sweep of Metropolis-Hastings updates, each of one level with its descendants."""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from mcbayes.distributions.fitted_density import FittedDensity
from mcbayes.inference.blocked.candidates import Candidate, TermState
from mcbayes.inference.blocked.collective import CollectiveAxes
from mcbayes.inference.blocked.maps import IDENTITY
from mcbayes.inference.blocked.proposals import GroupProposal
from mcbayes.inference.blocked.standardization import Parameterization, Standardizer
from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.mcmc.kernels.base import StepInfo
from mcbayes.numerics.arrays import Array

LOG_STEP_JITTER = 0.7  # heuristic: the standard deviation of a random factor, in case a step size is mistuned
MAX_NAN_PAIR_COUNT = 4  # heuristic: each costs 15 likelihood calls to examine
STANDARD_PROPOSAL = GroupProposal.create_standard()


@dataclass(frozen=True)
class Update:
    """One Metropolis-Hastings update.

    Attributes:
        level_index: The level that it proposes.
        kind: "walk" is a Gaussian random walk. "independence" draws from the level's fitted proposal, or if noncentred
            from its population. "joint" draws every level from its fitted proposal.
        parameterization: The residuals that it proposes, and that the descendants keep.
        rate: The mean number of applications per sweep.
        step_sizes: Of a walk. They broadcast to (walkers, groups).
        axes: Of a walk of the global level: it moves by normal variates times this matrix, shape (rank, columns).
            If it is fitted, the scores along the collective axes are further columns.
        acceptance_rate: As last measured, in one of the groups where it is lowest.
    """

    level_index: int
    kind: Literal["walk", "independence", "joint"]
    parameterization: Parameterization
    rate: float = 1.0
    step_sizes: Array | None = None
    axes: Array | None = None
    acceptance_rate: float = 0.0


@dataclass(frozen=True)
class SweepPlan:
    """The frozen settings of a `SweepKernel`.

    Attributes:
        updates: In the order of their application.
        global_proposal: For the values of the global level, followed by the scores along `collective_axes`.
        group_proposals: By level index; the first is unused.
        sweep_count: Per step. Only the last state of a step is stored.
        collective_axes: Of crossed levels.
    """

    updates: tuple[Update, ...]
    global_proposal: FittedDensity | None = None
    group_proposals: tuple[GroupProposal, ...] = ()
    sweep_count: int = 1
    collective_axes: CollectiveAxes = field(default_factory=CollectiveAxes)


@dataclass(frozen=True)
class NanPair:
    """A walker's point, and the same with one group moved to where the log-likelihood is NaN."""

    point: Array
    nan_point: Array


@dataclass(eq=False)
class SweepKernel:
    """The `TransitionKernel` that applies a `SweepPlan`. It evaluates terms, which a `LogDensity` does not have.

    Attributes:
        standardizer: The model and its maps.
        plan: The updates.
        state: The latest result with its terms, which are evaluated again if other walkers are passed.
        acceptances: By update index, each application's mask of accepted groups, shape (walkers, groups).
        nan_pairs: The latest proposals whose log-likelihood was NaN.
        nan_count: The number of calls that had a NaN term.
    """

    standardizer: Standardizer
    plan: SweepPlan
    state: TermState | None = None
    acceptances: defaultdict[int, list[Array]] = field(default_factory=lambda: defaultdict(list))
    nan_pairs: deque[NanPair] = field(default_factory=lambda: deque(maxlen=MAX_NAN_PAIR_COUNT))
    nan_count: int = 0

    def prepare_steps(self, step_count: int, walker_count: int, density: LogDensity, rng: np.random.Generator) -> None:
        """Do nothing: every proposal depends on the walkers."""

    @np.errstate(all="ignore")
    def advance_walkers(
        self, walkers: Evaluations, density: LogDensity, rng: np.random.Generator
    ) -> tuple[Evaluations, StepInfo]:
        """Apply `plan.sweep_count` sweeps."""
        state, factorized_density = self.state, self.standardizer.density
        if state is None or not np.array_equal(state.points, walkers.points):
            state = TermState(walkers.points, factorized_density.compute_terms(walkers.points))
        rates = np.array([update.rate for update in self.plan.updates])
        for _ in range(self.plan.sweep_count):
            for index in np.repeat(np.arange(len(rates)), (rates + rng.random(len(rates))).astype(int)):
                candidate = self.propose_candidate(state, self.plan.updates[index], rng)
                accepted = candidate.log_ratio > -rng.standard_exponential(candidate.log_ratio.shape)
                self.acceptances[index].append(accepted)
                self._record_nan(state, candidate, rng)
                state = candidate.accept_groups(accepted)
        self.state = state
        has_moved = (state.points != walkers.points).any(axis=1)
        return factorized_density.sum_terms(state.points, state.terms), StepInfo(has_moved)

    def propose_candidate(self, state: TermState, update: Update, rng: np.random.Generator) -> Candidate:
        """Draw and evaluate the proposal of `update`."""
        index = update.level_index
        if index == 0:
            return self._propose_globals(state, update, rng)
        standardizer, level = self.standardizer.fix_crossed_levels(index), self.standardizer.hierarchy.levels[index]
        level_map = state.get_map(standardizer, index, update.parameterization)
        residuals, old_log_jacobian = level_map.compute_residuals(level, state.points)
        if update.kind == "walk":
            residuals, log_ratio = residuals + _draw_steps(update, residuals.shape, rng), np.zeros(1)
        else:
            proposal = self.plan.group_proposals[index] if update.parameterization == "fitted" else STANDARD_PROPOSAL
            residuals, log_ratio = proposal.propose_residuals(residuals, rng)
        values, log_jacobian = level_map.compute_values(level, residuals)
        log_ratio = log_ratio + (log_jacobian - old_log_jacobian)
        return Candidate(standardizer, state, index, values, log_ratio, update.parameterization)

    def _propose_globals(self, state: TermState, update: Update, rng: np.random.Generator) -> Candidate:
        level, collective_axes = self.standardizer.hierarchy.levels[0], self.plan.collective_axes
        old_values = state.points[:, level.columns]
        walker_count, global_count = old_values.shape
        if update.kind == "walk":
            assert update.axes is not None
            steps = _draw_steps(update, (walker_count, len(update.axes)), rng) @ update.axes
            steps, score_changes = np.hsplit(steps, [global_count])
            coordinates, old_log_jacobian = IDENTITY.compute_residuals(level, state.points)
            values, log_jacobian = IDENTITY.compute_values(level, coordinates + steps)
            log_ratio = np.sum(log_jacobian - old_log_jacobian, axis=1)
        else:
            proposal = self.plan.global_proposal
            assert proposal is not None
            old = np.hstack([old_values, collective_axes.compute_scores(self.standardizer, state)])
            new = proposal.draw_points(rng, walker_count)
            log_ratio = np.subtract(*np.split(proposal.compute_log_density(np.vstack([old, new])), 2))
            values, score_changes = new[:, :global_count], (new - old)[:, global_count:]

        def propose_residuals(index: int, residuals: Array) -> tuple[Array, Array | None]:
            if update.kind == "joint":
                return self.plan.group_proposals[index].propose_residuals(residuals, rng)
            return collective_axes.shift_residuals(
                index, residuals, score_changes
            ) if score_changes.size else residuals, None

        log_ratio, parameterization = log_ratio[:, None], update.parameterization
        return Candidate(self.standardizer, state, 0, values, log_ratio, parameterization, propose_residuals)

    def _record_nan(self, state: TermState, candidate: Candidate, rng: np.random.Generator) -> None:
        if candidate.has_nan is None or not candidate.has_nan.any():
            return
        self.nan_count += int(candidate.has_nan.any(axis=1).sum())
        walker, group = rng.choice(np.argwhere(candidate.has_nan))
        is_selected = np.zeros_like(candidate.has_nan)
        is_selected[walker, group] = True
        self.nan_pairs.append(NanPair(state.points[walker].copy(), candidate.select_points(is_selected)[walker].copy()))


def _draw_steps(update: Update, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Return the Gaussian steps of a walk, of `shape` (walkers, k)."""
    return np.asarray(update.step_sizes * rng.lognormal(0, LOG_STEP_JITTER, (shape[0], 1)) * rng.standard_normal(shape))
