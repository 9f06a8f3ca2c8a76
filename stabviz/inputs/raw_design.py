"""`RawDesign`: the output of every reader, before validation."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stabviz.families.base import Family
from stabviz.families.gaussian import Gaussian
from stabviz.inputs.encoding import Columns, Encoder
from stabviz.inputs.formula.coding import FactorEncoder
from stabviz.inputs.missing_rows import MissingRows
from stabviz.inputs.offsets import OffsetSources
from stabviz.inputs.rows import Rows
from stabviz.inputs.terms import RawTerm


@dataclass
class RawDesign:
    """A regression as the user gave it.

    Every array has one entry for each of `rows`, and may share memory with the user's data.

    Attributes
    ----------
    columns, column_names
        The columns that `terms` refer to.
    intercept
        Whether the model specifies one. The columns may span a constant even if it does not.
    outcomes
        The response, or successes and failures.
    drops_missing
        Whether a missing weight or offset drops its row, as any missing value does with a formula.
    factor_levels
        For each categorical factor of a formula, its level in every row.
    missing_rows
        The rows that are already left out for missing values, and those under `missing_mask`.
    missing_mask
        The rows that the user's fit kept although a variable that it reads is missing.
    is_survey
        Whether `weights` are sampling weights, which are never numbers of trials.
    """

    columns: Columns
    column_names: list[str]
    terms: list[RawTerm]
    intercept: bool
    outcomes: list[pd.Series]
    response: str
    rows: Rows
    encoder: Encoder
    drops_missing: bool = False
    factor_levels: dict[FactorEncoder, pd.Series] = field(default_factory=dict)
    missing_rows: MissingRows = field(default_factory=MissingRows)
    missing_mask: NDArray[np.bool_] | None = None
    offset_sources: OffsetSources = field(default_factory=OffsetSources)
    family: Family = field(default_factory=Gaussian)
    event: str | None = None
    weights: NDArray[np.float64] | None = None
    frequencies: NDArray[np.float64] | None = None
    offset: NDArray[np.float64] | None = None
    clusters: NDArray[Any] | None = None
    is_survey: bool = False
    from_fit: bool = False
    cov_type: str = "nonrobust"
    cov_options: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
