"""The interface of a log-density that reads parameters by name and is evaluated in batches."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any

from mcbayes.numerics.arrays import Array

type DeclaredUnits = Mapping[str, str | tuple[str | None, ...] | None]  # by name; a tuple for a vector parameter


class Term(ABC):
    """A log-likelihood or log-prior that a model calls once per batch of points."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The declared names that it reads."""

    @abstractmethod
    def evaluate(self, values: Mapping[str, Array]) -> Array:
        """Return the log-density, shape (n,), at values of shape (n,), or (n, size) for a vector parameter."""

    def bind(
        self, declared: tuple[str, ...], fixed: frozenset[str], as_term: Callable[[Callable[..., Any]], Term]
    ) -> Term:
        """Return the term that a model evaluates.

        Args:
            declared: The model's parameter names.
            fixed: Those that are fixed.
            as_term: Binds a plain callable that this term holds.
        """
        return self

    def with_units(self, units: DeclaredUnits) -> Term:
        """Return the term for parameters in the declared `units`, which replace those of any earlier call."""
        return self

    def describe_empty_data(self) -> list[str]:
        """Return a message for each data set that is empty, and therefore does not constrain the parameters."""
        return []
