"""statsmodels, scikit-learn and formulas to `Design`, with every check on the data."""

from stabviz.inputs.limits import apply_search_limits
from stabviz.inputs.model import Design, Term
from stabviz.inputs.reading import design, open_design

__all__ = ["Design", "Term", "design", "apply_search_limits", "open_design"]
