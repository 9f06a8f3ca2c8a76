"""A truncated or corrupt cache file is rebuilt."""

import numba
import pytest

from stabviz.charts import page
from stabviz.kernels.compilation import kernel

CORRUPTIONS = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "overwritten": lambda content: content[:200] + bytes(16 * [0xAB]) + content[216:],
}


@pytest.fixture(params=CORRUPTIONS.values(), ids=list(CORRUPTIONS))
def corrupt_file(request):
    return lambda path: path.write_bytes(request.param(path.read_bytes()))


def count_cache_hits():
    """Call a new dispatcher of one kernel, as a new process would."""

    @kernel
    def double_value(value):
        return 2 * value

    assert double_value(1.5) == 3
    return double_value.stats.cache_hits.total()


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_damaged_compile_cache_is_recompiled_once(pattern, corrupt_file, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    [path] = tmp_path.rglob(pattern)
    corrupt_file(path)
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_damaged_vega_bundle_is_rebuilt_once(corrupt_file, tmp_path, monkeypatch):
    bundles = iter(["first();" * 100, "second();" * 100])
    cache_root = tmp_path / "not_yet_created"
    monkeypatch.setattr("platformdirs.user_cache_path", lambda appname, appauthor: cache_root / appname)
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda vl_version: next(bundles))
    assert all("first();" * 100 in page.render_page_assets() for _ in range(2))
    [path] = (cache_root / "stabviz").iterdir()
    corrupt_file(path)
    assert all("second();" * 100 in page.render_page_assets() for _ in range(2))


def test_vega_bundle_is_returned_if_the_cache_directory_cannot_be_created(tmp_path, monkeypatch):
    regular_file = tmp_path / "file"
    regular_file.touch()
    monkeypatch.setattr("platformdirs.user_cache_path", lambda appname, appauthor: regular_file / appname)
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda vl_version: "bundle();")
    assert "bundle();" in page.render_page_assets()


def test_vega_bundle_is_returned_if_the_user_has_no_home_directory(monkeypatch):
    def raise_runtime_error(appname, appauthor):
        raise RuntimeError("could not determine the home directory")

    monkeypatch.setattr("platformdirs.user_cache_path", raise_runtime_error)
    monkeypatch.setattr("vl_convert.javascript_bundle", lambda vl_version: "bundle();")
    assert "bundle();" in page.render_page_assets()
