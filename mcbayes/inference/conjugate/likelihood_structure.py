"""The declared structure of a likelihood: which parameters enter which of its arguments."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mcbayes.distributions.truncated import Terms
from mcbayes.exceptions import NotConjugateError
from mcbayes.inference.conjugate.pairs import PAIRS, ConjugatePair, PairLikelihood, find_pair
from mcbayes.inference.conjugate.scale_limits import require_representable
from mcbayes.likelihoods import Binomial, Multinomial, Normal
from mcbayes.likelihoods.arguments import ConstantArgument, FunctionArgument, LinearMean, ParameterValues
from mcbayes.likelihoods.covariance import ConstantCovariance
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import Array
from mcbayes.validation.data import require_elements

SUPPORTED_LIKELIHOOD_TYPES = {Multinomial, PairLikelihood, *(pair.likelihood for pair in PAIRS)}
BLOCK_ROW_COUNT = 2**15  # heuristic: data per block, which bounds memory


@dataclass(frozen=True, eq=False)
class LikelihoodStructure:
    """One part of a likelihood, and its dependence on the free parameters.

    Attributes:
        part: The likelihood of one data set.
        columns: The scalar parameters, including fixed ones, in each argument that depends on a free parameter.
        fixed: The values of the fixed parameters.
        values: One parameter set, for evaluating the arguments that depend only on fixed parameters.
        data_count: The number of leading data that are used.
    """

    part: Any
    columns: Mapping[str, list[str]]
    fixed: Mapping[str, float]
    values: ParameterValues
    data_count: int

    @cached_property
    def names(self) -> list[str]:
        """The free parameters on which the part depends."""
        return list(dict.fromkeys(name for names in self.columns.values() for name in names if name not in self.fixed))

    @cached_property
    def known_arguments(self) -> dict[str, Array]:
        """The constant arguments, each of shape (1,) or (data,). The errors of a `Normal` are combined in `sd`."""
        known_arguments = {}
        for label, argument in self.part.arguments.items():
            if label not in self.columns and label != "cov":
                known_arguments[label] = argument.evaluate(self.values)[0]
                domain = self.part.domains.get(label)
                if (
                    domain
                    and not isinstance(argument, ConstantArgument)
                    and not domain.contains(known_arguments[label]).all()
                ):
                    raise ValueError(f"The fixed parameters make {label} impossible: it must be {domain.description}.")
        if type(self.part) is Binomial and not isinstance(self.part.arguments["trials"], ConstantArgument):
            require_elements(
                "successes", self.part.observed, self.part.observed <= known_arguments["trials"], "at most the trials"
            )
        if type(self.part) is Normal and self.scale_parameter is None:
            if not self.part.is_independent:
                return {"sd": self.part.spread(self.values)[0]}
            sd = known_arguments["sd"] if "sd" in known_arguments else np.sqrt(known_arguments["variance"])
            return {"sd": np.hypot(sd, known_arguments["scatter"]) if "scatter" in known_arguments else sd}
        return known_arguments

    @property
    def scale_parameter(self) -> tuple[str, int] | None:
        """The name of the unknown scale of a `Normal`, and the exponent that converts it to the variance."""
        for label, power in (("variance", 1), ("sd", 2)):
            if label in self.columns and type(self.part) is Normal:
                return self.columns[label][0], power
        return None

    @cached_property
    def pair(self) -> ConjugatePair | None:
        """The conjugate pair, if each datum depends directly on a single parameter."""
        (label, *others), part = self.columns, self.part
        is_direct = not others and part.is_independent and not isinstance(part.arguments[label], LinearMean)
        return find_pair(part, label) if is_direct else None

    @cached_property
    def terms(self) -> dict[str, Terms]:
        """The contribution of the data to the coefficients of each parameter, under `pair`."""
        assert self.pair is not None
        names, x = self.columns[self.pair.argument], self.part.observed
        x = x[: self.data_count]
        if type(self.part) is Normal and x.size:
            if self.scale_parameter is None:
                require_representable("the smallest sd of Normal", self.known_arguments["sd"].min())
            else:
                residuals = self.part.observed - self.known_arguments["mean"]
                require_representable("the largest residual of Normal", np.abs(residuals).max())
        coefficients = self.pair.per_datum(
            x,
            {
                label: value[: self.data_count] if value.size > 1 else value
                for label, value in self.known_arguments.items()
            },
        )
        if len(names) == 1:
            sums = [[values.sum()] for values in coefficients]
        else:
            unique_names, name_indices = np.unique(names, return_inverse=True)
            names = unique_names.tolist()
            sums = [
                np.bincount(name_indices[: self.data_count], values, len(names)).tolist() for values in coefficients
            ]
        rows = np.transpose(sums).tolist()
        return {
            name: dict(zip(self.pair.family.statistics, row, strict=True))
            for name, row in zip(names, rows, strict=True)
        }

    def build_design(self, names: list[str], rows: slice) -> tuple[Array, Array]:
        """Return A and b such that the mean of the data in `rows` is A @ parameters + b, for the parameters `names`."""
        size = len(self.part.observed[rows])
        if "mean" not in self.columns:
            return np.zeros((size, len(names))), np.broadcast_to(
                self.known_arguments["mean"], self.part.observed.shape
            )[rows]
        mean, columns = self.part.arguments["mean"], np.array(self.columns["mean"])
        selection = 1.0 * (columns[:, None] == np.array(names, dtype=str))
        constants = np.array([self.fixed.get(name, 0.0) for name in columns])
        if isinstance(mean, LinearMean):
            return mean.matrix[rows] @ selection, mean.matrix[rows] @ constants
        if len(columns) == 1:
            return np.broadcast_to(selection, (size, len(names))), np.broadcast_to(constants, size)
        return selection[rows], constants[rows]

    def iterate_equations(self, names: list[str]) -> Iterator[Array]:
        """Yield the data of a `Normal` as blocks [A | y], where y - A @ parameters has i.i.d. errors."""
        x = self.part.observed
        for start in range(0, self.data_count, BLOCK_ROW_COUNT if self.part.is_independent else max(x.size, 1)):
            rows = (
                slice(start, min(start + BLOCK_ROW_COUNT, self.data_count)) if self.part.is_independent else slice(None)
            )
            matrix, offset = self.build_design(names, rows)
            block = np.column_stack([matrix, x[rows] - offset])
            if not self.part.is_independent:
                factor = self.part.build_distribution(self.values).factor
                if self.data_count < x.size:  # use the leading submatrix of the covariance
                    root = factor.unwhiten(np.eye(x.size))[:, : self.data_count]
                    factor = ConstantCovariance("cov", root.T @ root, self.data_count)
                yield factor.whiten(np.ascontiguousarray(block[: self.data_count].T)).T
            else:
                yield (
                    block
                    if self.scale_parameter
                    else block / np.broadcast_to(self.known_arguments["sd"], x.shape)[rows, None]
                )


def read_likelihood_structures(
    model: Model, likelihood: Any = None, max_data_count: int | None = None
) -> list[LikelihoodStructure]:
    """Return the structure of each part of a likelihood, without evaluating it.

    Args:
        model: The model that declares the parameters.
        likelihood: The likelihood to read; by default, the model's.
        max_data_count: The number of leading data to use, counted across the parts; by default, all.

    Raises:
        NotConjugateError: If a part has no conjugate form.
    """
    likelihood = model.likelihood if likelihood is None else likelihood
    parts = getattr(likelihood, "parts", [likelihood])
    for part in parts:
        if type(part) not in SUPPORTED_LIKELIHOOD_TYPES:
            reason = f"no conjugate pair is known for {part!r}" if hasattr(part, "arguments") else None
            raise NotConjugateError(reason or "its likelihood holds a plain function, whose form cannot be read")
    slots = model.declared.layout.slots
    fixed = {variable.name: variable.value for variable in model.variables if variable.value is not None}
    values = model.split_by_name(np.zeros((1, len(model.free))))
    structures: list[LikelihoodStructure] = []
    for part in parts:
        columns = {}
        for label, argument in part.arguments.items():
            if any(argument.reads(name) for name, slot in slots.items() if not slot.fixed):
                if isinstance(argument, FunctionArgument):
                    hint = "; write a linear one as mb.LinearMean" if label == "mean" else ", not a parameter's name"
                    raise NotConjugateError(f"the {label} of {type(part).__name__} is a function of parameters{hint}")
                columns[label] = [column for name in argument.names for column in slots[name].column_names]
        data_count = (
            part.observed.size
            if max_data_count is None
            else min(part.observed.size, max_data_count - sum(earlier.data_count for earlier in structures))
        )
        structures.append(LikelihoodStructure(part, columns, fixed, values, data_count))
        _require_conjugate_form(structures[-1])
    return structures


def _require_conjugate_form(structure: LikelihoodStructure) -> None:
    part, labels = structure.part, set(structure.columns)
    for label, names in structure.columns.items():
        argument = part.arguments[label]
        if isinstance(argument, LinearMean) and (type(part) is not Normal or label != "mean"):
            raise NotConjugateError(
                f"the {label} of {type(part).__name__} is a linear model; only a normal's mean may be"
            )
        expected_sizes = {argument.matrix.shape[1]} if isinstance(argument, LinearMean) else {1, part.observed.size}
        if len(names) not in expected_sizes:
            raise ValueError(
                f"{label} holds {len(names)} values, but {part!r} needs {max(expected_sizes)}. Check its size."
            )
    if type(part) is Normal:
        if "scatter" in labels or (structure.scale_parameter and "scatter" in part.arguments):
            raise NotConjugateError("Normal adds scatter to its errors in quadrature, and one of the two is unknown")
        if structure.scale_parameter and "mean" in labels:
            scale_names = structure.columns.get("sd") or structure.columns["variance"]
            if len(set(scale_names)) > 1 or scale_names[0] in structure.columns["mean"]:
                raise NotConjugateError(
                    "with an unknown mean, Normal needs a single, separate scale parameter for all its data"
                )
    elif type(part) is not Multinomial and labels and structure.pair is None:
        raise NotConjugateError(f"no conjugate pair is known for the {' and '.join(structure.columns)} of {part!r}")
