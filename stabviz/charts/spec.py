"""Vega-Lite specs as plain dicts, and `build_chart`, which converts one to an Altair chart.

Altair validates every object on construction, which takes longer than the analysis. Dicts avoid that cost,
and the whole chart is still validated once when it is displayed or saved.

Three conventions keep a chart valid for any variable names and in any concatenation: names are data values,
never field names or parts of expressions; every parameter name comes from `create_unique_name`; and all
selections of a panel are defined on one layer.
"""

import math
import uuid
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from altair.utils.schemapi import debug_mode

from stabviz.charts.text import escape_text

Spec = dict[str, Any]
Chart = alt.Chart | alt.LayerChart | alt.HConcatChart | alt.VConcatChart


def create_unique_name(prefix: str) -> str:
    """Return `prefix` with a random suffix, so that concatenated charts share no parameters."""
    return f"{prefix}_{uuid.uuid4().hex[:8]}"


def embed_data(rows: pd.DataFrame | list[Spec]) -> Spec:
    """Return an inline data source of `rows`, with text escaped. Altair's row limit does not apply."""
    records = rows.to_dict("records") if isinstance(rows, pd.DataFrame) else rows
    return {"values": [_convert_to_json_types(record) for record in records]}


def _convert_to_json_types(value: object) -> object:
    """Convert `value` recursively to JSON types. Floats keep 10 significant digits; non-finite is None."""
    if isinstance(value, float):
        return float(f"{value:.10g}") if math.isfinite(value) else None
    if isinstance(value, str):
        return escape_text(value)
    if isinstance(value, dict):
        return {key: _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        # Altair copies lists element by element, several times, but does not copy tuples.
        return tuple(map(_convert_to_json_types, value))
    if isinstance(value, np.ndarray | np.generic):
        return _convert_to_json_types(value.tolist())
    return None if value is pd.NA else value


def encode_number(field: str, **options: object) -> Spec:
    """Return a quantitative encoding of `field`; `options` are Vega-Lite channel properties."""
    return {"field": field, "type": "quantitative", **options}


def encode_category(field: str, **options: object) -> Spec:
    """Return a nominal encoding of `field`; `options` are Vega-Lite channel properties."""
    return {"field": field, "type": "nominal", **options}


def encode_color(field: str) -> Spec:
    """Return an unscaled encoding of a `field` of color codes, so that charts never share a color scale."""
    return encode_category(field, scale=None)


def build_layer(mark: str, encoding: Spec, rows: Spec | None = None, **style: object) -> Spec:
    """Return a layer whose data source is `rows` (see `embed_data`), or its panel's if `rows` is None."""
    return {"mark": {"type": mark, **style}, "encoding": encoding} | ({"data": rows} if rows else {})


def build_chart(spec: Spec) -> Chart:
    """Convert a single-view, layered or concatenated `spec` to an Altair chart, without validation."""
    with debug_mode(False):
        return _wrap_spec(spec)


def _wrap_spec(spec: Spec) -> Chart:
    """Wrap `spec` and, recursively, its children in the matching Altair classes."""
    options = dict(spec)
    if "params" in spec:
        options["params"] = [
            alt.TopLevelSelectionParameter(**parameter)
            if "select" in parameter
            else alt.VariableParameter(**parameter)
            for parameter in spec["params"]
        ]
    if "encoding" in spec:
        options["encoding"] = alt.FacetedEncoding(**spec["encoding"])
    for key, chart_class in (
        ("layer", alt.LayerChart),
        ("hconcat", alt.HConcatChart),
        ("vconcat", alt.VConcatChart),
    ):
        if key in spec:
            options[key] = [_wrap_spec(child) for child in spec[key]]
            return chart_class(**options)
    if "params" in spec:
        # Altair would name the layer by hashing its data, and parses an all-digit suffix as a layer index.
        options.setdefault("name", create_unique_name("view") + "_layer")
    return alt.Chart(**options)
