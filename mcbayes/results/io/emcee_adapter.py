"""The only use of emcee's private attributes. `test_sampler_moves_are_read` is its contract test."""

from typing import Any

import emcee


def get_sampler_moves(sampler: Any) -> tuple[emcee.moves.Move, ...]:
    """Return the moves of an `emcee.EnsembleSampler`; none for a backend, which does not record them."""
    return tuple(sampler._moves) if isinstance(sampler, emcee.EnsembleSampler) else ()
