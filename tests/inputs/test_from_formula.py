import pickle
import threading
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

from stabviz import design


def get_parent_names(loaded):
    return {term.name: {loaded.terms[index].name for index in term.parents} for term in loaded.terms}


def test_parents_are_the_terms_that_divide(frame):
    loaded = design("y ~ x:z + x + z + I(x**2) + I(x**2*z) + np.log(size) + g:np.log(size) + size", frame)
    assert loaded.term_names[:3] == ("x", "z", "x:z")
    assert {name: actual for name, actual in get_parent_names(loaded).items() if actual} == {
        "x:z": {"x", "z"},
        "I(x**2)": {"x"},
        "I(x**2*z)": {"x", "z", "x:z", "I(x**2)"},
        "g:np.log(size)": {"np.log(size)"},
    }


def test_non_identifier_names_are_kept_as_typed(frame):
    names = [
        "M.F",
        "a[0]",
        "it's",
        "größe",
        "RV",
        "constructor",
        "</script>",
        "a b",
        "a:b",
        "C",
        "class",
        0,
        1,
    ]
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(120, len(names))), columns=names)
    data["blood type"] = frame["g"].to_numpy()
    data["y ~ %"] = frame["y"].to_numpy()
    loaded = design("`y ~ %` ~ .", data)
    assert loaded.term_names == (*map(str, names), "blood type")
    assert_array_equal(loaded.encode(data), loaded.X)
    crossed = design("RV ~ `a b` * `blood type` + I(`a b`**2) + Q('M.F') + `a[0]`:`it's`", data)
    assert crossed.term_names == ("a b", "blood type", "a b:blood type", "I(`a b`**2)", "M.F", "a[0]:it's")
    assert get_parent_names(crossed)["I(`a b`**2)"] == {"a b"}
    assert "M.F" not in design("np.exp(`M.F`) ~ .", data).term_names
    assert "M.F" not in design("M.F ~ .", data).term_names


def test_the_dot_leaves_out_the_response_and_auxiliary_columns(frame):
    data = frame[["x", "g", "size", "w", "site", "z"]]
    assert design("np.log(size) ~ . - site", data, weights="w", offset="z").term_names == ("x", "g")
    assert design("size ~ .", data, clusters="site").term_names == ("x", "g", "w", "z")


@pytest.mark.parametrize("by_statsmodels", [False, True])
def test_the_users_functions_are_found_and_survive_pickling(frame, by_statsmodels):
    def apply_saturation(values):
        return np.tanh(values / 2)

    formula = "y ~ apply_saturation(x) + bs(z, df=4) + np.log(size) + C(g)"
    created = design(smf.ols(formula, frame)) if by_statsmodels else design(formula, frame)
    assert created.term_names == ("apply_saturation(x)", "bs(z, df=4)", "np.log(size)", "C(g)")
    restored = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(created))))
    assert_allclose(restored.encode(frame.iloc[:2].drop(columns="y")), created.X[:2])
    assert not restored.X.flags.writeable


def test_a_function_that_the_user_imported_lazily_is_found(frame):
    script = {"design": design, "frame": frame}
    exec("lazy from scipy.special import expit\nmade = design('y ~ expit(x) + z', frame)", script)
    assert_allclose(script["made"].X[:, 0], 1 / (1 + np.exp(-frame.x)))


@pytest.mark.parametrize("arguments", ["formula, frame", "smf.ols(formula, frame)"])
def test_lazy_imports_and_unresolved_annotations_survive_pickling(frame, arguments):
    formula = "y ~ np.log(size) + scale_by_two(x)"
    script = {"__name__": "__main__", "design": design, "smf": smf, "frame": frame, "formula": formula}
    code = "lazy import numpy as np\ndef scale_by_two(x: Unknown, *, by=2): return by * x\n"
    exec(f"{code}made = design({arguments})", script)
    restored = pickle.loads(pickle.dumps(script["made"]))
    assert_allclose(restored.encode(frame), np.column_stack([np.log(frame["size"]), 2 * frame.x]))


def test_functions_are_found_through_the_users_own_wrappers(frame):
    def scale_by_two(values):
        return 2 * values

    def read_design(formula):
        C = 1.0  # noqa: F841
        degrees = 5  # noqa: F841
        return design(formula, frame)

    assert len(read_design("y ~ scale_by_two(x) + C(g) + bs(z, df=degrees)").columns) == 9


def test_a_design_pickles_even_when_its_function_cannot(frame):
    lock = threading.Lock()

    def transform_under_lock(values):
        with lock:
            return values**3

    restored = pickle.loads(pickle.dumps(design("y ~ transform_under_lock(x)", frame)))
    assert_allclose(restored.X[:, 0], frame["x"] ** 3)
    with pytest.raises(ValueError, match="could not be pickled.*lock"):
        restored.encode(frame)


@pytest.mark.parametrize("read", [design, lambda formula, data: design(smf.ols(formula, data))])
def test_encoding_explains_what_is_wrong_with_new_rows(frame, read):
    created = read("y ~ x + g + grade + C(site)", frame.assign(grade=frame["w"].astype("category")))
    new_rows = frame.assign(grade=frame["w"]).iloc[:3]
    for rows in (new_rows, new_rows.astype({"g": "category", "grade": "category"}), pl.from_pandas(new_rows)):
        assert_array_equal(created.encode(rows), created.X[:3])
    for rows, message in [
        (new_rows.assign(g="e"), "'g' has the level 'e'"),
        (new_rows.assign(site=99), "'site' has the level 99"),
        (new_rows.rename(columns={"x": "X"}), "no column 'x'. Did you mean 'X'"),
        (new_rows.assign(x=np.nan), "missing.*'x'"),
        (new_rows.assign(g=["a", None, "b"]), "missing.*'g'"),
    ]:
        with pytest.raises(ValueError, match=message):
            created.encode(rows)


TYPES = {
    "nullable": lambda data: data.convert_dtypes(),
    "arrow": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "object": lambda data: data.astype(object),
    "category": lambda data: data.astype({"g": pd.CategoricalDtype(["unused", *"abcd"]), "ill": "category"}),
    "boolean": lambda data: data.astype({"flag": bool, "ill": "boolean"}),
    "narrow": lambda data: data.astype({"big": "int8"}),
    "decimal": lambda data: data.assign(z=data["z"].map(Decimal)),
    "labels": lambda data: data.assign(
        ill=np.where(data["ill"], np.where(data["x"] > 0, "Yes", "yes "), "no")
    ),
    "one and two": lambda data: data.assign(ill=data["ill"] + 1),
    "repeated index": lambda data: data.set_axis([0] * len(data)),
    "polars": pl.from_pandas,
    "lazy polars": lambda data: pl.from_pandas(data).with_columns(pl.col("g").cast(pl.Categorical)).lazy(),
    "dictionary": lambda data: data.to_dict("list"),
}


@pytest.mark.parametrize("kind", TYPES)
def test_other_types_give_the_same_design(frame, kind):
    frame = frame.assign(flag=(frame["z"] > 0) * 1.0, big=frame["site"] * 8.0)
    frame.loc[frame.index[2], "x"] = frame.loc[frame.index[5], "g"] = np.nan
    formula = "ill ~ x * g + z + flag + flag:z + big + I(big**2)"
    expected = design(formula, frame, family="binomial", weights="w")
    other = design(formula, TYPES[kind](frame), family="Binomial", weights="w")
    assert (other.columns, other.n_dropped) == (expected.columns, 2)
    assert_allclose(other.X, expected.X)
    assert_array_equal(other.y, expected.y)
    assert other.event == {"boolean": "True", "labels": "Yes", "one and two": "2", "category": "1"}.get(kind)


def test_missing_rows_are_dropped_from_weights_and_clusters_too(frame):
    frame = frame.astype({"w": float})
    for row, column in enumerate(["x", "g", "y", "w", "z"]):
        frame.loc[frame.index[3 * row], column] = np.nan
    before = frame.copy()
    kept = frame.dropna()
    for weights in ("w", frame["w"].sort_index(), frame["w"].to_numpy(), frame["w"].tolist()):
        loaded = design("y ~ x + g + center(z)", frame, weights=weights, offset=frame["size"].sort_values())
        assert_array_equal(loaded.weights, kept["w"])
        assert_array_equal(loaded.offset, kept["size"])
        assert_array_equal(loaded.X[:, 0], kept["x"])
    for clusters in ("site", frame["site"].sort_index(), frame["site"].to_numpy(), kept["site"].to_numpy()):
        assert_array_equal(design(loaded, clusters=clusters).clusters, pd.factorize(kept["site"])[0])
    assert design("y ~ x.fillna(0) + x.isna()", frame).n_dropped == 1
    assert_frame_equal(frame, before)


def test_weight_types(frame):
    counted = design("y ~ x", frame, weights="w", weight_type="frequency")
    assert counted.n_obs == frame["w"].sum()
    assert design("y ~ x", frame, weights="w", weight_type="Sampling").weights.mean() == pytest.approx(1)


@pytest.mark.parametrize("left", ["wins + losses", "cbind(wins, losses)", "wins + I(total - wins)"])
def test_successes_and_failures(frame, left):
    frame.loc[frame.index[0], ["wins", "losses"]] = 0
    frame["total"] = frame["wins"] + frame["losses"]
    loaded = design(left + " ~ x", frame, family="binomial")
    assert (loaded.n_obs, loaded.n_dropped) == (frame["total"].sum(), 1)
    assert_allclose(loaded.y * loaded.trials, frame["wins"].iloc[1:])


def test_take_and_fingerprint(frame):
    loaded = design("y ~ x + g", frame, clusters="site")
    mask = (frame["site"] > 7).to_numpy()
    part = loaded.take(mask)
    assert_array_equal(part.X, loaded.X[mask])
    assert set(part.clusters) == set(range(7))
    assert part.fingerprint != loaded.fingerprint == design("y ~ C(g, Sum) + x", frame).fingerprint
    for change in ({"x": frame["x"] ** 3}, {"y": frame["y"] + 1}, {"g": frame["g"].to_numpy()[::-1]}):
        assert design("y ~ x + g", frame.assign(**change)).fingerprint != loaded.fingerprint
    assert len(repr(loaded)) < 110


def create_wide_frame(data):
    return pd.DataFrame(np.ones((5, 600))).add_prefix("x")


def create_text_column(*values):
    return lambda data: data.assign(t=np.resize(values, len(data)))


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ t", create_text_column("3,5", "4,1", "2"), {}, "'t' is text that looks like numbers.*'3,5'"),
        ("y ~ t", create_text_column(*map(str, range(30)), "n/a"), {}, "'t' is text.*'n/a'"),
        (
            "y ~ t",
            create_text_column(*(f"id{i}" for i in range(120))),
            {},
            "'t' has 120 different.*identifier",
        ),
        ("y ~ t", create_text_column("Male", "male", "female"), {}, "differ only in case"),
        ("y ~ t", lambda data: data.assign(t=pd.Timestamp("2020-01-01")), {}, "'t' holds datetime"),
        ("y ~ t", lambda data: data.assign(t=np.nan), {}, "No row is complete.*'t'"),
        ("y ~ t + g", lambda data: data.assign(t=None), {}, "No row is complete.*'t'"),
        ("y ~ t", create_text_column(np.inf, 1, 2), {}, r"'t' \(40 rows\)"),
        ("y ~ .", lambda data: data[["y", "x", "x"]], {}, "several columns named 'x'"),
        ("y ~ x + g", lambda data: data.iloc[:0], {}, "Only 0"),
        ("x0 ~ .**3", create_wide_frame, {}, "the limit is"),
        ("y ~ Size", None, {}, "no column 'Size'. Did you mean 'size'"),
        ("y ~ np.log(sise)", None, {}, "no column 'sise'"),
        ("y ~ 1", None, {}, "nothing to select"),
        ("x + z", None, {}, "needs a response"),
        ("y ~ x +* z", None, {}, "cannot be read"),
        ("y ~ x + (1 | site)", None, {}, "not supported|cannot be read"),
        ("y ~ x + y", None, {}, "also among the predictors"),
        ("y ~ x + x:offset(z)", None, {}, "term of its own"),
        ("y ~ x + factor(w)", None, {}, "Write C"),
        ("y ~ . - sizes", None, {}, "Did you mean 'size'"),
        ("y ~ x + x^2", None, {}, r"write I\(x"),
        ("y ~ x + (1 | site)", None, {}, "random or absorbed"),
        ("y**2 ~ x", None, {}, r"write I\(y"),
        ("y ~ I((x > 0) + (z > 0))", None, {}, "as 'or'"),
        ("y + z ~ x", None, {}, "has 2 columns"),
        ("g ~ x", None, {"family": "binomial"}, "Multinomial"),
        ("count ~ x", None, {"family": "binomial"}, "out of range"),
        ("y ~ x", None, {"family": "poisson"}, "counts of zero or more"),
        ("count ~ x", None, {"family": "gamma"}, "positive values"),
        ("t ~ x", create_text_column(1.0), {}, "nothing to explain"),
        ("y ~ x", None, {"weights": "z"}, "negative"),
        ("y ~ x", None, {"weights": "W"}, "Did you mean 'w'"),
        ("y ~ x", None, {"weights": [1, 2]}, "has 2 values"),
        ("y ~ x", None, {"weights": "size", "weight_type": "frequency"}, "whole numbers"),
        ("y ~ x", None, {"offset": pd.Series(1.0, index=range(500, 620))}, "index does not match"),
        ("y ~ x", None, {"groups": {"both": ["x", "zz"]}}, "'zz', which is not a term"),
    ],
)
def test_bad_input_names_its_cause(frame, formula, change, options, message):
    data = frame if change is None else change(frame)
    with pytest.raises((TypeError, ValueError), match=message):
        design(formula, data, **options)


def test_an_object_that_is_not_a_model_is_rejected(frame):
    for model, actual in [(frame, "a DataFrame"), (None, "None"), ([], "imputed")]:
        with pytest.raises(TypeError, match=f"must be a statsmodels.*{actual}"):
            design(model)
    loaded = design("y ~ x", frame)
    assert design(loaded) is loaded
    with pytest.raises(ValueError, match="'family' cannot be given with a Design"):
        design(loaded, family="poisson")
