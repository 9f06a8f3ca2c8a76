"""The rows that a result predicts, in the columns of its design."""

from typing import Any

import pandas as pd

from stabviz.inputs.model import Design
from stabviz.utils.arrays import FloatArray


def encode_prediction_rows(
    design: Design, new_data: Any, offset: Any, exposure: Any
) -> tuple[FloatArray, FloatArray | None]:
    """Return the rows of `new_data` in the columns of ``design.X``, and their offset with any log exposure.

    If `new_data` is None, the rows are the design's. `offset` and `exposure` replace the model's own.
    """
    if new_data is None and offset is None and exposure is None:
        return design.X, design.offset
    if new_data is None:
        frame = pd.DataFrame(index=range(design.n_rows))
        X = design.X
    else:
        frame = design.get_encoder().read_rows(new_data)
        X = design.encode(frame)
    return X, design.offset_sources.compute_offset(frame, design.family, offset, exposure)
