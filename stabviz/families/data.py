"""The parts of a design and of its observations that a family reads."""

from typing import Protocol

import numpy as np

from stabviz.utils.arrays import FloatArray


class ObservationData(Protocol):
    """The fields of `stabviz.inputs.observations.Observations`. Arrays have shape (n_rows,)."""

    @property
    def y(self) -> FloatArray: ...
    @property
    def weights(self) -> FloatArray: ...
    @property
    def offset(self) -> FloatArray: ...
    @property
    def counts(self) -> FloatArray | None: ...
    @property
    def n_obs(self) -> int: ...


class DesignData(Protocol):
    """The fields of `stabviz.Design`. `X` has shape (n_rows, n_columns), and other arrays (n_rows,)."""

    @property
    def X(self) -> FloatArray: ...
    @property
    def intercept(self) -> bool: ...
    @property
    def y(self) -> FloatArray: ...
    @property
    def weights(self) -> FloatArray: ...
    @property
    def frequencies(self) -> FloatArray | None: ...
    @property
    def trials(self) -> FloatArray | None: ...
    @property
    def offset(self) -> FloatArray | None: ...


def is_integer_valued(values: FloatArray) -> bool:
    """Return whether all `values` are integers, up to rounding."""
    return bool((np.abs(values - np.rint(values)) < 1e-6).all())
