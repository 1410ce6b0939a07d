"""Posteriors that are known as a formula or a table. They are plain data, so a saved result keeps them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import stats

from mcbayes.distributions.multivariate import Dirichlet
from mcbayes.distributions.truncated import truncate_distribution
from mcbayes.numerics.arrays import Array

MIN_BOUND_DISTANCE = 1e-200  # heuristic: its inverse stays finite after multiplication by large data


@dataclass(frozen=True, eq=False)
class ParameterBlock:
    """The distribution of k parameters that are independent of all others.

    Attributes:
        names: The k names.
        distribution: A univariate distribution, or one from `distributions.multivariate`.
        hyperparameters: The family, its parameters and the prior's weight, for display.
        joint_bounds: Bounds of a multivariate distribution, shape (k, 2), which exclude a negligible mass; None for a
            univariate one.
    """

    names: tuple[str, ...]
    distribution: Any
    hyperparameters: Mapping[str, Any]
    joint_bounds: Array | None = None

    @property
    def key(self) -> str | tuple[str, ...]:
        """The name of a univariate block, or the names of a multivariate one."""
        return self.names[0] if self.joint_bounds is None else self.names

    @property
    def bounds(self) -> Array:
        """Shape (k, 2)."""
        return np.array([self.distribution.support()], float) if self.joint_bounds is None else self.joint_bounds

    def get_marginal(self, index: int) -> Any:
        """Return the univariate distribution of `names[index]`."""
        if self.joint_bounds is None:
            return self.distribution
        return truncate_distribution(self.distribution.get_marginal(index), *self.joint_bounds[index])

    def marginalize(self, names: Sequence[str]) -> ParameterBlock:
        """Return the joint distribution of some of `self.names`. The new block may reorder them."""
        indices = [self.names.index(name) for name in names]
        if len(indices) == 1:
            return ParameterBlock(tuple(names), self.get_marginal(indices[0]), {})
        if not isinstance(self.distribution, Dirichlet):  # a scale must remain the last column
            indices.sort()
        marginal_names = tuple(self.names[index] for index in indices)
        return ParameterBlock(marginal_names, self.distribution.marginalize(indices), {}, self.bounds[indices])

    def logpdf(self, points: Array) -> Array:
        """Return the log-density, shape (n,), at points (n, k)."""
        low, high = self.bounds.T
        log_density = self.distribution.logpdf(points[:, 0] if self.joint_bounds is None else points)
        return np.where(((points >= low) & (points <= high)).all(axis=1), log_density, -np.inf)

    def rvs(self, size: int, rng: np.random.Generator) -> Array:
        """Return draws strictly inside the bounds, shape (size, k)."""
        draws = self.distribution.rvs(size=size, random_state=rng)
        return self.clip_to_interior(np.reshape(draws, (size, -1)))

    @np.errstate(under="ignore")
    def clip_to_interior(self, points: Array) -> Array:
        """Move points (..., k) off any bound that they were rounded onto, where the density can be infinite."""
        low, high = self.bounds.T
        inner_low = np.nextafter(low, high) + MIN_BOUND_DISTANCE
        inner_high = np.nextafter(high, low) - MIN_BOUND_DISTANCE
        return np.clip(points, inner_low, inner_high)


@dataclass(frozen=True, eq=False, repr=False)
class JointPrior:
    """An exact posterior of k parameters, which `Model` accepts as the prior of the tuple `names`."""

    names: tuple[str, ...]
    blocks: tuple[ParameterBlock, ...]

    @property
    def bounds(self) -> Array:
        """Shape (k, 2), in the order of `names`."""
        return np.concatenate([block.bounds for block in self.blocks])[self._column_order]

    def logpdf(self, points: Any) -> Array:
        """Return the log-density, shape (n,), at points (n, k) in the order of `names`.

        Raises:
            ValueError: If `points` does not have k columns.
        """
        points = np.asarray(points, float)
        if points.shape[-1:] != (len(self.names),):
            raise ValueError(f"points must have a column for each of {self.names}, not shape {points.shape}.")
        columns = dict(zip(self.names, np.atleast_2d(points).T, strict=True))
        log_terms = [block.logpdf(np.column_stack([columns[name] for name in block.names])) for block in self.blocks]
        return np.sum(log_terms, axis=0)

    def rvs(self, size: int = 1, random_state: Any = None) -> Array:
        """Return draws, shape (size, k). `random_state` is a seed or a numpy generator."""
        rng = np.random.default_rng(random_state)
        return np.hstack([block.rvs(size, rng) for block in self.blocks])[:, self._column_order]

    def __repr__(self) -> str:
        return f"an exact posterior of {', '.join(self.names)}"

    @cached_property
    def _column_order(self) -> list[int]:
        """The index of each of `names` among the concatenated columns of the blocks."""
        block_names = [name for block in self.blocks for name in block.names]
        indices = {name: index for index, name in enumerate(block_names)}
        return [indices[name] for name in self.names]


@dataclass(frozen=True, eq=False)
class ClosedForm:
    """The distribution of a result's parameters, as a product of blocks.

    Attributes:
        names: The parameters, in declared order.
        blocks: Each name belongs to one block.
        conjugate: False if the blocks are only marginals, whose product is not the joint posterior.
    """

    names: tuple[str, ...]
    blocks: tuple[ParameterBlock, ...]
    conjugate: bool = True

    @classmethod
    def from_marginals(cls, marginals: Mapping[str, Any]) -> Self:
        """Build a closed form from univariate distributions by name, such as those from quadrature."""
        blocks = tuple(ParameterBlock((name,), marginal, {}) for name, marginal in marginals.items())
        return cls(tuple(marginals), blocks, conjugate=False)

    @cached_property
    def blocks_by_name(self) -> dict[str, ParameterBlock]:
        """The block that contains each parameter."""
        return {name: block for block in self.blocks for name in block.names}

    @property
    def hyperparameters(self) -> dict[Any, Any]:
        """A copy of each block's hyperparameters, under its name or tuple of names."""
        return {block.key: copy.deepcopy(block.hyperparameters) for block in self.blocks}

    def get_marginal(self, name: str) -> Any:
        """Return the marginal distribution of a parameter, or None if `name` is in no block."""
        block = self.blocks_by_name.get(name)
        return None if block is None else block.get_marginal(block.names.index(name))

    def marginalize(self, names: Sequence[str]) -> ClosedForm:
        """Return the joint distribution of `names`, in that order."""
        blocks = tuple(block.marginalize(selected) for block, selected in self._group_by_block(names).items())
        return ClosedForm(tuple(names), blocks, self.conjugate)

    def compute_correlation(self, names: Sequence[str]) -> Array:
        """Return the correlation matrix of `names` in a conjugate posterior, shape (k, k)."""
        correlation = np.eye(len(names))
        rows_by_name = {name: row for row, name in enumerate(names)}
        for block, selected in self._group_by_block(names).items():
            if len(selected) > 1:
                rows = [rows_by_name[name] for name in selected]
                indices = [block.names.index(name) for name in selected]
                correlation[np.ix_(rows, rows)] = block.distribution.compute_correlation()[np.ix_(indices, indices)]
        return correlation

    def _group_by_block(self, names: Sequence[str]) -> dict[ParameterBlock, list[str]]:
        groups: dict[ParameterBlock, list[str]] = {}
        for name in names:
            groups.setdefault(self.blocks_by_name[name], []).append(name)
        return groups

    def as_prior(self, *names: str) -> Any:
        """Return a distribution for one parameter, or a joint prior over several in declared order.

        Args:
            *names: The parameters, which must form whole blocks; all by default. A vector's name selects its elements.

        Raises:
            ValueError: If only marginals are known, `names` splits a block, or a Dirichlet is joined with other blocks.
        """
        if not self.conjugate:
            raise ValueError("Marginals alone do not make a prior. Use the posterior's as_prior().")
        selected = [name for name in self.names if not names or name in names or name.rpartition("[")[0] in names]
        blocks = tuple(dict.fromkeys(self.blocks_by_name[name] for name in selected))
        if not blocks or len(selected) != sum(len(block.names) for block in blocks):
            raise ValueError(f"names must be whole groups among {[block.key for block in self.blocks]}, got {names}.")
        match blocks:
            case [ParameterBlock(joint_bounds=None) as block]:
                return block.distribution
            case [ParameterBlock(distribution=Dirichlet(alpha=alpha))]:
                return stats.dirichlet(alpha)
        if any(isinstance(block.distribution, Dirichlet) for block in blocks):
            raise ValueError(
                "A Dirichlet cannot share one joint prior with other parameters. Call "
                "posterior.as_prior(names) for each group."
            )
        return JointPrior(tuple(selected), blocks)
