"""Small multiples of posterior coefficient densities and of the MCMC chains' running estimates."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stabviz.charts import theme
from stabviz.charts.panels import build_grid_chart, build_titled_panel, encode_value_axis
from stabviz.charts.spec import Chart, build_layer, embed_data, encode_number
from stabviz.charts.text import truncate_labels

MAX_PANELS = 12


def build_densities_chart(
    coefficients: pd.DataFrame, curves: pd.DataFrame, *, colors: Mapping[str, str], notes: Sequence[str]
) -> Chart:
    """Build a panel per coefficient, with its point mass at zero as a spike and its density as a curve.

    Parameters
    ----------
    coefficients : DataFrame
        One row per coefficient. Columns: column, term, probability, mean and sd.
    curves : DataFrame
        One row per coefficient and evaluation point. Columns: column, value and density.
    """
    panels = []
    for row, label in zip(
        coefficients.to_dict("records"), truncate_labels(list(coefficients["column"])), strict=True
    ):
        curve = curves[curves["column"] == row["column"]]
        color = colors[row["term"]]
        heights = curve[["value"]].assign(
            height=row["probability"] * curve["density"] / curve["density"].max()
        )
        x = encode_value_axis(curve["value"].to_numpy())
        y = theme.encode_probability("height", None, values=[0, 0.5, 1])
        spike_data = embed_data([row | {"value": 0, "height": 1 - row["probability"]}])
        tooltip = [encode_number("probability", title="In the model", format=".1%")]
        tooltip += [
            encode_number(field, title=title, format=".4~g")
            for field, title in (("mean", "Mean"), ("sd", "SD"))
        ]
        spike_encoding = {"x": x, "y": y, "y2": {"datum": 0}, "tooltip": tooltip}
        layers = [
            build_layer("area", {"x": x, "y": y}, embed_data(heights), color=color, opacity=0.3, aria=False),
            build_layer("line", {"x": x, "y": y}, embed_data(heights), color=color, strokeWidth=1.5),
            build_layer("rule", spike_encoding, spike_data, color=theme.TEXT_COLOR, strokeWidth=3.5),
            build_layer("rect", {"tooltip": tooltip}, spike_data, opacity=0, aria=False),
        ]
        panels.append(
            build_titled_panel(
                layers, label, f"In {row['probability']:.0%}; mean {row['mean']:.3g}, SD {row['sd']:.3g}"
            )
        )
    legend_note = "Spike: the probability of zero. Curve: the density elsewhere, as tall as its probability."
    return build_grid_chart(panels, "Model-averaged coefficients", [*notes, legend_note])


def build_convergence_chart(
    running_estimates: pd.DataFrame, terms: pd.DataFrame, *, colors: Mapping[str, str], notes: Sequence[str]
) -> Chart:
    """Build a panel per term, with each chain's running estimate of its inclusion probability.

    Parameters
    ----------
    running_estimates : DataFrame
        One row per term, chain and step count. Columns: term, chain, steps and probability.
    terms : DataFrame
        One row per term to draw. Columns: term, probability, mc_error and r_hat.
    """
    panels = []
    for row, label in zip(terms.to_dict("records"), truncate_labels(list(terms["term"])), strict=True):
        chains = running_estimates[running_estimates["term"] == row["term"]].drop(columns="term")
        # The axis spans at least ten percentage points, so that negligible differences do not look large.
        low = chains["probability"].min()
        high = chains["probability"].max()
        center = min(max((low + high) / 2, 0.05), 0.95)
        scale = {"domain": [min(low, center - 0.05), max(high, center + 0.05)], "nice": False}
        y = encode_number(
            "probability", scale=scale, axis=theme.build_axis(None, format=theme.PERCENT_FORMAT, tickCount=3)
        )
        x = encode_number(
            "steps", scale={"nice": False}, axis=theme.build_axis(None, format="~s", tickCount=3, grid=False)
        )
        tooltip = [
            encode_number("chain", title="Chain"),
            encode_number("probability", title="So far", format=".1%"),
        ]
        line_encoding = {"x": x, "y": y, "detail": encode_number("chain"), "tooltip": tooltip}
        layers = [
            build_layer(
                "line",
                line_encoding,
                embed_data(chains),
                color=colors[row["term"]],
                strokeWidth=1,
                opacity=0.8,
            ),
            build_layer(
                "rule", {"y": y}, embed_data([row]), color=theme.TEXT_COLOR, strokeDash=theme.RV_DASH
            ),
        ]
        panels.append(
            build_titled_panel(
                layers, label, f"{row['probability']:.1%} ± {row['mc_error']:.1%}; R-hat {row['r_hat']:.3f}"
            )
        )
    legend_note = (
        "Lines: each chain's inclusion probability against its steps so far. Dashed: all chains together."
    )
    return build_grid_chart(panels, "Agreement of the chains", [*notes, legend_note])
