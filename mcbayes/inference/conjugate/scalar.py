"""The conjugate update of one parameter, under a prior that may be uniform, truncated or a mixture."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize, special

from mcbayes.distributions.closed_form import ParameterBlock
from mcbayes.distributions.mixture import Mixture
from mcbayes.distributions.truncated import Terms, Truncated, UnnormalizedDensity
from mcbayes.exceptions import ImproperPosteriorError, NotConjugateError
from mcbayes.inference.conjugate.families import FAMILIES, ConjugateFamily, add_terms, get_family_name
from mcbayes.inference.conjugate.priors import PriorStructure, ScalarPriorComponent
from mcbayes.inference.conjugate.update import ConjugateUpdate
from mcbayes.numerics.arrays import Array

MAX_NEGLIGIBLE_TRUNCATION = 1e-9  # heuristic: removed posterior mass below which the prior weight is reported
MODE_GRID_SIZE = 17  # heuristic: quantiles per component
MODE_TOLERANCE = 1e-7  # relative to the grid interval; close to the square root of the machine epsilon
MAX_LOG_DENSITY = 1e300  # finite replacement for inf in the optimizer


@dataclass(frozen=True)
class _PosteriorComponent:
    distribution: Any
    terms: Terms
    center: float
    log_mass: float  # log integral of the prior component times the updating factor


def update_scalar(
    name: str, priors: PriorStructure, family: ConjugateFamily | None, data_terms: Terms
) -> ConjugateUpdate:
    """Add `data_terms` to each prior component of `name`, and weight each component by its evidence.

    Raises:
        NotConjugateError: If the prior is outside `family`.
        ImproperPosteriorError: If the posterior cannot be normalized.
    """
    prior_components, jeffreys = priors.scalars[name], priors.jeffreys.get(name, {})
    family = choose_family(name, priors, family)
    components = _update_components(name, prior_components, family, add_terms(jeffreys, data_terms))
    if components is None:
        raise ImproperPosteriorError(
            f"The posterior of {name!r} is improper: these data leave its prior, {priors.descriptions[name]}"
            f"{' times a Jeffreys prior' if jeffreys else ''}, with an infinite integral. Give it a proper prior or "
            "narrower bounds, or more data."
        )
    descriptions = [_describe_component(family, component, data_terms) for component in components]
    log_weights = special.log_softmax([component.log_mass for component in components])
    distribution, hyperparameters = components[0].distribution, descriptions[0]
    if len(components) > 1:
        distribution = Mixture([component.distribution for component in components], log_weights=log_weights)
        prior_weights = [item["prior_weight"] for item in descriptions]
        hyperparameters = {
            "family": "mixture",
            "weights": distribution.weights.tolist(),
            "log_weights": distribution.log_weights.tolist(),
            "components": descriptions,
            "prior_weight": None if None in prior_weights else float(distribution.weights @ prior_weights),
        }
    return ConjugateUpdate(
        ParameterBlock((name,), distribution, hyperparameters),
        lambda points: UnnormalizedDensity(data_terms).logpdf(points[:, 0]),
        np.array([components[np.argmax(log_weights)].center]),
        np.array([_find_mode(distribution, components)]),
    )


def choose_family(name: str, priors: PriorStructure, family: ConjugateFamily | None) -> ConjugateFamily:
    """Return `family`, or if it is None the first built-in family, provided that it contains the prior of `name`.

    Raises:
        NotConjugateError: If the prior is outside that family.
    """
    for candidate in [family] if family else FAMILIES.values():
        all_terms = [
            priors.jeffreys.get(name, {}),
            *(prior_component.get_terms(candidate) for prior_component in priors.scalars[name]),
        ]
        if all(terms is not None and candidate.contains_terms(terms) for terms in all_terms):
            return candidate
    prior = priors.descriptions[name] + (" times a Jeffreys prior" if name in priors.jeffreys else "")
    expected = f"the {get_family_name(family)} family, which its likelihood needs" if family else "a conjugate family"
    raise NotConjugateError(f"the prior of {name!r}, {prior}, is not in {expected}")


def compute_jeffreys_log_normalizer(name: str, priors: PriorStructure) -> float:
    """Return the log integral of the declared prior times the Jeffreys power law; inf if it is improper."""
    components = _update_components(
        name, priors.scalars[name], choose_family(name, priors, None), priors.jeffreys[name]
    )
    return np.inf if components is None else float(special.logsumexp([item.log_mass for item in components]))


def _update_components(
    name: str, prior_components: list[ScalarPriorComponent], family: ConjugateFamily, factor: Terms
) -> list[_PosteriorComponent] | None:
    """Multiply each prior component by exp(`factor`). Return None if a product is improper."""
    start, end = family.distribution.a, family.distribution.b
    components = []
    for prior_component in prior_components:
        low, high = max(prior_component.low, start), min(prior_component.high, end)
        if low < high:
            terms = add_terms(prior_component.get_terms(family) or {}, factor)
            if (distribution := family.member(terms, low, high)) is None:
                return None
            # The integral is the ratio of the unnormalized to the normalized density at any point.
            center = ParameterBlock((name,), distribution, {}).clip_to_interior(distribution.median())[0]
            log_mass = (
                prior_component.logpdf(center)
                + UnnormalizedDensity(factor).logpdf(center)
                - distribution.logpdf(center)
            )
            components.append(
                _PosteriorComponent(distribution, terms, center, prior_component.log_weight + float(log_mass))
            )
    if not components:
        raise ValueError(f"The prior of {name!r} lies outside [{start:g}, {end:g}], where its likelihood is defined.")
    return components


def _describe_component(family: ConjugateFamily, component: _PosteriorComponent, data_terms: Terms) -> dict[str, Any]:
    description: dict[str, Any] = {"family": get_family_name(family), **family.compute_hyperparameters(component.terms)}
    prior = add_terms(component.terms, {statistic: -coefficient for statistic, coefficient in data_terms.items()})
    weight = family.prior_weight(prior, component.terms)
    if isinstance(truncated := component.distribution, Truncated):
        if isinstance(truncated.base, UnnormalizedDensity) and not all(
            isinstance(statistic, str) for statistic in truncated.base.terms
        ):
            raise NotConjugateError(f"its posterior is outside scipy's {family.name} family")
        description["bounds"] = truncated.support()
        weight = weight if truncated.removed < MAX_NEGLIGIBLE_TRUNCATION else None  # truncation shifts the mean
    return description | {"prior_weight": weight if any(data_terms.values()) else 1.0}


def _find_mode(distribution: Any, components: list[_PosteriorComponent]) -> float:
    """Return the mode, by bounded optimization around the maximum on a grid of quantiles."""
    grid = np.unique([component.distribution.ppf(np.linspace(0, 1, MODE_GRID_SIZE)) for component in components])
    grid = grid[np.isfinite(grid)]

    def compute_negative_logpdf(x: Array) -> Array:
        with np.errstate(all="ignore"):
            return -np.nan_to_num(
                distribution.logpdf(x), nan=-MAX_LOG_DENSITY, posinf=MAX_LOG_DENSITY, neginf=-MAX_LOG_DENSITY
            )

    best = int(np.argmin(compute_negative_logpdf(grid)))
    left, right = grid[max(best - 1, 0)], grid[min(best + 1, grid.size - 1)]
    result = optimize.minimize_scalar(
        lambda t: compute_negative_logpdf(left + t * (right - left)), bounds=(0, 1), options={"xatol": MODE_TOLERANCE}
    )
    return float(left + result.x * (right - left) if result.fun < compute_negative_logpdf(grid[best]) else grid[best])
