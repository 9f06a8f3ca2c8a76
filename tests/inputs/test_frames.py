"""Frames and series of libraries other than pandas."""

import pickle
import subprocess
import sys

import polars as pl
import pyarrow as pa
import pytest

from stabviz import design
from stabviz.inputs.pickling import UserObject


@pytest.mark.parametrize("convert", [pa.Table.from_pandas, pa.RecordBatch.from_pandas])
def test_arrow_data_give_the_same_design(frame, assert_same_span, convert):
    data = frame[["y", "x", "g"]].astype({"g": "category"})
    assert_same_span(design("y ~ .", convert(data)), design("y ~ .", data))


def test_polars_works_without_pyarrow():
    script = """
import sys
sys.modules["pyarrow"] = None
import numpy as np, polars as pl, stabviz
rng = np.random.default_rng(0)
data = pl.DataFrame({
    "y": rng.normal(size=30),
    "flag": [None, *(rng.random(29) < 0.5).tolist()],
    "size": pl.Series(["low", "high", "high"] * 10, dtype=pl.Enum(["low", "high"])),
    "code": pl.Series(["1", "2"] * 15, dtype=pl.Categorical),
})
design = stabviz.design("y ~ .", data.lazy(), weights=pl.Series(rng.random(30)))
assert design.columns == ("flag", "size[T.high]", "code[T.2]"), design.columns
assert (design.encode(data[1:]) == design.X).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("convert", [pl.DataFrame, pl.LazyFrame, pa.table])
def test_a_pickled_frame_keeps_only_the_named_columns(convert):
    data = convert({"x": [1.0], "name": ["confidential"]})
    pickled = pickle.dumps(UserObject(data, lambda value: True, ["x"]))
    assert b"confidential" not in pickled
    assert type(pickle.loads(pickled).load()) is type(data)
