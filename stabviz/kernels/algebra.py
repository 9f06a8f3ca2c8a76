"""Dense linear algebra on the small matrices of one resample.

`Xt` has shape (n_columns, n_rows), and `columns`, of shape (k,), lists the columns X that a routine uses.
Loops are unrolled over three or four columns, so that each value is loaded once and the sums stay in
registers. `L` is a lower-triangular Cholesky factor in the leading block of a square array.
"""

import math
from typing import Any

from numpy.typing import NDArray

from stabviz.kernels.compilation import inline, step

type Array = NDArray[Any]

# A block of this many rows stays in the processor's cache while every tile of X'WX reads it.
_ROWS_PER_BLOCK = 512


@inline
def dot(x: Array, y: Array) -> float:
    """Return the inner product of `x` and ``y[: x.size]``."""
    total = 0.0
    for i in range(x.size):
        total += x[i] * y[i]
    return total


@inline
def add_multiple(factor: float, x: Array, out: Array) -> None:
    """Add ``factor * x[: out.size]`` to `out`."""
    for i in range(out.size):
        out[i] += factor * x[i]


@inline
def copy_array(x: Array, out: Array) -> None:
    """Copy ``x[: out.size]`` to `out`."""
    for i in range(out.size):
        out[i] = x[i]


@inline
def fill_array(value: float, out: Array) -> None:
    """Set every entry of `out` to `value`."""
    for i in range(out.size):
        out[i] = value


@step
def add_columns(Xt: Array, columns: Array, coef: Array, out: Array) -> None:
    """Add X times `coef`, of shape (k,), to `out`, of shape (n_rows,)."""
    last = columns.size - 1
    for a in range(0, last + 1, 4):
        x0, x1, x2, x3 = _get_four_columns(Xt, columns, a)
        c0 = coef[a]
        c1 = coef[a + 1] if a + 1 <= last else 0.0
        c2 = coef[a + 2] if a + 2 <= last else 0.0
        c3 = coef[a + 3] if a + 3 <= last else 0.0
        for i in range(out.size):
            out[i] += c0 * x0[i] + c1 * x1[i] + c2 * x2[i] + c3 * x3[i]


@step
def compute_column_products(Xt: Array, columns: Array, v: Array, out: Array) -> None:
    """Write X'v to ``out[:k]``; `v` has shape (n_rows,)."""
    last = columns.size - 1
    for a in range(0, last + 1, 4):
        x0, x1, x2, x3 = _get_four_columns(Xt, columns, a)
        s0 = s1 = s2 = s3 = 0.0
        for i in range(v.size):
            s0 += v[i] * x0[i]
            s1 += v[i] * x1[i]
            s2 += v[i] * x2[i]
            s3 += v[i] * x3[i]
        out[a] = s0
        out[min(a + 1, last)] = s1
        out[min(a + 2, last)] = s2
        out[min(a + 3, last)] = s3


@inline
def _get_four_columns(Xt: Array, columns: Array, a: int) -> tuple[Array, Array, Array, Array]:
    """Return four columns from ``columns[a]`` on, repeating the last one past the end."""
    last = columns.size - 1
    x1 = Xt[columns[min(a + 1, last)]]
    x2 = Xt[columns[min(a + 2, last)]]
    x3 = Xt[columns[min(a + 3, last)]]
    return Xt[columns[a]], x1, x2, x3


@step
def compute_weighted_gram(Xt: Array, columns: Array, w: Array, out: Array) -> None:
    """Write the lower triangle of X'WX to `out`; the weights `w` have shape (n_rows,).

    The product is accumulated in 3 x 3 tiles, so the shape of `out` must be at least (k + 2, k + 2).
    """
    k = columns.size
    for a in range(k + 2):
        fill_array(0.0, out[a, : k + 2])
    for start in range(0, w.size, _ROWS_PER_BLOCK):
        rows = slice(start, start + _ROWS_PER_BLOCK)
        weight = w[rows]
        for a in range(0, k, 3):
            x0, x1, x2 = _get_three_columns(Xt, columns, a, rows)
            for b in range(0, a + 1, 3):
                z0, z1, z2 = _get_three_columns(Xt, columns, b, rows)
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
                for i in range(weight.size):
                    u0, u1, u2 = weight[i] * x0[i], weight[i] * x1[i], weight[i] * x2[i]
                    v0, v1, v2 = z0[i], z1[i], z2[i]
                    s00, s01, s02 = s00 + u0 * v0, s01 + u0 * v1, s02 + u0 * v2
                    s10, s11, s12 = s10 + u1 * v0, s11 + u1 * v1, s12 + u1 * v2
                    s20, s21, s22 = s20 + u2 * v0, s21 + u2 * v1, s22 + u2 * v2
                _add_tile_row(s00, s01, s02, out, a, b)
                _add_tile_row(s10, s11, s12, out, a + 1, b)
                _add_tile_row(s20, s21, s22, out, a + 2, b)


@inline
def _get_three_columns(Xt: Array, columns: Array, a: int, rows: slice) -> tuple[Array, Array, Array]:
    """Return `rows` of three columns from ``columns[a]`` on, repeating the last one past the end."""
    last = columns.size - 1
    return Xt[columns[a], rows], Xt[columns[min(a + 1, last)], rows], Xt[columns[min(a + 2, last)], rows]


@inline
def _add_tile_row(s0: float, s1: float, s2: float, out: Array, a: int, b: int) -> None:
    """Add three sums to ``out[a, b : b + 3]``."""
    out[a, b] += s0
    out[a, b + 1] += s1
    out[a, b + 2] += s2


@step
def factor_cholesky(L: Array, k: int) -> None:
    """Overwrite the lower triangle of L[:k, :k] with its Cholesky factor.

    A pivot below 1e-13 of its diagonal entry is rounding error. It is raised to that bound, which damps
    that direction instead of failing.
    """
    for a in range(k):
        row = L[a]
        for b in range(a):
            row[b] = (row[b] - dot(row[:b], L[b])) / L[b, b]
        row[a] = math.sqrt(max(row[a] - dot(row[:a], row), 1e-13 * row[a], 1e-30))


@step
def solve_cholesky(L: Array, x: Array) -> float:
    """Overwrite x with (LL')⁻¹x, and return x'(LL')⁻¹x."""
    for a in range(x.size):
        x[a] = (x[a] - dot(x[:a], L[a])) / L[a, a]
    quadratic_form = dot(x, x)
    for a in range(x.size - 1, -1, -1):
        x[a] /= L[a, a]
        add_multiple(-x[a], L[a], x[:a])
    return quadratic_form


@step
def invert_cholesky(L: Array, first: int, columns: Array, scratch: Array, out: Array) -> None:
    """Write the trailing block of (LL')⁻¹, from index `first`, to ``out[columns, columns]``.

    Row a of `scratch`, of shape at least (k, k), is left with column a of the trailing block of L⁻¹.
    """
    k = columns.size
    for a in range(k):
        x = scratch[a]
        x[a] = 1.0 / L[first + a, first + a]
        for b in range(a + 1, k):
            x[b] = -dot(x[a:b], L[first + b, first + a :]) / L[first + b, first + b]
        for b in range(a + 1):
            out[columns[a], columns[b]] = out[columns[b], columns[a]] = dot(x[a:k], scratch[b, a:])
