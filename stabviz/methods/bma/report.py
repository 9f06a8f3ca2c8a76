"""What a report says of a `bma` result."""

from stabviz.results.content import Reference
from stabviz.utils.formatting import format_count

REFERENCE = Reference(
    "Raftery et al., 1997",
    "Raftery, Madigan and Hoeting (1997). Bayesian model averaging for linear regression models. "
    "Journal of the American Statistical Association 92, 179–191.",
)


def describe_procedure(priors: str, exact: bool, n_models: int, n_steps: int) -> str:
    """Return the sentence for the methods paragraph. `priors` is the sentence that names the priors."""
    priors = priors.removesuffix(".")
    if not priors.startswith(("BIC", "Zellner")):
        priors = priors[0].lower() + priors[1:]
    algorithm = f"enumerating {format_count(n_models, 'model')}" if exact else f"{n_steps:,} steps of MCMC"
    return (
        f"Posterior inclusion probabilities were found by Bayesian model averaging ({REFERENCE.citation}), "
        f"from {algorithm} ({priors})."
    )


def build_captions(has_baseline: bool) -> dict[str, str]:
    """Return the caption of each kind of chart that a report shows."""
    baseline = " and against the grey level that noise reaches" if has_baseline else ""
    return {
        "inclusion": "Each bar is the posterior probability that the term is in the model. It depends on the "
        f"priors, so read it against its prior{baseline}.",
        "models": "Each column is a model, as wide as its probability and coloured by the signs of its "
        "coefficients. An unbroken row is a term that all of these models keep.",
    }
