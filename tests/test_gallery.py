import runpy
from pathlib import Path

import pytest

GALLERY = Path(__file__).parents[1] / "gallery"


@pytest.mark.parametrize("script", sorted(GALLERY.glob("*.py")), ids=lambda path: path.stem)
def test_gallery_script_draws_its_chart(script, render, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = runpy.run_path(str(script))
    rendered = render(namespace["chart"])
    shapes = [mark for mark in rendered.find_marks() if mark.get("d") and mark.get("opacity") != "0"]
    assert len(shapes) >= 2
    assert not any("NaN" in shape.get("d") + shape.get("transform", "") for shape in shapes)
    assert not {"undefined", "NaN", "NaN%", "null"} & set(rendered.texts)
    assert namespace["__doc__"]


def test_the_diabetes_script_writes_a_page_that_works_offline(open_page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(GALLERY / "diabetes.py"), run_name="__main__")
    path = (tmp_path / "diabetes.html").resolve()
    assert str(path) in capsys.readouterr().out
    charts = open_page(path.read_text(encoding="utf-8")).locator("svg.marks").all_text_contents()
    assert ["bmi" in text for text in charts] == [True] * 3
