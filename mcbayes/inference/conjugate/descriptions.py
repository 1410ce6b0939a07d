"""Text descriptions of closed-form posteriors, for the notes of a result."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mcbayes.distributions.closed_form import ParameterBlock

MAX_DESCRIBED_BLOCKS = 5  # these three limits keep the printed notes short
MAX_DESCRIBED_NAMES = 8
MAX_DESCRIBED_COMPONENTS = 3
SD_DIGITS = 7  # significant digits of a printed mean, in addition to those of mean / sd
DEFAULT_DIGITS = 10


def describe_blocks(blocks: Sequence[ParameterBlock]) -> tuple[str, ...]:
    """Return one sentence per block, or none if there are more than MAX_DESCRIBED_BLOCKS."""
    return tuple(map(_describe_block, blocks)) if len(blocks) <= MAX_DESCRIBED_BLOCKS else ()


def _describe_block(block: ParameterBlock) -> str:
    weight = block.hyperparameters["prior_weight"]
    sentence = f"The posterior of {', '.join(block.names[:MAX_DESCRIBED_NAMES])}"
    sentence += ", ... is " if len(block.names) > MAX_DESCRIBED_NAMES else " is "
    sentence += _describe_family(block.hyperparameters)
    if isinstance(weight, float):
        sentence += f"; the prior's weight in its mean is {weight:.3g}"
    return sentence + "."


def _describe_family(hyperparameters: Mapping[str, Any]) -> str:
    if "components" in hyperparameters:
        parts = zip(hyperparameters["weights"], hyperparameters["components"], strict=True)
        descriptions = [f"{weight:.4g} {_describe_family(component)}" for weight, component in parts]
        return (
            " + ".join(descriptions)
            if len(descriptions) <= MAX_DESCRIBED_COMPONENTS
            else f"a mixture of {len(descriptions)} components"
        )
    numbers = {
        name: value for name, value in hyperparameters.items() if isinstance(value, float) and name != "prior_weight"
    }
    digits = (
        SD_DIGITS + int(np.log10(1 + abs(hyperparameters["mean"]) / hyperparameters["sd"]))
        if np.isfinite(hyperparameters.get("sd", np.inf))
        else DEFAULT_DIGITS
    )
    value_list = ", ".join(f"{name}={value:.{digits}g}" for name, value in numbers.items())
    bounds_text = " on [{:g}, {:g}]".format(*hyperparameters["bounds"]) if "bounds" in hyperparameters else ""
    return (
        hyperparameters["family"]
        + (f"({value_list})" if value_list and np.isfinite(list(numbers.values())).all() else "")
        + bounds_text
    )
