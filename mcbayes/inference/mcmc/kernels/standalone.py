"""mcbayes's kernels as moves of the user's own `emcee.EnsembleSampler`."""

from dataclasses import dataclass

import emcee
import numpy as np
from emcee.model import Model as EmceeModel

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.adaptation.initial_components import fit_clustered_proposal
from mcbayes.inference.mcmc.adaptation.proposal import Proposal
from mcbayes.inference.mcmc.driver import WeightedMoves
from mcbayes.inference.mcmc.kernels.base import TransitionKernel
from mcbayes.inference.mcmc.kernels.differential_evolution import draw_differences
from mcbayes.inference.mcmc.kernels.independence import IndependenceKernel
from mcbayes.inference.mcmc.kernels.schedule import KernelSchedule
from mcbayes.inference.mcmc.kernels.user_moves import SEED_LIMIT
from mcbayes.inference.mcmc.kernels.walkers import WalkerState
from mcbayes.numerics.arrays import Array

MAX_FIT_DRAW_COUNT = 4000  # heuristic: the default effective sample size
LOCAL_WEIGHT = 0.4  # heuristic: the user's target may differ from the fit, so local kernels run often
SEED_WORD_COUNT = 4  # 128 bits


@dataclass(frozen=True)
class _UserDensity:
    """The `LogDensity` of the user's sampler, restricted to the bounds. All of it counts as likelihood."""

    model: EmceeModel
    space: ParameterSpace
    blob_template: Array

    def evaluate_prior(self, points: Array) -> Array:
        return np.where(self.space.contains_points(points), 0.0, -np.inf)

    def evaluate_points(self, points: Array, log_prior: Array | None = None) -> Evaluations:
        is_inside = self.space.contains_points(points)
        log_prob = np.full(len(points), -np.inf)
        blobs = np.zeros((len(points), *self.blob_template.shape[1:]), self.blob_template.dtype)
        if is_inside.any():
            values = self.space.to_parameter_values(points[is_inside])
            log_prob[is_inside], new_blobs = self.model.compute_log_prob_fn(values)
            if new_blobs is not None:
                blobs[is_inside] = new_blobs
        return Evaluations(points, np.zeros(len(points)), log_prob, blobs)


@dataclass(eq=False, repr=False)
class StandaloneMove(emcee.moves.Move):
    """A frozen kernel that takes its density, blobs and random numbers from the sampler that calls it."""

    kernel: TransitionKernel[WalkerState]
    proposal: Proposal
    space: ParameterSpace

    def __repr__(self) -> str:
        return f"<{type(self.kernel).__name__} move for {', '.join(self.space.names)}>"

    def propose(self, model: EmceeModel, state: emcee.State) -> tuple[emcee.State, Array]:
        """Return the next state, and the mask of the walkers that moved.

        Raises:
            ValueError: The sampler's dimension differs from the kernel's.
        """
        space, (walker_count, dimension) = self.space, state.coords.shape
        if dimension != space.dimension:
            raise ValueError(
                f"The sampler has ndim={dimension}, but these moves were built for {space.dimension} parameters: "
                f"{', '.join(space.names)}."
            )
        rng = np.random.default_rng(model.random.randint(SEED_LIMIT, size=SEED_WORD_COUNT, dtype=np.uint32))
        blobs = np.empty((walker_count, 0)) if state.blobs is None else state.blobs
        density = _UserDensity(model, space, blobs)
        points = space.dequantize_points(space.to_parameter_values(state.coords), rng)
        # No kernel proposes a point outside the bounds, so detailed balance forbids a move from one.
        is_inside = space.contains_points(points)
        accepted = np.zeros(walker_count, bool)
        if not is_inside.any():
            return state, accepted
        evaluations = Evaluations(points, np.zeros(walker_count), state.log_prob, blobs)[is_inside]
        walkers = WalkerState.from_evaluations(evaluations, self.proposal, space)
        self.kernel.prepare_steps(1, len(walkers), density, rng)
        with np.errstate(invalid="ignore"):  # -inf minus -inf, at a walker that the user's function excludes
            walkers, step_info = self.kernel.advance_walkers(walkers, density, rng)
        accepted[is_inside] = step_info.accepted
        new_blobs = None if state.blobs is None else walkers.blobs
        new_state = emcee.State(space.to_parameter_values(walkers.points), walkers.log_density, new_blobs)
        return self.update(state, new_state, accepted, is_inside), accepted


def fit_standalone_moves(draws: Array, space: ParameterSpace, rng: np.random.Generator) -> WeightedMoves:
    """Fit a proposal to `draws` of parameter values, shape (n, d), and return every kernel on it with its weight."""
    points = space.dequantize_points(rng.permutation(draws)[:MAX_FIT_DRAW_COUNT], rng)
    proposal = fit_clustered_proposal(points, np.ones(len(points)), space, rng)
    schedule = KernelSchedule.from_differences(draw_differences(points, proposal, rng))
    moves = [StandaloneMove(kernel, proposal, space) for kernel in schedule.build_kernels(IndependenceKernel(proposal))]
    return list(zip(moves, schedule.replace_local_weights(LOCAL_WEIGHT).weights.tolist(), strict=True))
