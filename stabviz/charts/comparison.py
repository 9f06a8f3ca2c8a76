"""The comparison chart: candidates ranked by a held-out score, with fold scores and an interval."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stabviz.charts import theme
from stabviz.charts.bars import ROW_HEIGHT, build_row_label_layer, build_row_value_layer, encode_row_position
from stabviz.charts.spec import (
    Chart,
    build_chart,
    build_layer,
    embed_data,
    encode_category,
    encode_color,
    encode_number,
)
from stabviz.charts.text import escape_text, estimate_text_width, replace_minus_signs, truncate_labels

_WIDTH = 400
_ROW_HEIGHT = 28
_MAX_FOLDS = 200


def choose_number_format(values: pd.Series) -> str:
    """Return a format specifier, valid in Python and Vega, that gives the median magnitude four digits."""
    if (values < 0).any():  # Only R² can be negative, and three decimals are enough for it.
        return ",.3f"
    magnitudes = values[np.isfinite(values) & (values != 0)].abs()
    exponent = int(np.floor(np.log10(magnitudes.median()))) if len(magnitudes) else 0
    return f",.{max(3 - exponent, 0)}f" if -5 < exponent < 9 else ".3e"


def build_comparison_chart(
    summary: pd.DataFrame,
    fold_scores: pd.DataFrame,
    score_name: str,
    *,
    higher_is_better: bool,
    paired: bool,
    notes: Sequence[str] = (),
    highlight: Sequence[str] = (),
) -> Chart:
    """Build a chart with a row for each candidate.

    Parameters
    ----------
    summary : DataFrame
        One row per candidate for one metric, best first. Columns: candidate, value, std_error, difference
        (from the best), lower and upper (its confidence limits), clearly_worse and n_failed.
    fold_scores : DataFrame, shape (n_folds, n_candidates)
        The score on each fold. The columns are the candidates' names.
    score_name
        The metric's display name.
    paired
        Whether to plot differences from the best candidate instead of scores.
    """
    value_format = choose_number_format(summary["value"])
    best_candidate = summary["candidate"].iloc[0]
    is_emphasized = (
        summary["candidate"].isin(highlight) if highlight else ~summary["clearly_worse"].fillna(True)
    )
    non_finite_labels = np.where(
        summary["n_failed"] > 0, "failed", np.where(np.isinf(summary["value"]), "∞", "none")
    )
    rows = summary.assign(
        rank=range(1, len(summary) + 1),
        label=truncate_labels(summary["candidate"].tolist()),
        fill=np.where(is_emphasized, theme.ACCENT_COLOR, theme.SECONDARY_TEXT_COLOR),
        figure=summary["value"]
        .map(f"{{:{value_format}}}".format)
        .map(replace_minus_signs)
        .where(np.isfinite(summary["value"]), non_finite_labels),
        at=summary["difference" if paired else "value"],
    )
    rows["ink"] = np.where(is_emphasized, theme.TEXT_COLOR, theme.SECONDARY_TEXT_COLOR)
    legend_notes = ["Small dots: folds. Lines: 95% limits of the mean difference."]
    if paired:
        fold_scores = fold_scores.sub(fold_scores[best_candidate], axis=0)
    else:
        rows = rows.assign(lower=rows["value"] - rows["std_error"], upper=rows["value"] + rows["std_error"])
        legend_notes = ["Small dots: folds. Lines: one standard error each way."]
    legend_notes.append(f"In colour: {'highlighted' if highlight else 'not clearly worse than the best'}.")
    if len(fold_scores) > _MAX_FOLDS:
        legend_notes.append(f"Showing the first {_MAX_FOLDS} of {len(fold_scores):,} folds.")
    stacked_scores = (
        fold_scores.head(_MAX_FOLDS).rename_axis("fold").reset_index(drop=True).stack().rename("at")
    )
    fold_points = stacked_scores.rename_axis(["fold", "candidate"]).reset_index()
    fold_points = fold_points.merge(rows.loc[np.isfinite(rows["at"]), ["candidate", "rank", "fill"]])
    # The vertical jitter depends only on the fold index, so a fold can be compared across candidates.
    fold_points["rank"] += 0.5 * ((fold_points["fold"] * 0.618) % 1 - 0.5)

    quantity = f"Held-out {score_name}" + (f" minus that of “{rows['label'][0]}”" if paired else "")
    direction = f" ({'higher' if higher_is_better else 'lower'} is better)"
    x = encode_number(
        "at",
        scale={"zero": paired, "nice": False, "padding": 12},
        axis=theme.build_axis(escape_text(quantity + direction), tickCount=6),
    )
    y = encode_row_position(len(rows), rows["label"].tolist())
    shared_encoding = {"x": x, "y": y, "color": encode_color("fill")}
    candidate_tooltip = encode_category("candidate", title="Candidate")
    tooltip_titles = {
        "value": f"Mean {score_name}",
        "difference": "Minus the best",
        "lower": "Lower",
        "upper": "Upper",
    }
    mean_tooltip = [
        candidate_tooltip,
        *(encode_number(field, title=title, format=value_format) for field, title in tooltip_titles.items()),
    ]
    fold_tooltip = [
        candidate_tooltip,
        encode_number("fold", title="Fold"),
        encode_number("at", title="Difference" if paired else score_name, format=value_format),
    ]
    value_offset = 10 + estimate_text_width(["Mean", *rows["figure"]])
    header_position = {"x": {"value": "width"}, "y": {"value": 0}}
    layers = [
        build_layer(
            "circle",
            shared_encoding | {"tooltip": fold_tooltip},
            embed_data(fold_points),
            size=16,
            opacity=0.3,
            aria=False,
        ),
        build_layer(
            "rule", shared_encoding | {"x": encode_number("lower"), "x2": {"field": "upper"}}, strokeWidth=2
        ),
        build_layer(
            "circle",
            shared_encoding | {"tooltip": mean_tooltip},
            size=80,
            opacity=1,
            stroke="white",
            strokeWidth=1,
        ),
        build_row_label_layer(y),
        build_row_value_layer(y, encode_category("figure"), offset=value_offset),
        build_layer(
            "text",
            header_position,
            embed_data([{}]),
            text="Mean",
            align="right",
            dx=value_offset,
            dy=-4,
            fontWeight="bold",
        ),
    ]
    if paired:
        layers.insert(
            0,
            build_layer(
                "rule",
                {"x": encode_number("at")},
                embed_data([{"at": 0}]),
                color=theme.MUTED_COLOR,
                aria=False,
            ),
        )
    title = theme.build_title("Held-out prediction", [*notes, *legend_notes])
    height = len(rows) * (_ROW_HEIGHT if len(rows) <= 15 else ROW_HEIGHT)
    return build_chart(theme.build_panel(layers, _WIDTH, height, data=embed_data(rows), title=title))
