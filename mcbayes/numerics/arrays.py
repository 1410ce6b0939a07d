"""The array type used throughout, and linear algebra that can be cancelled at any size."""

from collections.abc import Iterator, Sequence

import numpy as np

from mcbayes.numerics.cancellation import poll_cancellation
from mcbayes.validation.array_type import Array as Array

MAX_BLOCK_OPERATIONS = 2 * 10**9  # multiply-adds between polls: about 0.1 s of BLAS on one core
MAX_BLOCK_ELEMENTS = 2 * 10**6  # float64 values in a temporary array: 16 MB
STACK_BLOCK_SIZE = 64  # heuristic: columns that are transposed together, within the CPU cache
TINY = 1e-300  # guards divisions and logarithms against 0; near the smallest normal float64


def iterate_blocks(count: int, block_size: int) -> Iterator[slice]:
    """Yield at least one slice, which together cover `range(count)`, and poll for cancellation before each."""
    block_size = max(block_size, 1)
    for first in range(0, max(count, 1), block_size):
        poll_cancellation()
        yield slice(first, first + block_size)


def stack_columns(columns: Sequence[Array]) -> Array:
    """Return k arrays of shape (n,) as one of shape (n, k). For large k it is much faster than `np.column_stack`."""
    table = np.empty((len(columns[0]), len(columns)), np.result_type(*{column.dtype for column in columns}))
    for first in range(0, len(columns), STACK_BLOCK_SIZE):
        block = slice(first, first + STACK_BLOCK_SIZE)
        table[:, block] = np.transpose(columns[block])
    return table


def compute_sorted_quantiles(sorted_values: Array, levels: Array) -> Array:
    """Return `np.quantile(sorted_values, levels)` for ascending values of shape (n,), in a time independent of n."""
    fractions, ranks = np.modf(levels * (len(sorted_values) - 1))
    below = sorted_values[ranks.astype(int)]
    above = sorted_values[ranks.astype(int) + (fractions > 0)]
    return below + fractions * (above - below)


def multiply_matrices(left: Array, right: Array) -> Array:
    """Return `left @ right` for shapes (m, k) and (k, n). A large product is split along its longest axis."""
    (row_count, inner_count), column_count = left.shape, right.shape[1]
    operation_count = row_count * inner_count * column_count
    if operation_count <= MAX_BLOCK_OPERATIONS:
        poll_cancellation()
        return np.asarray(left @ right)
    longest = max(row_count, inner_count, column_count)
    product = np.zeros((row_count, column_count))
    for block in iterate_blocks(longest, longest * MAX_BLOCK_OPERATIONS // operation_count):
        if longest == row_count:
            product[block] = left[block] @ right
        elif longest == column_count:
            product[:, block] = left @ right[:, block]
        else:
            product += left[:, block] @ right[block]
    return product


def compute_upper_factor(matrix: Array) -> Array:
    """Factorize `matrix.T @ matrix` by blockwise QR, which does not square the condition number.

    Args:
        matrix: Shape (n, d).

    Returns:
        The upper triangular R with `R.T @ R == matrix.T @ matrix`, shape (min(n, d), d). Its diagonal can be negative.
    """
    row_count, column_count = matrix.shape
    block_size = max(MAX_BLOCK_OPERATIONS // column_count**2, column_count)
    factor = matrix[:0]
    for block in iterate_blocks(row_count, block_size):
        factor = np.linalg.qr(np.vstack([factor, matrix[block]]), mode="r")
    return factor
