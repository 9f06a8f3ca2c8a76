"""The joblib backend for an estimator's own parallel calls."""

import contextvars
from collections.abc import Callable
from functools import partial

from joblib.parallel import ThreadingBackend


class ContextThreadingBackend(ThreadingBackend):
    """Threads that inherit the caller's context variables, so that `capture_warnings` covers them."""

    def start_call(self) -> None:
        """Copy the context here, since joblib calls `submit` from its callback thread too."""
        self._context = contextvars.copy_context()

    def submit(self, func: Callable[[], object], callback: Callable[[object], None] | None = None) -> object:
        """Schedule `func` in a copy of the caller's context."""
        return super().submit(partial(self._context.copy().run, func), callback)
