"""Finding the user's own functions and constants for a formula."""

import inspect
from collections.abc import Iterable
from types import LazyImportType
from typing import Any

lazy from formulaic.transforms import TRANSFORMS


def look_up_caller_names(names: Iterable[str]) -> dict[str, Any]:
    """Look names up where stabviz was called; functions and modules also further up the stack.

    formulaic's transforms are found unless the caller defines a function of the same name.
    """
    remaining = set(names)
    bindings = {name: TRANSFORMS[name] for name in remaining if name in TRANSFORMS}
    frame = inspect.currentframe()
    is_caller = True
    while frame is not None and remaining:
        if frame.f_globals.get("__name__", "").partition(".")[0] != "stabviz":
            for scope in (frame.f_locals, frame.f_globals):
                for name in [name for name in remaining if name in scope]:
                    value = scope[name].resolve() if type(scope[name]) is LazyImportType else scope[name]
                    is_function = callable(value) or inspect.ismodule(value)
                    # A variable that happens to be called C or scale must not hide the transform.
                    if (is_function and is_caller) if name in TRANSFORMS else (is_function or is_caller):
                        bindings[name] = value
                        remaining.remove(name)
            is_caller = False
        frame = frame.f_back
    return bindings
