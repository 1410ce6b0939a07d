"""Whether the blocked updates apply to a model, and whether they suit it better than the general sampler."""

import numpy as np

from mcbayes.exceptions import NotHierarchicalError
from mcbayes.inference.blocked.dependencies import list_vector_names
from mcbayes.inference.blocked.levels import Hierarchy
from mcbayes.likelihoods.base import Likelihood
from mcbayes.model.conditional import Conditional
from mcbayes.model.model import Model

# All heuristic.
MIN_LATENT_COUNT = 5  # below it, the general sampler is as fast
MAX_GLOBAL_COUNT = 60  # the limit of a fitted proposal
MAX_SEARCHED_DIMENSION = 30  # up to which the general sampler's search for modes is cheap and reliable


def require_vectors(model: Model) -> None:
    """Raise NotHierarchicalError unless the model has a built-in likelihood and a vector parameter."""
    if not isinstance(model.likelihood, Likelihood):
        raise NotHierarchicalError("log_likelihood is a plain function, which has no pointwise terms")
    if not list_vector_names(model):
        raise NotHierarchicalError("it declares no vector of latent variables")


def require_levels(hierarchy: Hierarchy) -> None:
    """Raise NotHierarchicalError unless the model has a latent level and few global parameters."""
    if len(hierarchy.levels) == 1:
        raise NotHierarchicalError("for each vector, some term of the density depends on several of its elements")
    if (global_count := np.size(hierarchy.levels[0].columns)) > MAX_GLOBAL_COUNT:
        raise NotHierarchicalError(f"{global_count} parameters belong to no independent group")


def prefers_blocked_updates(model: Model) -> bool:
    """Return whether `method="auto"` should try them. A small model that may have several modes needs a search."""
    declared, likelihood = model.declared, model.likelihood
    vector_names = list_vector_names(model)
    latent_count = sum(len(factor.columns) for factor in declared.conditional_factors if factor.name in vector_names)
    if latent_count < MIN_LATENT_COUNT or not isinstance(likelihood, Likelihood):
        return False
    if len(model.free) > MAX_SEARCHED_DIMENSION:
        return True
    global_names = [name for name, slot in declared.layout.slots.items() if not slot.fixed and name not in vector_names]
    reads_globals = any(name in likelihood.names or likelihood.reads(name) for name in global_names)
    conditionals = [prior for prior in model.priors.values() if isinstance(prior, Conditional)]
    has_functions = any(callable(value) for prior in conditionals for value in prior.arguments.values())
    return not (reads_globals or has_functions or model.log_prior is not None)
