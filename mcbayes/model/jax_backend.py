"""`backend="jax"`: compilation, batching and differentiation of a scalar JAX likelihood."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from mcbayes.exceptions import ReturnValueError
from mcbayes.model.callables import BoundCallable, LikelihoodEvaluator, split_padded_batches
from mcbayes.model.returns import replace_sentinels
from mcbayes.numerics.arrays import Array

try:
    import jax
    import jax.numpy as jnp
except ModuleNotFoundError as error:
    error.add_note('backend="jax" needs JAX. Install it with: pip install "mcbayes[jax]"')
    raise

LOOP_BUFFER_SIZE = 64  # rows per dispatch; heuristic: the size of a serial chunk


class JaxCallable(BoundCallable):
    """A scalar JAX likelihood. It is traced once, and compiled once for values and once for values with gradients.

    Without a `batch_size`, a compiled loop evaluates only the rows in use of a fixed buffer. That compiles as fast as
    the scalar function and wastes no evaluation. With one, `jax.vmap` evaluates padded batches.
    """

    def evaluate_rows(self, table: Array) -> Array:
        values = self._run_batches(table, has_gradient=False)
        replace_sentinels(values[:, 0])
        return values

    def evaluate_with_gradient(self, likelihood: LikelihoodEvaluator, points: Array) -> tuple[Array, Array]:
        rows = self._run_batches(likelihood.expand_points(points), has_gradient=True)
        values, gradients = np.hsplit(rows, [-self.layout.column_count])
        replace_sentinels(values[:, 0])
        if (is_infinite := values[:, 0] == np.inf).any():
            likelihood(points[is_infinite])  # raises the error that names the point
        return values, gradients

    def __getstate__(self) -> dict[str, Any]:
        """Omit the compiled functions: each worker compiles its own."""
        return {name: value for name, value in vars(self).items() if name != "_compiled_functions"}

    def _run_batches(self, table: Array, *, has_gradient: bool) -> Array:
        size = self.batch_size or LOOP_BUFFER_SIZE
        with jax.enable_x64(True):  # for this thread and block only
            function = self._compiled_functions[has_gradient]
            batches = enumerate(split_padded_batches(table, size))
            results = [function(rows, min(size, len(table) - index * size)) for index, rows in batches]
            return np.concatenate([np.asarray(result) for result in results])[: len(table)]

    @cached_property
    def _compiled_functions(self) -> tuple[Callable[..., Any], ...]:
        """The batch functions without and with gradients. Each compiles on its first call."""
        try:
            traced = jax.make_jaxpr(self._compute_outputs)(np.zeros(self.layout.column_count))
        except Exception as error:
            error.add_note(
                self._describe_call('to trace it for backend="jax"')
                + ". It must use jax.numpy on the parameters, and jnp.where in place of an if statement."
            )
            raise

        def compute_values(constants: Any, row: Any) -> Any:
            return jax.core.eval_jaxpr(traced.jaxpr, constants, row)[0]

        def compute_values_and_gradient(constants: Any, row: Any) -> Any:
            values, apply_transpose = jax.vjp(partial(compute_values, constants), row)
            return jnp.concatenate([values, *apply_transpose(jnp.zeros_like(values).at[0].set(1))])

        # As arguments, the data are copied to the device once and are not folded into the program, which is slow.
        constants = jax.device_put(traced.consts)
        functions = (compute_values, compute_values_and_gradient)
        return tuple(partial(jax.jit(partial(self._map_rows, function)), constants) for function in functions)

    def _map_rows(self, function: Callable[..., Any], constants: Any, rows: Any, row_count: Any) -> Any:
        compute_row = partial(function, constants)
        if self.batch_size:
            return jax.vmap(compute_row)(rows)
        outputs = jnp.zeros((len(rows), *jax.eval_shape(compute_row, rows[0]).shape))
        return jax.lax.fori_loop(
            0, row_count, lambda index, each: each.at[index].set(compute_row(rows[index])), outputs
        )

    def _compute_outputs(self, row: Any) -> Any:
        """Call the user's function on one row of tracers, and return its value and blobs as one vector."""

        def get_value(name: str) -> Any:
            slot = self.layout.slots[name]
            return row[slot.column_index].astype(int if slot.integer else float)

        result = self.call_plan.call_function(self.function, lambda: row, get_value)
        parts = [jnp.ravel(jnp.asarray(part)) for part in (result if isinstance(result, tuple | list) else [result])]
        outputs, blobs = jnp.concatenate(parts), self.return_spec.blobs
        if len(outputs) != 1 + len(blobs):
            raise ReturnValueError(
                f"log_likelihood returned {len(outputs)} values, and {1 + len(blobs)} were expected with "
                f"blobs={blobs}. Sum the terms with jnp.sum, or name extra values in blobs=."
            )
        if parts[0].dtype != np.float64:
            raise ReturnValueError(
                f'log_likelihood returned {parts[0].dtype}, and backend="jax" needs float64. Remove the conversion.'
            )
        return outputs
