"""The conjugate update of a Dirichlet prior by multinomial counts."""

import numpy as np
from scipy import special

from mcbayes.distributions.closed_form import ParameterBlock
from mcbayes.distributions.multivariate import Dirichlet
from mcbayes.exceptions import ImproperPosteriorError, NotConjugateError
from mcbayes.inference.conjugate.likelihood_structure import LikelihoodStructure
from mcbayes.inference.conjugate.priors import PriorStructure
from mcbayes.inference.conjugate.update import ConjugateUpdate
from mcbayes.likelihoods import Multinomial
from mcbayes.numerics.arrays import Array


def update_dirichlet(
    prior: ParameterBlock, structures: list[LikelihoodStructure], priors: PriorStructure
) -> ConjugateUpdate:
    """Add the multinomial counts in `structures` to the concentration of the Dirichlet `prior`.

    Raises:
        NotConjugateError: If a likelihood is not a `Multinomial` over exactly the parameters of `prior`.
        ImproperPosteriorError: If a posterior concentration is not positive.
    """
    names, counts = prior.names, np.zeros(len(prior.names))
    for structure in structures:
        if type(structure.part) is not Multinomial or sorted(structure.columns["p"]) != sorted(names):
            raise NotConjugateError(
                f"the Dirichlet prior of {', '.join(names)} needs a Multinomial over exactly these parameters"
            )
        observed = dict(zip(structure.columns["p"], structure.part.observed, strict=True))
        counts += [observed[name] for name in names]
    prior_alpha = compute_prior_concentration(prior, priors)
    alpha = prior_alpha + counts
    if (alpha <= 0).any():
        raise ImproperPosteriorError(f"The posterior of {names[alpha.argmin()]!r} is improper. Give it a proper prior.")
    weight = float(prior_alpha.sum() / alpha.sum())
    hyperparameters = {"family": "dirichlet", "alpha": alpha, "prior_weight": dict.fromkeys(names, weight)}
    posterior = Dirichlet(alpha)
    return ConjugateUpdate(
        ParameterBlock(names, posterior, hyperparameters, prior.joint_bounds),
        lambda points: special.xlogy(counts, points).sum(axis=1),
        (alpha + 1) / (alpha + 1).sum(),
        posterior.compute_mode(),
    )


def compute_prior_concentration(prior: ParameterBlock, priors: PriorStructure) -> Array:
    """Return the concentration of the Dirichlet `prior` after multiplication by any Jeffreys prior, shape (k,)."""
    terms = [priors.jeffreys.get(name, {}) for name in prior.names]
    if any(item.get("log(1-x)") for item in terms):
        raise NotConjugateError(f"the Jeffreys prior of {', '.join(prior.names)} is not a multinomial's")
    return prior.distribution.alpha + [item.get("log x", 0) for item in terms]


def ensure_positive_last_fraction(points: Array) -> Array:
    """Rescale simplex points, shape (n, k), so that 1 minus the sum of the first k - 1 columns is positive."""
    margin = 2 * points.shape[1] * np.finfo(float).eps
    others = points[:, :-1] * np.where(points[:, -1:] < margin, 1 - margin, 1)
    return np.column_stack([others, 1 - others.sum(axis=1)])
