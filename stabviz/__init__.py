"""Model-stability plots: which variables belong in a regression, and how surely."""

from stabviz import datasets
from stabviz.charts.page import to_html
from stabviz.exceptions import (
    ApproximateSearchWarning,
    ConvergenceError,
    ConvergenceWarning,
    DependenceWarning,
    EstimatorWarning,
    InconclusiveResultWarning,
    MissingDataWarning,
    OverdispersionWarning,
    PerfectPredictionWarning,
    PriorWarning,
    SingularDesignError,
    SizeLimitError,
    StabvizWarning,
    UnsupportedModelError,
    UnsupportedModelTypeError,
)
from stabviz.inputs import Design, Term, design
from stabviz.methods.bma.api import bma
from stabviz.methods.bma.result import BmaDiagnostics, BmaResult
from stabviz.methods.fence.api import adaptive_fence, fence
from stabviz.methods.fence.result import AdaptiveFenceResult, FenceResult
from stabviz.methods.importance.api import importance
from stabviz.methods.importance.result import ImportanceResult
from stabviz.methods.lasso.api import bootstrap_lasso
from stabviz.methods.lasso.result import LassoResult
from stabviz.methods.lasso.stable_terms import StableTerms
from stabviz.methods.vis.api import vis
from stabviz.methods.vis.result import VisResult
from stabviz.reporting import Report, report
from stabviz.reporting.agreement import AgreementResult, agreement
from stabviz.results.summary import Diagnostics
from stabviz.version import __version__ as __version__
lazy from stabviz.estimators.selection import SelectionClassifier, SelectionRegressor
lazy from stabviz.methods.compare.api import compare
lazy from stabviz.methods.compare.result import CompareResult

__all__ = [
    "AdaptiveFenceResult",
    "AgreementResult",
    "ApproximateSearchWarning",
    "BmaDiagnostics",
    "BmaResult",
    "CompareResult",
    "ConvergenceError",
    "ConvergenceWarning",
    "DependenceWarning",
    "Design",
    "Diagnostics",
    "EstimatorWarning",
    "FenceResult",
    "ImportanceResult",
    "InconclusiveResultWarning",
    "LassoResult",
    "MissingDataWarning",
    "OverdispersionWarning",
    "PerfectPredictionWarning",
    "PriorWarning",
    "Report",
    "SelectionClassifier",
    "SelectionRegressor",
    "SingularDesignError",
    "SizeLimitError",
    "StableTerms",
    "StabvizWarning",
    "Term",
    "UnsupportedModelError",
    "UnsupportedModelTypeError",
    "VisResult",
    "adaptive_fence",
    "agreement",
    "bma",
    "bootstrap_lasso",
    "compare",
    "datasets",
    "design",
    "fence",
    "importance",
    "report",
    "to_html",
    "vis",
]
