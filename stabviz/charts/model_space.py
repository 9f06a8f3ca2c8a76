"""Parts that the loss and stability charts share: axes of loss against size, and a term highlight menu."""

from collections.abc import Mapping, Sequence

import pandas as pd

from stabviz.charts import theme
from stabviz.charts.spec import Spec, build_layer, create_unique_name, embed_data, encode_number
from stabviz.charts.text import escape_text, format_model_label, format_truncated_list, truncate_labels

WIDTH = 600
MAX_MODELS = 1_500
SIZE_TITLE = "Model size (number of coefficients)"
LOSS_TITLE = "Loss (−2 log-likelihood)"
_MAX_MENU_TERMS = 250
_MAX_MODEL_LABEL_LENGTH = 160
_NO_TERM_KEY = -1
_ALL_HIGHLIGHTED_KEY = -2


def select_top_models_by_size(models: pd.DataFrame, column: str, ascending: bool) -> pd.DataFrame:
    """Keep the top k models of each size by `column`, for the largest k >= 1 that fits in `MAX_MODELS`.

    `models` has one row per model, with the columns size and `column`.
    """
    ranks = models.groupby("size")[column].rank(method="first", ascending=ascending)
    cumulative_counts = ranks.value_counts().sort_index().cumsum()
    return models[ranks <= max(1, (cumulative_counts <= MAX_MODELS).sum())]


def encode_size_and_loss(models: pd.DataFrame, low: float, high: float, loss_title: str) -> Spec:
    """Encode size as x and loss as y, from `low` to `high`. `models` has the column size."""
    min_size = int(models["size"].min())
    max_size = int(models["size"].max())
    margin = max(0.5, (max_size - min_size) / 30)
    scale_options = {"nice": False, "zero": False}
    tick_options = {
        "tickMinStep": 1,
        "tickCount": min(max_size - min_size + 1, 16),
        "format": "d",
        "grid": False,
    }
    return {
        "x": encode_number(
            "x",
            scale=scale_options | {"domain": [min_size - margin, max_size + margin]},
            axis=theme.build_axis(SIZE_TITLE, **tick_options),
        ),
        "y": encode_number(
            "loss",
            scale=scale_options | {"domain": [low, high]},
            axis=theme.build_axis(loss_title, tickCount=6, grid=False),
        ),
    }


class TermMenu:
    """A drop-down menu of terms. Models that contain the selected term take its color; the rest are muted.

    Parameters
    ----------
    models : DataFrame
        One row per model, with the column terms.
    colors
        Each term's color, in menu order.
    highlight
        The initial selection. Several terms add a choice for the models that contain all of them.

    Attributes
    ----------
    color_expression : str
        A Vega expression for the color of a row of `build_rows`.
    dodge_transforms : list of dict
        The transforms that compute the field x from the field size.
    """

    def __init__(self, models: pd.DataFrame, colors: Mapping[str, str], highlight: Sequence[str]) -> None:
        term_counts = models["terms"].explode().value_counts()
        menu_terms = {*term_counts.index[:_MAX_MENU_TERMS], *highlight}
        self._terms = [term for term in colors if term in menu_terms]
        self._keys = {term: key for key, term in enumerate(self._terms)}
        self._highlight = set(highlight)
        self._choices = [{"key": _NO_TERM_KEY, "label": "(none)", "colour": theme.NEUTRAL_COLOR}]
        self._initial_key = self._keys[highlight[0]] if highlight else _NO_TERM_KEY
        if len(highlight) > 1:
            self._initial_key = _ALL_HIGHLIGHTED_KEY
            combined_label = f"all of {format_truncated_list(truncate_labels(highlight), 50)}"
            self._choices.append(
                {"key": _ALL_HIGHLIGHTED_KEY, "label": combined_label, "colour": colors[highlight[0]]}
            )
        for key, label in enumerate(truncate_labels(self._terms)):
            self._choices.append({"key": key, "label": label, "colour": colors[self._terms[key]]})
        self._parameter = create_unique_name("term")
        self._is_active = f"{self._parameter} != {_NO_TERM_KEY}"
        # The choices that match a model are a bit mask in hexadecimal, which is far smaller than a list.
        bit_index = f"({self._parameter} - {_ALL_HIGHLIGHTED_KEY})"
        digit = f"substring(datum.has, floor({bit_index} / 4), floor({bit_index} / 4) + 1)"
        is_match = f"(parseInt('0x' + {digit}) >> {bit_index} % 4 & 1)"
        self.color_expression = (
            f"!({self._is_active}) || {is_match} ? {self._parameter}_colour : '{theme.MUTED_COLOR}'"
        )
        # Models with and without the term are offset horizontally, so that they do not overlap.
        shift = f"{self._is_active} ? ({is_match} ? 0.15 : -0.15) : 0"
        self.dodge_transforms = [{"calculate": f"datum.size + ({shift})", "as": "x"}]

    def build_rows(self, models: pd.DataFrame, *columns: str) -> pd.DataFrame:
        """Return size, loss and `columns` of `models`, with model (a label) and has (the choice mask).

        `models` has the columns terms, size, loss and `columns`.
        """
        labels = [format_model_label(terms, _MAX_MODEL_LABEL_LENGTH) for terms in models["terms"]]
        choice_masks = list(map(self._encode_choice_mask, models["terms"]))
        return models[["size", "loss", *columns]].round(3).assign(model=labels, has=choice_masks)

    def _encode_choice_mask(self, terms: Sequence[str]) -> str:
        """Return the mask of the choices that match `terms`, in hexadecimal, lowest digit first."""
        bits = sum(1 << (self._keys[term] - _ALL_HIGHLIGHTED_KEY) for term in terms if term in self._keys)
        return f"{bits + self._highlight.issubset(terms):x}"[::-1]

    def build_parameters(self) -> list[Spec]:
        """Return the parameters of the menu and of the selected choice's color."""
        keys, labels, colors = (
            [choice[field] for choice in self._choices] for field in ("key", "label", "colour")
        )
        menu = {
            "input": "select",
            "name": "Highlight ",
            "options": keys,
            "labels": list(map(escape_text, labels)),
        }
        return [
            {"name": self._parameter, "value": self._initial_key, "bind": menu},
            {"name": f"{self._parameter}_colour", "expr": f"{colors}[indexof({keys}, {self._parameter})]"},
        ]

    def build_legend(self, offset: float) -> Spec:
        """Return the color legend, `offset` pixels above the panel, shown only while a term is selected."""
        selection_filter = [{"filter": f"{self._is_active} && datum.key == {self._parameter}"}]
        selected_color = {"expr": f"{self._parameter}_colour"}
        entries = [
            (4, theme.MUTED_COLOR, "Other models"),
            (104, selected_color, {"expr": "'Models with ' + datum.label"}),
        ]
        layers = []
        for x, color, text in entries:
            position = {"x": {"value": x}, "y": {"value": -offset}}
            layers.append(
                build_layer("circle", position, color=color, size=60, opacity=1, clip=False, aria=False)
            )
            layers.append(
                build_layer(
                    "text", position, text=text, align="left", dx=8, color=theme.TEXT_COLOR, clip=False
                )
            )
        return {"data": embed_data(self._choices), "transform": selection_filter, "layer": layers}
