"""Find the family that a name, or a statsmodels or scikit-learn object, stands for."""

import importlib
import pkgutil
import re
from typing import Any

from stabviz import families
from stabviz.exceptions import UnsupportedModelError, UnsupportedModelTypeError
from stabviz.families.base import Family
from stabviz.families.links import LINKS
from stabviz.utils.formatting import format_names, suggest_names


def _discover_family_classes() -> tuple[type[Family], ...]:
    """Return each subclass of `Family` in this package that defines a ``name``."""
    module_names = sorted(module.name for module in pkgutil.iter_modules(families.__path__))
    modules = [importlib.import_module(f"{families.__name__}.{name}") for name in module_names]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    return tuple(dict.fromkeys(cls for cls in classes if issubclass(cls, Family) and "name" in vars(cls)))


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_.-]", "", name).lower()


FAMILY_CLASSES = _discover_family_classes()
_NAMED_FAMILIES = {
    name: family for cls in FAMILY_CLASSES for name, family in cls.create_named_families().items()
}
_BY_NORMALIZED_NAME = {_normalize_name(name): family for name, family in _NAMED_FAMILIES.items()} | {
    alias: _NAMED_FAMILIES[name] for cls in FAMILY_CLASSES for alias, name in cls.aliases.items()
}
_BY_STATSMODELS_FAMILY = {cls.statsmodels_name: cls for cls in FAMILY_CLASSES}
_BY_STATSMODELS_MODEL = {name: cls for cls in FAMILY_CLASSES for name in cls.statsmodels_models}
_BY_SKLEARN_ESTIMATOR = {name: cls for cls in FAMILY_CLASSES for name in cls.sklearn_estimators}

# Exact class names, since GEE is a subclass of GLM, GLSAR of GLS, and so on.
STATSMODELS_MODEL_NAMES = ("GLM", *_BY_STATSMODELS_MODEL)


def resolve_family(family: Any) -> Family:
    """Return the `Family` for a name in any letter case, or for a statsmodels family."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and family.__name__ in _BY_STATSMODELS_FAMILY:
        family = family()
    if type(family).__module__.startswith("statsmodels") and hasattr(family, "link"):
        return _convert_statsmodels_family(family)
    if not isinstance(family, str):
        raise TypeError(f"family must be a name such as 'binomial' or a statsmodels family; got {family!r}.")
    name = _normalize_name(family)
    if name in _BY_NORMALIZED_NAME:
        return _BY_NORMALIZED_NAME[name]
    for cls in FAMILY_CLASSES:
        if name == _normalize_name(cls.name):
            raise ValueError(
                f"family {family!r} has a parameter, so a name does not define it. "
                f"Pass family=statsmodels.api.families.{cls.statsmodels_name}(...)."
            )
    raise ValueError(f"family {family!r} is not supported. {suggest_names(family, _NAMED_FAMILIES)}")


def _convert_statsmodels_family(family: Any) -> Family:
    # By class name, since the probit, cloglog, loglog and Cauchy links are all subclasses of the logit.
    family_name = type(family).__name__
    link_name = type(family.link).__name__
    if family_name not in _BY_STATSMODELS_FAMILY:
        raise UnsupportedModelError(
            f"The {family_name} family is not supported. Use {format_names(_BY_STATSMODELS_FAMILY)}."
        )
    cls = _BY_STATSMODELS_FAMILY[family_name]
    links = {LINKS[link].statsmodels_name: link for link in cls.objectives}
    for statsmodels_name, link in links.items():
        if _normalize_name(statsmodels_name) == _normalize_name(link_name):
            return cls.from_statsmodels(family, link)
    raise UnsupportedModelError(
        f"The {link_name} link is not supported for the {family_name} family. Use {format_names(links)}."
    )


def read_statsmodels_family(model: Any, fit: Any) -> Family:
    """Return the family of a model in `STATSMODELS_MODEL_NAMES`. `fit` is None if it is not fitted."""
    class_name = type(model).__name__
    if class_name == "GLM":
        return resolve_family(model.family)
    return _BY_STATSMODELS_MODEL[class_name].from_statsmodels_model(model, fit)


def read_sklearn_family(estimator: Any) -> Family:
    """Return the family of a linear scikit-learn estimator."""
    description = type(estimator).__name__
    if description == "TweedieRegressor":
        for cls in FAMILY_CLASSES:
            if (family := cls.from_sklearn_tweedie(estimator.power, estimator.link)) is not None:
                return family
        description += f" with power={estimator.power} and link={estimator.link!r}"
    elif description.startswith("SGD"):
        description += f" {estimator.loss}"
    if description not in _BY_SKLEARN_ESTIMATOR:
        raise UnsupportedModelTypeError(
            f"{description} is not supported here. Use a linear estimator such as LinearRegression, "
            "LogisticRegression or PoissonRegressor; stabviz.importance takes any estimator."
        )
    cls = _BY_SKLEARN_ESTIMATOR[description]
    return cls(cls.get_default_link())
