"""The loss chart: loss against model size, for the models fitted to the original data."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stabviz.charts import theme
from stabviz.charts.model_space import (
    LOSS_TITLE,
    WIDTH,
    TermMenu,
    encode_size_and_loss,
    select_top_models_by_size,
)
from stabviz.charts.spec import (
    Chart,
    Spec,
    build_chart,
    build_layer,
    create_unique_name,
    embed_data,
    encode_category,
    encode_number,
)
from stabviz.charts.text import format_model_label, truncate_model_terms


def build_loss_chart(
    subsets: pd.DataFrame,
    *,
    colors: Mapping[str, str],
    notes: Sequence[str] = (),
    highlight: Sequence[str] = (),
    loss_title: str = LOSS_TITLE,
) -> Chart:
    """Build a chart with a point for each model, and a ring around those that a criterion selects.

    Parameters
    ----------
    subsets : DataFrame
        One row per model. Columns: terms, size, loss, aic, bic and selected_by (the names of the criteria
        that select it, or missing).
    """
    subsets = subsets.sort_values(["size", "loss"], ignore_index=True)
    selected_models = subsets.dropna(subset="selected_by").sort_values("selected_by")
    shown = subsets.loc[
        select_top_models_by_size(subsets, "loss", ascending=True).index.union(selected_models.index)
    ]
    selections = zip(
        selected_models["selected_by"], truncate_model_terms(selected_models["terms"], colors), strict=True
    )
    notes = [*notes, *(f"Selected by {name}: {format_model_label(terms)}." for name, terms in selections)]
    if len(shown) < len(subsets):
        n_per_size = shown["size"].value_counts().max()
        notes.append(
            f"Showing {len(shown):,} of {len(subsets):,} models: the best {n_per_size:,} of each size."
        )

    menu = TermMenu(shown, colors, highlight)
    low = shown["loss"].min()
    high = shown["loss"].max()
    span = high - low or 1.0
    position = encode_size_and_loss(shown, low - 0.11 * span, high + 0.04 * span, loss_title)
    tooltip = [encode_category("model", title="Model"), encode_number("size", title="Size")]
    tooltip += [
        encode_number(field, title=name, format=",.2f")
        for field, name in [("loss", "Loss"), ("aic", "AIC"), ("bic", "BIC")]
    ]
    is_sparse = len(shown) <= 64
    points = build_layer(
        "circle",
        position | {"tooltip": tooltip},
        embed_data(menu.build_rows(shown, "aic", "bic")),
        color={"expr": menu.color_expression},
        size=60 if is_sparse else 26 if shown["size"].nunique() <= 25 else 12,
        opacity=0.9 if is_sparse else 0.65,
        aria=False,
    )
    zoom = {
        "name": create_unique_name("zoom"),
        "select": {"type": "interval", "encodings": ["x", "y"]},
        "bind": "scales",
    }
    frontier = embed_data(menu.build_rows(shown.drop_duplicates("size")).drop(columns="model"))
    ring_rows = menu.build_rows(selected_models, "aic", "bic").assign(name=selected_models["selected_by"])
    # BIC never selects a larger model than AIC, so nearby labels can be aligned away from each other.
    are_labels_close = (
        len(ring_rows) > 1
        and ring_rows["size"].diff().abs().max() < (shown["size"].max() - shown["size"].min()) / 15
    )
    ring_rows["align"] = ["left", "right"] if are_labels_close else "center"
    point_position = {"x": encode_number("x"), "y": encode_number("loss")}
    rings = [
        build_layer("point", point_position | {"tooltip": tooltip}, None, **theme.RING_STYLE),
        build_layer(
            "text",
            point_position | {"text": encode_category("name")},
            dy=18,
            fontWeight="bold",
            color=theme.TEXT_COLOR,
            align={"expr": "datum.align"},
        ),
    ]
    layers: list[Spec] = [
        build_layer("line", point_position, frontier, color=theme.MUTED_COLOR, strokeWidth=1, aria=False)
        | {"transform": menu.dodge_transforms},
        points | {"transform": menu.dodge_transforms, "params": [zoom]},
        {"data": embed_data(ring_rows), "transform": menu.dodge_transforms, "layer": rings},
        menu.build_legend(12),
    ]
    title = theme.build_title("Loss against model size", notes, WIDTH + 40)
    return build_chart(theme.build_panel(layers, WIDTH, params=menu.build_parameters(), title=title))
