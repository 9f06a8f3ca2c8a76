"""The cross-validation chart: prediction error against the penalty."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stabviz.charts import theme
from stabviz.charts.penalties import build_static_preset_layers, encode_penalty_axis
from stabviz.charts.spec import Chart, build_chart, build_layer, embed_data, encode_number


def build_cross_validation_chart(
    cv: pd.DataFrame, *, presets: Mapping[str, float], error_title: str, notes: Sequence[str] = ()
) -> Chart:
    """Build the chart of the cross-validated error, with a band of one standard error.

    Parameters
    ----------
    cv : DataFrame
        One row per penalty, in increasing order. Columns: penalty, error, std_error and n_terms.
    presets
        The penalties to mark, by name.
    """
    rows = cv.assign(lower=cv["error"] - cv["std_error"], upper=cv["error"] + cv["std_error"]).dropna()
    # Cap the axis: the error at small penalties can be large enough to flatten the curve near its minimum.
    best_row = rows.loc[rows["error"].idxmin()]
    reference_error = max(rows["upper"].iloc[-1], best_row["upper"])
    y_max = min(rows["upper"].max(), reference_error + 3 * (reference_error - best_row["lower"]))
    y_min = max(rows["lower"][rows["error"] <= y_max].min(), 0.0)
    margin = 0.04 * (y_max - y_min) or 1.0
    x = encode_penalty_axis(cv["penalty"].to_numpy(), log=True)
    scale = {"domain": [y_min - margin, y_max + margin], "nice": False, "zero": False}
    y = encode_number(
        "error", scale=scale, axis=theme.build_axis(error_title, **theme.build_tick_options(y_max))
    )
    tooltip = [
        encode_number("penalty", title="Penalty λ", format=".3~g"),
        encode_number("error", title=error_title, format=",.4~g"),
        encode_number("std_error", title="Standard error", format=",.2~g"),
        encode_number("n_terms", title="Terms selected"),
    ]
    band_encoding = {"x": x, "y": encode_number("lower"), "y2": {"field": "upper"}}
    point_encoding = {"x": x, "y": y, "tooltip": tooltip}
    preset_rows = rows[rows["penalty"].isin(presets.values())]
    layers = [
        build_layer("area", band_encoding, color=theme.ACCENT_COLOR, opacity=0.15, clip=True, aria=False),
        build_layer(
            "rule",
            {"y": encode_number("upper")},
            embed_data([best_row.to_dict()]),
            color=theme.SECONDARY_TEXT_COLOR,
            strokeDash=[1, 3],
        ),
        *build_static_preset_layers(presets, cv["penalty"].to_numpy()),
        build_layer(
            "line", {"x": x, "y": y}, color=theme.ACCENT_COLOR, strokeWidth=1.8, clip=True, aria=False
        ),
        build_layer("circle", point_encoding, size=160, opacity=0, clip=True, aria=False),
        build_layer(
            "circle", point_encoding, embed_data(preset_rows), size=55, color=theme.ACCENT_COLOR, opacity=1
        ),
    ]
    return build_chart(
        theme.build_panel(layers, data=embed_data(rows), title=theme.build_title("Cross-validation", notes))
    )
