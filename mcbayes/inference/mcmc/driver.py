"""Runs every ensemble through `emcee.EnsembleSampler`, with mcbayes's kernels or the user's moves.

All values of a walker other than its position travel as emcee's blobs, in a structured array.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import emcee
import numpy as np
from emcee.model import Model as EmceeModel

from mcbayes.inference.common.evaluations import Evaluations
from mcbayes.inference.common.log_density import LogDensity
from mcbayes.inference.common.parameter_space import ParameterSpace
from mcbayes.inference.mcmc.kernels.base import TransitionKernel
from mcbayes.numerics.arrays import Array
from mcbayes.numerics.cancellation import poll_cancellation

type WeightedMoves = list[tuple[emcee.moves.Move, float]]

_UNUSED_RANDOM_STATE = np.random.RandomState(0).get_state()  # without one, emcee reads NumPy's global generator


def _pack_blobs(walkers: Evaluations) -> Array:
    arrays = walkers.get_arrays()
    del arrays["points"]
    blobs = np.empty(len(walkers), [(name, array.dtype, array.shape[1:]) for name, array in arrays.items()])
    for name, array in arrays.items():
        blobs[name] = array
    return blobs


def _unpack_blobs[Walkers: Evaluations](walker_type: type[Walkers], points: Array, blobs: Any) -> Walkers:
    return walker_type(points, **{name: blobs[name] for name in blobs.dtype.names})


def _build_state(walkers: Evaluations) -> emcee.State:
    return emcee.State(walkers.points, log_prob=walkers.log_density, blobs=_pack_blobs(walkers))


class _BatchSampler(emcee.EnsembleSampler):
    """Evaluates a batch of any size at once. emcee's own method loops over the points, even with `vectorize=True`."""

    def __init__(self, shape: tuple[int, ...], evaluate_points: Callable[..., Evaluations], moves: Any) -> None:
        backend = emcee.backends.Backend()
        backend.reset(*shape)
        backend.random_state = _UNUSED_RANDOM_STATE
        super().__init__(*shape, evaluate_points, moves=moves, backend=backend)
        self._evaluate_points = evaluate_points

    def compute_log_prob(self, coords: Array, log_prior: Array | None = None) -> tuple[Array, Array]:
        evaluations = self._evaluate_points(coords, log_prior)
        return evaluations.log_density, _pack_blobs(evaluations)


@dataclass(frozen=True)
class _SamplerDensity:
    """The `LogDensity` that evaluates through `_BatchSampler.compute_log_prob`."""

    model: EmceeModel
    space: ParameterSpace
    evaluate_prior: Callable[[Array], Array]

    def evaluate_points(self, points: Array, log_prior: Array | None = None) -> Evaluations:
        _, blobs = self.model.compute_log_prob_fn(points, log_prior)
        return _unpack_blobs(Evaluations, points, blobs)


@dataclass(eq=False)
class KernelMove[Walkers: Evaluations](emcee.moves.Move):
    """Adapts a `TransitionKernel` to emcee's move interface.

    Attributes:
        kernel: The kernel.
        walker_type: The record that it advances.
        density: Supplies the space and the prior. The likelihood is evaluated through the sampler.
        rng: The source of randomness.
    """

    kernel: TransitionKernel[Walkers]
    walker_type: type[Walkers]
    density: LogDensity
    rng: np.random.Generator

    def prepare_steps(self, model: EmceeModel, state: emcee.State, step_count: int) -> None:
        """Announce the next `step_count` calls of `propose`."""
        self.kernel.prepare_steps(step_count, len(state.coords), self._bind_density(model), self.rng)

    def propose(self, model: EmceeModel, state: emcee.State) -> tuple[emcee.State, Array]:
        """Return the next state, and the mask of the walkers that moved."""
        walkers = _unpack_blobs(self.walker_type, state.coords, state.blobs)
        walkers, step_info = self.kernel.advance_walkers(walkers, self._bind_density(model), self.rng)
        return _build_state(walkers), step_info.accepted

    def _bind_density(self, model: EmceeModel) -> Any:
        return _SamplerDensity(model, self.density.space, self.density.evaluate_prior)


class _MoveSequence(emcee.moves.Move):
    """Applies moves in a fixed order, so that each knows its step count. emcee would choose them at random."""

    def __init__(self, moves: Sequence[KernelMove[Any]], move_indices: Array) -> None:
        self._moves, self._move_indices, self._step_index = moves, move_indices, 0

    def propose(self, model: EmceeModel, state: emcee.State) -> tuple[emcee.State, Array]:
        if self._step_index == 0:
            for index, move in enumerate(self._moves):
                move.prepare_steps(model, state, int(np.sum(self._move_indices == index)))
        poll_cancellation()
        move = self._moves[self._move_indices[self._step_index]]
        self._step_index += 1
        return move.propose(model, state)


def run_moves[Walkers: Evaluations](
    walkers: Walkers,
    moves: emcee.moves.Move | WeightedMoves,
    step_count: int,
    evaluate_points: Callable[[Array, Array | None], Evaluations],
    seed: int | None = None,
) -> Walkers:
    """Advance one ensemble with emcee.

    Args:
        walkers: The initial state, with the leading axis (walker,).
        moves: As for `emcee.EnsembleSampler`.
        step_count: The number of steps.
        evaluate_points: As `LogDensity.evaluate_points`.
        seed: For emcee's generator, if the moves use it.

    Returns:
        The chain, with the leading axes (step, walker).
    """
    state = _build_state(walkers)
    state.random_state = _UNUSED_RANDOM_STATE if seed is None else np.random.RandomState(seed).get_state()
    sampler = _BatchSampler(walkers.points.shape, evaluate_points, moves)
    sampler.run_mcmc(state, step_count, skip_initial_state_check=True)
    return _unpack_blobs(type(walkers), sampler.get_chain(), sampler.get_blobs())


def run_kernels[Walkers: Evaluations](
    walkers: Walkers,
    kernels: Sequence[TransitionKernel[Walkers]],
    kernel_indices: Array,
    density: LogDensity,
    rng: np.random.Generator,
) -> Walkers:
    """Apply `kernels[index]` for each index of `kernel_indices`, and return the chain as `run_moves` does."""
    moves: list[KernelMove[Walkers]] = [KernelMove(kernel, type(walkers), density, rng) for kernel in kernels]
    return run_moves(walkers, _MoveSequence(moves, kernel_indices), len(kernel_indices), density.evaluate_points)
