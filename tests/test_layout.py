"""Imports point down the layers only, and heavy libraries load on first use."""

import ast
import graphlib
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import stabviz
from stabviz.results.base import Result

PACKAGE = Path(stabviz.__file__).parent
# Each entry is a module or a package, and may import only from itself and from the entries after it.
LAYERS = [
    "__init__",
    "datasets",
    "reporting",
    "methods.compare",
    "estimators",
    "methods.importance",
    "methods.fence",
    "methods.bma",
    "methods.lasso",
    "methods.vis",
    "methods",
    "sklearn_adapter",
    "charts",
    "results",
    "inference",
    "search",
    "fitting",
    "resampling",
    "inputs",
    "families",
    "kernels",
    "utils",
    "exceptions",
    "version",
]
ONLY_IN = {"altair": "charts", "numba": "kernels", "llvmlite": "kernels"}


def get_module_name(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts)


def find_layer(module_name):
    """Return the most specific entry of `LAYERS` that contains a module, or raise a ValueError."""
    return max((layer for layer in LAYERS if f"{module_name}.".startswith(f"{layer}.")), key=len)


def iter_imports(path):
    """Yield the dotted names that a module imports, lazily or not."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_down():
    violations = []
    for path in PACKAGE.rglob("*.py"):
        layer = find_layer(get_module_name(path))
        for name in iter_imports(path):
            library, _, module_name = name.partition(".")
            points_up = library == "stabviz" and LAYERS.index(find_layer(module_name)) < LAYERS.index(layer)
            if points_up or ONLY_IN.get(library, layer) != layer:
                violations.append(f"{get_module_name(path)} imports {name}")
    assert violations == []


def build_import_graph():
    """Return the modules of the package that each of its modules imports, lazily or not."""
    paths = {
        f"stabviz.{get_module_name(path)}".removesuffix(".__init__"): path for path in PACKAGE.rglob("*.py")
    }
    return {
        module: {name if name in paths else name.rpartition(".")[0] for name in iter_imports(path)}
        & paths.keys()
        for module, path in paths.items()
    }


def test_imports_have_no_cycles():
    graph = build_import_graph()
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_reporting_reads_results_only_through_the_base_class():
    exported = [getattr(stabviz, name) for name in stabviz.__all__ if name.endswith("Result")]
    class_names = {cls.__name__ for cls in exported if issubclass(cls, Result)} | {"SelectionResult"}
    assert len(class_names) == 8
    pattern = re.compile(rf"\b({'|'.join(class_names)}|hasattr|getattr)\b|(?<!self)\._(?!replace\b)[a-z]")
    for path in (PACKAGE / "reporting").glob("*.py"):
        assert pattern.search(path.read_text(encoding="utf-8")) is None, path.name
        if path.stem not in ("running", "planning"):
            assert not any(
                re.match(r"stabviz\.methods\.(?!common\.settings)", name) for name in iter_imports(path)
            )


def test_only_process_state_changes_warning_filters_and_thread_limits():
    pattern = re.compile(r"catch_warnings|simplefilter|filterwarnings|threadpool_limits|\.limit\(")
    matches = [
        path.name for path in PACKAGE.rglob("*.py") if pattern.search(path.read_text(encoding="utf-8"))
    ]
    assert matches == ["process_state.py"]


@pytest.mark.parametrize(
    ("name", "broken_version"),
    [
        ("cloudpickle", "3.1.0"),  # Raises RecursionError, so a pickled design loses its encoder.
        ("formulaic", "1.2.0"),  # Fails on the text columns of pandas 3.
        ("patsy", "1.0.2"),  # Its constraint parser raises on Python 3.15.
    ],
)
def test_lower_bounds_exclude_broken_versions(name, broken_version):
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    requirements = {one.name: one for one in map(Requirement, project["project"]["dependencies"])}
    assert broken_version not in requirements[name].specifier


def test_heavy_libraries_load_on_first_use():
    heavy = ["altair", "formulaic", "jinja2", "joblib", "sklearn", "statsmodels", "tqdm", "vl_convert"]
    code = f"import sys, stabviz; print([name for name in {heavy} if name in sys.modules])"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "[]"
