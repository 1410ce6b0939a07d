"""The gradient of the log-prior, by central differences that use the prior's factorization.

A factor of independent elements costs a few evaluations whatever its size. An error in the gradient lowers a sampler's
acceptance rate, and does not change its stationary distribution.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial

import numpy as np
from scipy import stats

from mcbayes.model.callables import BoundCallable, BoundFunction, BoundTerm
from mcbayes.model.conditional_factor import ConditionalFactor
from mcbayes.model.factors import IndependentFactor
from mcbayes.model.joint_factor import JointFactor
from mcbayes.model.layout import Layout, Slot
from mcbayes.model.model import Model
from mcbayes.numerics.arrays import MAX_BLOCK_ELEMENTS, Array, iterate_blocks

MULTIVARIATE_NORMAL_TYPE = type(stats.multivariate_normal())
RELATIVE_STEP = 1e-6  # of a parameter's scale; near the cube root of the float64 epsilon, the optimum
CACHED_MATRIX_COUNT = 16  # heuristic: more multivariate normal priors than one model has
MIN_STEP_IN_ULPS = 1000  # rounding then changes a step by under 0.1%


@np.errstate(all="ignore")
def compute_prior_gradient(model: Model, points: Array, scales: Array) -> Array:
    """Return the gradient of `model.evaluate_prior`.

    Args:
        model: The model.
        points: Inside the prior's support, shape (n, d).
        scales: The distance over which the prior changes appreciably in each coordinate, shape (n, d).

    Returns:
        Shape (n, d). A derivative is 0 where a difference leaves the support.
    """
    declared = model.declared
    table = declared.expand_points(points)
    steps = RELATIVE_STEP * np.abs(table)
    steps[:, declared.free_columns] = RELATIVE_STEP * scales
    steps = np.maximum(steps, MIN_STEP_IN_ULPS * np.spacing(np.abs(table)))
    gradients = np.zeros_like(table)
    for factor in declared.root_factors:
        columns, values = factor.columns, table[:, factor.columns]
        if isinstance(factor, IndependentFactor):
            gradients[:, columns] += _differentiate_elements(factor.distribution.logpdf, values, steps[:, columns])
        elif isinstance(factor, JointFactor) and isinstance(factor.prior, MULTIVARIATE_NORMAL_TYPE):
            whitening_matrix = _get_whitening_matrix(factor)
            gradients[:, columns] -= (values - factor.prior.mean) @ whitening_matrix @ whitening_matrix.T
        else:
            gradients += _differentiate_columns(factor.compute_log_density, table, steps, columns)
    for conditional in declared.conditional_factors:
        gradients += _differentiate_conditional(conditional, table, steps)
    if model.prior_term is not None:
        gradients += _differentiate_term(model.prior_term, table, steps)
    return declared.expand_points.reduce_gradients(gradients)


@lru_cache(maxsize=CACHED_MATRIX_COUNT)
def _get_whitening_matrix(factor: JointFactor) -> Array:
    """Return W, shape (size, size), such that W @ W.T is the precision of a multivariate normal prior."""
    return factor.prior.cov_object.whiten(np.eye(len(factor.columns)))


def _divide_differences(above: Array, below: Array, steps: Array) -> Array:
    derivatives = (above - below) / (2 * steps)
    return np.where(np.isfinite(derivatives), derivatives, 0)


def _differentiate_elements(function: Callable[[Array], Array], values: Array, steps: Array) -> Array:
    """Differentiate an elementwise `function` at `values`, shape (n, size), in one call."""
    above, below = np.split(function(np.vstack([values + steps, values - steps])), 2)
    return _divide_differences(above, below, steps)


def _differentiate_columns(
    function: Callable[[Array], Array], table: Array, steps: Array, columns: Iterable[int]
) -> Array:
    """Differentiate a function of the rows of `table` one column at a time. Other columns of the result are 0."""
    gradients, indices = np.zeros_like(table), np.array(list(columns), int)
    for block in iterate_blocks(len(indices), MAX_BLOCK_ELEMENTS // table.size):
        offsets = np.equal.outer(indices[block], np.arange(table.shape[1]))[:, None, :] * steps
        tables = np.concatenate([table + offsets, table - offsets])
        above, below = function(tables.reshape(-1, table.shape[1])).reshape(2, -1, len(table))
        gradients[:, indices[block]] = _divide_differences(above.T, below.T, steps[:, indices[block]])
    return gradients


def _list_columns(layout: Layout, names: Iterable[str]) -> list[int]:
    slots = [layout.slots[name] for name in names]
    return [column for slot in slots if not slot.fixed for column in slot.columns]


def _differentiate_conditional(factor: ConditionalFactor, table: Array, steps: Array) -> Array:
    """Differentiate elementwise in the values and in each argument that is a name, and by column otherwise."""
    arguments = factor.evaluate_arguments(table)
    values = table[:, factor.columns]
    doubled_arguments = {key: np.vstack([each, each]) for key, each in arguments.items()}
    gradients = np.zeros_like(table)
    function = partial(factor.compute_log_terms, arguments=doubled_arguments)
    gradients[:, factor.columns] = _differentiate_elements(function, values, steps[:, factor.columns])
    for key, source in factor.argument_sources.items():
        if isinstance(source, Slot):

            def compute_terms(argument: Array, key: str = key) -> Array:
                return factor.compute_log_terms(np.vstack([values, values]), doubled_arguments | {key: argument})

            derivatives = _differentiate_elements(compute_terms, arguments[key], steps[:, source.columns])
            is_scalar = len(source.columns) == 1
            gradients[:, source.columns] += derivatives.sum(axis=1, keepdims=True) if is_scalar else derivatives
        elif isinstance(source, BoundCallable):

            def compute_total(tables: Array, key: str = key) -> Array:
                repeats = (len(tables) // len(table), 1)
                varied = {name: np.tile(each, repeats) for name, each in arguments.items()}
                varied[key] = factor.evaluate_argument(key, tables)
                return factor.compute_log_terms(np.tile(values, repeats), varied).sum(axis=1)

            if columns := _list_columns(source.layout, source.names):
                gradients += _differentiate_columns(compute_total, table, steps, columns)
    return gradients


def _differentiate_term(term: BoundFunction, table: Array, steps: Array) -> Array:
    """Differentiate `log_prior` in the names that it reads. A constant one, which only sets bounds, costs two calls."""

    def compute_values(tables: Array) -> Array:
        return term.evaluate_rows(tables)[:, 0]

    columns = _list_columns(term.layout, term.term.names if isinstance(term, BoundTerm) else term.names)
    generic_offsets = steps * np.sin(1 + np.arange(table.shape[1]))
    changes = compute_values(table + generic_offsets) - compute_values(table)
    if not columns or not changes[np.isfinite(changes)].any():
        return np.zeros_like(table)
    return _differentiate_columns(compute_values, table, steps, columns)
