"""The base class of analysis results, and the input checks that the analyses share."""

import html
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from mcbayes.likelihoods.base import Likelihood
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.results.posterior import Posterior
from mcbayes.results.table_layout import align_columns

UNCONVERGED_MESSAGE = "NOT CONVERGED: the fit failed its convergence diagnostics, so this result is unreliable."


class Report(ABC):
    """A result that is displayed as a table followed by messages, in a terminal and in a notebook."""

    @abstractmethod
    def _format_rows(self) -> list[list[str]]:
        """Return the table cells, header row first."""

    @abstractmethod
    def _format_messages(self) -> list[str]:
        """Return the lines of text below the table."""

    def __repr__(self) -> str:
        return "\n".join([*align_columns(self._format_rows()), *self._format_messages()])

    def _repr_html_(self) -> str:
        header, *body = self._format_rows()
        rows = [_format_elements("th", header), *(_format_elements("td", row) for row in body)]
        table = "".join(f"<tr>{row}</tr>" for row in rows)
        messages = _format_elements("p", self._format_messages())
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table>{messages}</div>'


def _format_elements(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


def require_model(posterior: Any, function_name: str) -> Model:
    """Return the model of a posterior.

    Raises:
        TypeError: If `posterior` is not a `Posterior`. The message names `function_name`.
        ValueError: If it was loaded without its model.
    """
    if not isinstance(posterior, Posterior):
        raise TypeError(f"{function_name} needs the result of mb.sample or mb.fit, not {type(posterior).__name__}.")
    if posterior.model is None:
        raise ValueError(
            f"{function_name} needs the posterior's model. Load the result with mb.load(path, model=model)."
        )
    return posterior.model


def is_built_in(likelihood: Any) -> bool:
    """Return whether every term is from `mb.likelihoods`, and so has data, pointwise terms and simulation."""
    return isinstance(likelihood, Likelihood) and all(isinstance(part, Likelihood) for part in likelihood.parts)


def select_spaced_indices(posterior: Posterior, count: int) -> Array:
    """Return `count` evenly spaced row indices of `posterior.points`. Even spacing minimizes autocorrelation."""
    return ((np.arange(count) + 0.5) * posterior.log_likelihood.size / count).astype(int)
