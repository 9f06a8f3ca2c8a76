"""Compiled numerical routines on arrays. The only package that imports numba.

Conventions
-----------
- A kernel cannot allocate. Its state is a named tuple of arrays that a `create_*` function builds, so a
  mutable scalar is an array of shape (1,). A comment on each field gives its shape and meaning.
- Data matrices are transposed (`Xt` has shape (n_columns, n_rows)), so that each column is contiguous.
- A model is an inclusion mask of shape (n_words,): bit t of these 64-bit words is set if it contains term t.
  Its size is its number of columns, without the fixed columns (the intercept and the forced terms).
- An `operation_count` estimates the elapsed time, at about a nanosecond a unit, deterministically.
  A long kernel returns when the count reaches a limit, and Python resumes it.
"""
