"""The report text and verdict cells of `fence` and `adaptive_fence`."""

import numpy as np
import pandas as pd

from stabviz.inputs.model import Design
from stabviz.results.content import Reference
from stabviz.results.summary import Terms
from stabviz.utils.formatting import format_count

FENCE_REFERENCE = Reference(
    "Jiang et al., 2008",
    "Jiang, Rao, Gu and Nguyen (2008). Fence methods for mixed model selection. "
    "The Annals of Statistics 36, 1669–1692.",
)
ADAPTIVE_FENCE_REFERENCE = Reference(
    "Jiang et al., 2009",
    "Jiang, Nguyen and Rao (2009). A simplified adaptive fence procedure. "
    "Statistics & Probability Letters 79, 625–629.",
)
CURVE_CAPTION = (
    "The curve is the fraction of simulations that agree on one model, as more loss of fit is allowed. A "
    "high, wide peak is a model that is selected consistently; the first clear one is chosen."
)


def build_selection_cells(term_names: Terms, selected: Terms | None, force_in: Terms) -> pd.DataFrame:
    """Return `VerdictColumn.cells` for one `selected` model, which is None if the fence selects none."""
    names = pd.Series(term_names)
    is_forced = names.isin(force_in)
    is_selected = names.isin(selected or ())
    is_judged = is_forced | (selected is not None)
    value = (is_selected | is_forced).astype(float).where(is_judged)
    verdict = np.select(
        [is_forced, ~is_judged, is_selected], ["forced", "not judged", "selected"], "left out"
    )
    return pd.DataFrame({"value": value, "judged": value, "baseline_upper": np.nan, "verdict": verdict})


def describe_fence(search: str, cutoff: float | None) -> str:
    """Return the methods sentence of `fence`. `search` is the phrase of `format_search`."""
    return f"The fence ({FENCE_REFERENCE.citation}) used {search} and a cutoff of {cutoff:g}."


def describe_adaptive_fence(design: Design, search: str, n_simulations: int, has_selection: bool) -> str:
    """Return the methods sentences of `adaptive_fence`. `search` is the phrase of `format_search`."""
    text = (
        f"The adaptive fence ({ADAPTIVE_FENCE_REFERENCE.citation}) used {search} and "
        f"{format_count(n_simulations, 'response')} simulated from the full model"
    )
    if not has_selection:
        return f"{text}, and selected no model."
    text += ". The first clear peak, rather than the highest, set the size of its model"
    if len(design.columns) > len(design.terms):
        text += ", and a term of several columns also had to pass a likelihood-ratio test at the 5% level"
    return f"{text}."
