"""The errors and warnings of stabviz. Code tells them apart by class, never by their text."""

import os
import warnings
from typing import Self

_PACKAGE_PREFIX = os.path.dirname(__file__) + os.sep


class UnsupportedModelError(ValueError):
    """The analysis does not apply to this model or these data. Another analysis may."""


class UnsupportedModelTypeError(UnsupportedModelError, TypeError):
    """stabviz cannot read this class of model."""


class SingularDesignError(UnsupportedModelError):
    """Some columns are constant or linearly dependent."""


class SizeLimitError(UnsupportedModelError):
    """The problem exceeds a stated limit of size."""


class ConvergenceError(ValueError):
    """A fit that the result depends on did not converge."""


class StabvizWarning(UserWarning):
    """A statistical problem that did not stop an analysis. Its text stays in ``diagnostics.warnings``."""


class ApproximateSearchWarning(StabvizWarning):
    """``search="auto"`` could not afford an exact search."""


class ConvergenceWarning(StabvizWarning):
    """Some fits failed and are left out, or a sampler has not converged."""


class DependenceWarning(StabvizWarning):
    """The resampling does not fully account for dependence between rows."""


class EstimatorWarning(StabvizWarning):
    """A scikit-learn estimator raised an error or a warning in some fits."""


class InconclusiveResultWarning(StabvizWarning):
    """The data or the settings do not let the method reach a clear result."""


class MissingDataWarning(StabvizWarning):
    """A large fraction of the rows is dropped for missing values."""


class OverdispersionWarning(StabvizWarning):
    """The response varies more than its family allows."""


class PerfectPredictionWarning(StabvizWarning):
    """Some terms separate the response or fit it exactly."""


class PriorWarning(StabvizWarning):
    """The prior, more than the data, decides part of the posterior."""


class Message(str):
    """The text of a warning or of a reason, with its class and a version that is safe for a page.

    Attributes
    ----------
    category
        The class of warning that `warn` gives it.
    page_text
        What a report or chart shows. It differs from the text if that can quote the data.
    """

    category: type[StabvizWarning]
    page_text: str

    def __new__(
        cls, text: str, category: type[StabvizWarning] = StabvizWarning, page_text: str | None = None
    ) -> Self:
        message = super().__new__(cls, text)
        message.category = category
        message.page_text = str(text) if page_text is None else page_text
        return message

    def add_prefix(self, prefix: str, category: type[StabvizWarning] | None = None) -> Message:
        """Return the message after `prefix`, which must be safe for a page."""
        return Message(f"{prefix} {self}", category or self.category, f"{prefix} {self.page_text}")


def warn(message: str) -> None:
    """Give a warning of the class of `message`, attributed to the line that called stabviz."""
    category = message.category if isinstance(message, Message) else StabvizWarning
    warnings.warn(message, category, stacklevel=2, skip_file_prefixes=(_PACKAGE_PREFIX,))
