"""numba still defines and calls each private method that is overridden, and one module contains them all."""

import ast
from pathlib import Path

import numba
import numpy as np
import pytest

import stabviz
from stabviz.kernels import numba_internals
from stabviz.kernels.compilation import kernel, step

OVERRIDES = [
    (numba_internals._StepLibrary, "_optimize_final_module"),
    (numba_internals._KernelLibrary, "_optimize_final_module"),
    (numba_internals._LibraryCompiler, "define_pipelines"),
    (numba_internals._VerifiedCacheFile, "_open_for_write"),
    (numba_internals._VerifiedCacheFile, "_load_index"),
    (numba_internals._VerifiedCacheFile, "_load_data"),
]
DOCUMENTED_NAMES = {
    "numba",
    "numba.njit",
    "numba.types",
    "numba.extending.intrinsic",
    "numba.extending.lower_builtin",
    "numba.extending.models",
    "numba.extending.overload",
    "numba.extending.register_jitable",
    "numba.extending.register_model",
}


@pytest.fixture(autouse=True)
def empty_compile_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", "")


def run_new_kernel():
    """Call a new dispatcher of one kernel, as a new process would."""

    @kernel
    def multiply_value(value):
        return 2 * value

    assert multiply_value(1.5) == 3


def run_new_step():
    """Compile and call a new step."""

    @step
    def divide_value(value):
        return value / 2

    assert numba.njit(lambda value: divide_value(value))(3.0) == 1.5


def iter_referenced_names(path):
    """Yield the dotted names that a module imports, and the attributes that it reads from `numba`."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "numba":
            yield ast.unparse(node)


@pytest.mark.parametrize(("subclass", "method_name"), OVERRIDES)
def test_numba_defines_and_calls_the_overridden_method(subclass, method_name, monkeypatch):
    label = f"{subclass.__base__.__name__}.{method_name}"
    assert hasattr(subclass.__base__, method_name), f"numba {numba.__version__} has no {label}"
    method = getattr(subclass, method_name)
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return method(*arguments)

    monkeypatch.setattr(subclass, method_name, record_call)
    run_new_step()
    run_new_kernel()  # Compiles, and writes the cache.
    run_new_kernel()  # Reads the cache.
    assert calls, f"numba {numba.__version__} no longer calls {label}"


def test_every_override_is_checked():
    overrides = {
        (subclass, name)
        for subclass in vars(numba_internals).values()
        if isinstance(subclass, type) and subclass.__module__ == numba_internals.__name__
        for name, member in vars(subclass).items()
        if callable(member) and not isinstance(member, type) and not name.startswith("__")
    }
    assert overrides == set(OVERRIDES)


def test_kernels_compile_without_the_numba_runtime():
    def allocate_array(size):
        return np.empty(size)

    assert numba.njit(allocate_array)(3).size == 3
    with pytest.raises(numba.TypingError):
        kernel(allocate_array)(3)


def test_only_numba_internals_imports_llvmlite_or_undocumented_numba():
    violations = [
        f"{path.name} uses {name}"
        for path in Path(stabviz.__file__).parent.rglob("*.py")
        if path != Path(numba_internals.__file__)
        for name in iter_referenced_names(path)
        if name.partition(".")[0] in ("numba", "llvmlite") and name not in DOCUMENTED_NAMES
    ]
    assert violations == []
