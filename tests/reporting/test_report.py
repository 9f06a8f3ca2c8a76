import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import stabviz
from stabviz.charts.page import render_page_assets
from stabviz.datasets import diabetes, simulate
from stabviz.reporting import planning, running

MODEL = stabviz.design("progression ~ .", diabetes())


def format_report(report):
    return " ".join(repr(report).split())


def list_result_types(report):
    return [type(result).__name__ for result in report.results]


def test_it_runs_the_four_analyses_as_they_run_alone(diabetes_report):
    subsets, lasso, averaged, fence = diabetes_report.results
    pd.testing.assert_frame_equal(subsets.inclusion(), stabviz.vis(MODEL, rng=1).inclusion())
    pd.testing.assert_frame_equal(lasso.inclusion(), stabviz.bootstrap_lasso(MODEL, rng=1).inclusion())
    pd.testing.assert_frame_equal(averaged.inclusion(), stabviz.bma(MODEL).inclusion())
    assert fence.selected == stabviz.adaptive_fence(MODEL, rng=1).selected
    assert diabetes_report.left_out == {}
    assert repr(pickle.loads(pickle.dumps(diabetes_report))) == repr(diabetes_report)


def test_the_recorded_seed_repeats_the_report_on_any_number_of_cores():
    model = stabviz.design("progression ~ bmi + age + tc", diabetes())
    first = stabviz.report(model, rng=np.random.default_rng(5))
    (seed,) = {result.diagnostics.seed for result in first.results}
    repeated = stabviz.report(model, rng=seed, n_jobs=1)
    pd.testing.assert_frame_equal(first.agreement.verdicts(), repeated.agreement.verdicts())


def test_the_findings_quote_the_tables(diabetes_report):
    text = format_report(diabetes_report)
    subsets = diabetes_report.results[0]
    named = re.search(r"Every method supports (.*?)\.", text)[1]
    assert tuple(re.split(", | and ", named)) == diabetes_report.agreement.supported("all")
    assert f"selected in {subsets.models('bic')['probability'][0]:.0%} of them" in text
    assert "No single model wins most resamples" in text
    assert "tc and hdl compete for selection" in text
    assert "could be chance" not in text


def test_pure_noise_is_never_reported_as_a_finding_without_a_warning():
    texts = [
        format_report(stabviz.report([stabviz.bma("y ~ .", simulate(100, 10, n_active=0, rng=seed))]))
        for seed in range(12)
    ]
    has_no_finding = ["No term stands clearly above noise" in text for text in texts]
    assert [not flag for flag in has_no_finding] == ["could be chance" in text for text in texts]
    assert 0 < sum(has_no_finding) < len(has_no_finding)


def test_forced_terms_are_kept_everywhere():
    report = stabviz.report("progression ~ bmi + age + bp", diabetes(), force_in="age", rng=1)
    assert {result.settings.force_in for result in report.results} == {("age",)}
    assert "Every model was made to keep age" in format_report(report)
    with pytest.raises(ValueError, match="force_in names 'Age'"):
        stabviz.report(MODEL, force_in="Age")


def test_clusters_leave_out_averaging_and_the_fence():
    report = stabviz.report("y ~ .", simulate(120, 4, rng=1), clusters=np.arange(120) // 4, rng=1)
    assert list_result_types(report) == ["VisResult", "LassoResult"]
    page = report.to_html()
    assert "Left out: model averaging and the adaptive fence. Both assume independent rows" in page
    assert "resamples of whole clusters" in page
    assert "Raftery" not in page


def test_a_wide_model_gets_the_lasso_alone():
    report = stabviz.report("y ~ .", simulate(40, 60, rng=1), rng=1)
    assert list_result_types(report) == ["LassoResult"]
    assert "61 coefficients for 40 observations" in format_report(report)
    assert "about 3 would be above noise by chance" in report.to_html()


def test_a_quasi_family_leaves_out_the_fence():
    report = stabviz.report("y ~ .", simulate(100, 3, family="poisson", rng=1), family="quasipoisson", rng=1)
    assert list(report.left_out) == ["the adaptive fence"]


def test_columns_that_repeat_each_other_still_get_the_lasso():
    report = stabviz.report("progression ~ bmi + bp + copy", diabetes().assign(copy=lambda d: 2 * d["bmi"]))
    assert list_result_types(report) == ["LassoResult"]
    assert "copy" in report.left_out["subset selection"]


def test_separation_among_many_terms_rules_out_averaging():
    data = simulate(60, 18, rng=1).assign(y=lambda d: d["x0"] + d["x1"] > 0)
    plans = planning.plan_analyses(stabviz.design("y ~ .", data, family="binomial"), ())
    assert [isinstance(plan, dict) for plan in plans] == [True, True, False, True]
    assert "separation" in plans[2]


def test_a_lower_budget_means_fewer_resamples_then_fewer_analyses_then_an_error(monkeypatch):
    model = stabviz.design("y ~ .", simulate(2_000, 12, rng=1))
    counts = []
    for budget in (1e10, 2e7, 1e3):
        monkeypatch.setattr(planning, "_BUDGET", budget)
        counts.append([result.diagnostics.n_resamples for result in stabviz.report(model, rng=1).results])
    assert counts[0] == [500, 500, 0, 500]
    assert 100 <= counts[1][0] < 500
    assert counts[2] == [50]
    monkeypatch.setattr(planning, "_LASSO_BUDGET", 1e3)
    with pytest.raises(ValueError, match="No analysis suits this model"):
        stabviz.report(model)


def test_a_warning_reaches_the_page_with_its_source():
    data = simulate(150, 3, family="negative_binomial", rng=1).assign(y=lambda d: 5 * d["y"])
    with pytest.warns(stabviz.StabvizWarning):
        result = stabviz.vis("y ~ .", data, family="poisson", n_resamples=20, rng=1)
    text = format_report(stabviz.report(result))
    assert f"Subset selection: {result.diagnostics.warnings[0]}" in text
    assert "With only 20 resamples" in text


def test_ready_results_of_every_kind_each_get_a_section():
    options = {"n_resamples": 20, "rng": 1}
    compared = stabviz.compare(MODEL, candidates={"two": ["bmi", "ltg"], "one": ["age"]}, cv=3, rng=1)
    results = [
        compared,
        stabviz.vis(MODEL, search="forward", **options),
        stabviz.bootstrap_lasso(MODEL, adaptive=True, **options),
        stabviz.bma(MODEL),
        stabviz.bma(MODEL, search="mcmc", mc_error=0.05, rng=1),
        stabviz.fence(MODEL, 5),
        stabviz.importance(LinearRegression(), diabetes(), "progression", n_resamples=4, rng=1),
    ]
    page = stabviz.report(results).to_html()
    assert re.findall("<h2>(.*?)</h2>", page.replace(render_page_assets(), ""))[1:-1] == [
        "Prediction",
        "Forward selection",
        "Adaptive lasso",
        "Model averaging (1)",
        "Model averaging (2)",
        "Fence",
        "Importance",
    ]
    assert "“two” predicts held-out rows best" in page
    for alone in (compared, results[-1]):
        assert stabviz.report([alone]).to_html().count("<section ") == 3


def test_bad_lists_are_rejected(diabetes_report):
    results = list(diabetes_report.results)
    with pytest.raises(TypeError, match="an empty list"):
        stabviz.report([])
    with pytest.raises(TypeError, match="got a Design"):
        stabviz.report([*results, MODEL])
    with pytest.raises(ValueError, match="'rng' cannot be given with ready results"):
        stabviz.report(results, rng=1)
    with pytest.raises(ValueError, match="different data"):
        stabviz.report([*results, stabviz.bma("progression ~ .", diabetes()[5:])])


def test_results_given_one_by_one_raise_an_error_that_suggests_a_list(diabetes_report):
    results = diabetes_report.results
    for arguments in (results[:2], results[:3], (MODEL, results[0]), (diabetes_report.agreement,)):
        with pytest.raises(TypeError, match=r"as one list, as in report\(\[first, second\]\)"):
            stabviz.report(*arguments)


@pytest.mark.parametrize("as_type", [str, Path])
def test_save_writes_one_small_file_with_one_copy_of_the_script(diabetes_report, tmp_path, as_type):
    path = diabetes_report.save(as_type(tmp_path / "a report.html"))
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_size < 3e6
    assert path.read_bytes().decode().count(render_page_assets()) == 1


def test_a_failed_save_leaves_the_old_file(diabetes_report, tmp_path, monkeypatch):
    def raise_disk_full(path, content):
        path.write_text("half")
        raise OSError("No space left on device")

    path = tmp_path / "report.html"
    path.write_text("old")
    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        diabetes_report.save(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_save_names_what_is_wrong_with_a_path(diabetes_report, tmp_path):
    with pytest.raises(FileNotFoundError, match="there is no directory .*missing"):
        diabetes_report.save(tmp_path / "missing" / "report.html")
    with pytest.raises(IsADirectoryError, match="is a directory"):
        diabetes_report.save(tmp_path)
    with pytest.raises(ValueError, match="Save it as .html"):
        diabetes_report.save(tmp_path / "report.pdf")


def test_the_page_holds_no_rows_of_the_data():
    sizes = []
    for n_rows in (300, 6_000):
        data = simulate(n_rows, 3, n_active=3, rng=1) + 71_234
        labels = [f"ward-{row // 3}" for row in data.index]
        data.index = [f"patient-{row}" for row in data.index]
        for clusters in (labels, None)[n_rows > 300 :]:
            page = (
                stabviz.report("y ~ .", data, clusters=clusters, rng=1)
                .to_html()
                .replace(render_page_assets(), "")
            )
            numbers = np.array(re.findall(r"(?<!\w)\d+(?:\.\d+)?(?!\w)", page.replace(",", " ")), float)
            assert not np.any(np.abs(numbers - 71_234) < 10)
            assert "patient-" not in page
            assert "ward-" not in page
        sizes.append(len(page))
    # Nor rows in another form, such as residuals: the page would grow by several bytes with each.
    assert sizes[1] - sizes[0] < 4 * 5_700


@pytest.mark.parametrize("name", ["data.csv", "analysis.py", "report.html.bak"])
def test_save_does_not_overwrite_another_file_type(diabetes_report, tmp_path, name):
    path = tmp_path / name
    path.write_text("a,b")
    with pytest.raises(ValueError, match=path.suffix):
        diabetes_report.save(path)
    assert path.read_text() == "a,b"


@pytest.mark.parametrize("name", ["report.HTML", "report.htm", "report"])
def test_save_accepts_an_html_suffix_or_none(diabetes_report, tmp_path, name):
    assert diabetes_report.save(tmp_path / name).read_bytes().startswith(b"<!DOCTYPE html>")


def test_an_unexpected_value_error_is_not_reported_as_left_out(monkeypatch):
    def raise_value_error(*arguments, **keywords):
        raise ValueError("unexpected")

    monkeypatch.setitem(running._ANALYSES, "subset selection", raise_value_error)
    with pytest.raises(ValueError, match="^unexpected$"):
        stabviz.report("progression ~ bmi + age", diabetes())
