"""The importance chart: ranked bars with noise limits."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stabviz.charts import theme
from stabviz.charts.band import NOISE_LIMIT_NOTE
from stabviz.charts.bars import build_ranked_bar_panel
from stabviz.charts.spec import Chart, build_chart, build_layer, encode_number
from stabviz.charts.text import escape_text


def build_importance_chart(
    table: pd.DataFrame,
    score_name: str | None,
    *,
    colors: Mapping[str, str],
    notes: Sequence[str] = (),
    highlight: Sequence[str] = (),
) -> Chart:
    """Build a chart with a bar for each term.

    Parameters
    ----------
    table : DataFrame
        One row per term. Columns: term, importance, lower, upper, judged_importance, baseline_upper and
        above_baseline.
    score_name
        The name of the held-out score, or None if the importances are selection frequencies.
    """
    has_baseline = table["baseline_upper"].notna().any()
    legend_notes = [
        "Lines: 90% limits of Monte Carlo error."
        if score_name is None
        else "Lines: the middle 90% of half-samples."
    ]
    tooltip_columns = {"lower": "Lower", "upper": "Upper"}
    if has_baseline:
        legend_notes += ["Diamond: the mean in fits with shuffled copies.", NOISE_LIMIT_NOTE]
        legend_notes.append(f"In colour: {'highlighted' if highlight else 'the diamond is above it'}.")
        tooltip_columns["judged_importance"] = "Beside shuffled copies"
    panel = build_ranked_bar_panel(
        table,
        "importance",
        colors=colors,
        title="Selection frequency" if score_name is None else "Permutation importance",
        axis_title="Share of half-samples selected"
        if score_name is None
        else escape_text(f"Fall in held-out {score_name}"),
        notes=[*notes, *legend_notes],
        highlight=highlight,
        number_format=theme.PERCENT_FORMAT
        if score_name is None
        else ".3f"
        if table["upper"].max() < 10
        else ".3~s",
        tooltip_columns=tooltip_columns,
    )
    if has_baseline:
        diamond_encoding = {"x": encode_number("judged_importance"), "y": encode_number("rank")}
        # The diamond covers part of the bar, so it repeats the bar's tooltip.
        diamond_encoding["tooltip"] = panel["layer"][1]["encoding"]["tooltip"]
        panel["layer"].append(
            build_layer("point", diamond_encoding, None, shape="diamond", **theme.OPEN_POINT_STYLE)
        )
    return build_chart(panel)
