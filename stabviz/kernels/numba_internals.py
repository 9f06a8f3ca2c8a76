"""Every import of llvmlite and of numba's undocumented modules, and every override of a private method.

A new numba release can change any of these, so numba is capped in pyproject.toml. Before raising the cap,
run tests/kernels/test_numba_internals.py, which checks that numba still calls each override.

- `Compiler`, `JITCodeLibrary`, `Linkage`: numba has no option to skip optimising a function that only other
  compiled functions call. Optimising each step twice makes the first compilation 50% slower.
- `FunctionCache`, `IndexDataCacheFile`, ``Dispatcher._cache``: numba does not verify its cache files, and
  corrupt machine code crashes the process.
- The options `_nrt` and `no_cfunc_wrapper`: see `PRIVATE_OPTIONS`.
- `ir`, `get_or_insert_function`: numba has no SIMD type, so `simd.py` emits LLVM vector instructions.
- `AbstractTemplate`, `infer_global`: they type the operators of that SIMD type, without compiling a function
  for each operator as `overload` would.
- `trailing_zeros`: one instruction finds the lowest set bit of an inclusion mask.
"""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from llvmlite import ir
from llvmlite.binding import Linkage
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.cgutils import get_or_insert_function
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.cpython.unsafe.numbers import trailing_zeros

from stabviz.utils.files import append_checksum, read_cache_file

__all__ = [
    "PRIVATE_OPTIONS",
    "AbstractTemplate",
    "KernelCompiler",
    "NumbaObject",
    "StepCompiler",
    "attach_verified_cache",
    "get_or_insert_function",
    "infer_global",
    "ir",
    "trailing_zeros",
]

# An object of numba or llvmlite, neither of which has complete type annotations.
type NumbaObject = Any

# Without numba's runtime (NRT) a kernel cannot allocate, and does not count references to its arrays,
# which would cost more than the arithmetic in a small node. No kernel is called through a C pointer.
PRIVATE_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}


class _StepLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Skip optimisation: a step is optimised inside each kernel that calls it."""


class _KernelLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Give a kernel's steps internal linkage, or the linker would resolve them to unoptimised copies."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._optimize_final_module()


class _LibraryCompiler(Compiler):
    """numba's default pipeline, emitting code into an instance of `library_class`."""

    library_class: type[JITCodeLibrary]

    def define_pipelines(self) -> NumbaObject:
        self.state.library = self.library_class(self.state.targetctx.codegen(), self.library_class.__name__)
        self.state.library.enable_object_caching()
        return super().define_pipelines()


class StepCompiler(_LibraryCompiler):
    """The `pipeline_class` of functions that only kernels call."""

    library_class = _StepLibrary


class KernelCompiler(_LibraryCompiler):
    """The `pipeline_class` of functions that Python calls."""

    library_class = _KernelLibrary


class _VerifiedCacheFile(IndexDataCacheFile):
    """A corrupt index or data file is a cache miss. Corrupt machine code would unpickle, and then crash."""

    @contextmanager
    def _open_for_write(self, filepath: str) -> Iterator[io.BytesIO]:
        buffer = io.BytesIO()
        yield buffer
        with super()._open_for_write(filepath) as file:
            file.write(append_checksum(buffer.getvalue()))  # pickle ignores the trailing bytes.

    def _load_index(self) -> NumbaObject:
        return {} if read_cache_file(Path(self._index_path)) is None else super()._load_index()

    def _load_data(self, name: str) -> NumbaObject:
        return None if read_cache_file(Path(self._data_path(name))) is None else super()._load_data(name)


class _VerifiedCache(FunctionCache):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        source_stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _VerifiedCacheFile(self.cache_path, self._impl.filename_base, source_stamp)


def attach_verified_cache(dispatcher: NumbaObject) -> None:
    """Cache the machine code of `dispatcher` on disk, in files that carry a checksum."""
    with suppress(RuntimeError):  # No cache directory is writable.
        dispatcher._cache = _VerifiedCache(dispatcher.py_func)
