"""Decorators that compile and cache kernels."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import cast

import numba
from numba.extending import overload, register_jitable

from stabviz.kernels.numba_internals import (
    PRIVATE_OPTIONS,
    KernelCompiler,
    NumbaObject,
    StepCompiler,
    attach_verified_cache,
)

# The fastmath flags exclude "nnan" and "ninf", so infinities and NaN keep their IEEE semantics.
_COMMON_OPTIONS: NumbaObject = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    **PRIVATE_OPTIONS,
}
_KERNEL_OPTIONS = _COMMON_OPTIONS | {"pipeline_class": KernelCompiler, "nogil": True}
_STEP_OPTIONS = _COMMON_OPTIONS | {"pipeline_class": StepCompiler}
_INLINE_OPTIONS = _STEP_OPTIONS | {"forceinline": True}

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_SOURCE_HASH = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel[F: Callable[..., object]](function: F) -> F:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    # numba detects edits only in a kernel's source file. It names cache files after the function,
    # so this suffix makes an edit in any file of the package invalidate the cache.
    function.__qualname__ += f"_{_SOURCE_HASH}"
    dispatcher: NumbaObject = numba.njit(function, **_KERNEL_OPTIONS)
    attach_verified_cache(dispatcher)
    return cast(F, dispatcher)


def step[F: Callable[..., object]](function: F) -> F:
    """Mark a function that kernels call. Called from Python, it runs uncompiled."""
    return cast(F, register_jitable(**_STEP_OPTIONS)(function))


def inline[F: Callable[..., object]](function: F) -> F:
    """Mark a step that is always inlined, because the overhead of a call would be significant."""
    return cast(F, register_jitable(**_INLINE_OPTIONS)(function))


def register_implementation[F: Callable[..., object]](
    generic: Callable[..., object], state_type: type
) -> Callable[[F], F]:
    """Make a step the body of `generic` for calls whose first argument is the named tuple `state_type`.

    This is single dispatch at compile time. Passing the step as an argument would disable the disk cache.
    """

    def register_overload(function: F) -> F:
        @overload(generic, jit_options=_INLINE_OPTIONS, strict=False)
        def select_implementation(state: NumbaObject, *arguments: NumbaObject) -> F | None:
            return function if state.instance_class is state_type else None

        return function

    return register_overload
