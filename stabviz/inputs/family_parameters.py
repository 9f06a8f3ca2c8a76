"""Estimation of a family's unspecified parameters, such as the negative binomial's alpha."""

from dataclasses import replace

from stabviz.inputs.model import Design


def estimate_family_parameters(design: Design) -> Design:
    """Return the design with each unspecified parameter of its family fixed at its full-model estimate."""
    family, notes = design.family.estimate_parameters(design)
    return (
        design if family is design.family else replace(design, family=family, notes=(*design.notes, *notes))
    )
