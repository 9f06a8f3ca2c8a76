"""Synthetic result tables and their charts. Every third term is strong, and the first is the strongest."""

import numpy as np
import pandas as pd

from stabviz.charts.inclusion import build_inclusion_chart
from stabviz.charts.loss import build_loss_chart
from stabviz.charts.stability import build_stability_chart
from stabviz.charts.theme import assign_term_colors

SPECIAL_NAMES = [
    "</script><script>alert(1)</script>",
    "M.F",
    "a[0]",
    "constructor",
    "it's",
    "größe",
    "RV",
    "7",
]
SPECIAL_NAMES += ['Q("a\\b")', "<!--<script>", "__proto__", "<img src=x>"]
PRESETS = {"AIC": 2.0, "BIC": 6.0913}
PENALTY_GRID = np.union1d(np.linspace(0, 12, 61), list(PRESETS.values()))


def create_term_names(count):
    return [f"x{index}" for index in range(count)]


def create_curve_table(terms, grid=PENALTY_GRID):
    """Return inclusion probabilities that decay exponentially with the penalty, slowly for strong terms."""
    decay_scales = [
        40 / (1 + index / 6) ** 0.5 if index % 3 == 0 else 1 + 1 / index for index in range(len(terms))
    ]
    table = pd.DataFrame({"term": np.repeat(terms, len(grid)), "penalty": np.tile(grid, len(terms))})
    table["probability"] = np.exp(-table["penalty"] / np.repeat(decay_scales, len(grid)))
    table["baseline_upper"] = np.exp(-table["penalty"] / 3)
    table["above_baseline"] = (table["probability"] > table["baseline_upper"]).astype("boolean")
    return table


def create_baseline_table(grid=PENALTY_GRID):
    quantiles = {
        name: np.exp(-grid / decay_scale)
        for name, decay_scale in [("lower", 0.7), ("median", 1.3), ("upper", 3)]
    }
    return pd.DataFrame({"penalty": grid, **quantiles})


def create_model_table(terms):
    """Return two models per size: the first terms with probability 0.8, and the last terms with 0.2."""
    rows = [((), 1.0, 300.0)]
    for count in range(1, len(terms)):
        best_loss = 200 + 100 / (1 + count)
        rows += [(tuple(terms[:count]), 0.8, best_loss), (tuple(terms[-count:]), 0.2, best_loss + 9)]
    rows.append((tuple(terms), 1.0, 200 + 100 / (1 + len(terms))))
    table = pd.DataFrame(rows, columns=["terms", "probability", "loss"])
    table["size"] = table["terms"].map(len) + 1
    criteria = {name.lower(): table["loss"] + penalty * table["size"] for name, penalty in PRESETS.items()}
    return table.assign(**criteria)


def mark_selected_models(table):
    """Add the column selected_by, which marks the models with the lowest AIC and BIC."""
    aic_index = table["aic"].idxmin()
    bic_index = table["bic"].idxmin()
    return table.assign(
        selected_by=pd.Series(
            {aic_index: "AIC and BIC"} if aic_index == bic_index else {aic_index: "AIC", bic_index: "BIC"}
        )
    )


def plot_inclusion(terms, **options):
    return build_inclusion_chart(
        create_curve_table(terms),
        create_baseline_table(),
        presets=PRESETS,
        colors=assign_term_colors(terms),
        **options,
    )


def plot_loss(terms, **options):
    return build_loss_chart(
        mark_selected_models(create_model_table(terms)), colors=assign_term_colors(terms), **options
    )


def plot_stability(terms, **options):
    return build_stability_chart(create_model_table(terms), colors=assign_term_colors(terms), **options)
