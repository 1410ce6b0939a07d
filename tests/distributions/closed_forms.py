"""One model for each stored closed-form class.

`data/closed_forms_v1.json` holds the stored text and the description of each under commit 0a06ca8.
Never regenerate it.
"""

import json

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes import likelihoods as lk

PROBABILITIES = [0.05, 0.5, 0.95]


def build_models():
    """Return each model under the stored tag of a record that its closed form contains."""
    y, mean = [1.2, 2.7, 5.3, 6.8, 9.4], mb.LinearMean(np.vander(np.arange(5.0), 2), ["a", "b"])
    coefficients = dict.fromkeys("ab", (-np.inf, np.inf))
    counts, trials = lk.Poisson([3, 5], "rate"), lk.Binomial(7, 10, "p")
    return {
        "scipy": mb.Model({"rate": stats.gamma(2)}, counts),
        "Truncated": mb.Model({"rate": (0, 4)}, counts),
        "Kernel": mb.Model({"rate": stats.loguniform(0.1, 10)}, lk.Poisson([0], "rate")),
        "Mixture": mb.Model({"p": mb.Mixture([stats.beta(10, 20), stats.beta(20, 10)])}, trials),
        "Gaussian": mb.Model(coefficients, lk.Normal(y, mean, 0.3)),
        "GaussianInverseGamma": mb.Model(coefficients | {"sd": (0, np.inf)}, lk.Normal(y, mean, "sd")),
        "inverse_chi": mb.Model({"sd": (0, np.inf)}, lk.Normal(y, 5.0, "sd")),
        "Dirichlet": mb.Model({"p": stats.dirichlet([1, 2, 3])}, lk.Multinomial([4, 1, 2], "p")),
        "Tabulated": mb.Model({"x": (-5, 5)}, lambda x: -0.5 * x**2),
        "Enumerated": mb.Model({"n": stats.randint(0, 8)}, lambda n: -0.5 * (n - 3) ** 2),
    }


def sample_closed_form(tag):
    method = "quadrature" if tag in ("Tabulated", "Enumerated") else "exact"
    return mb.sample(build_models()[tag], method=method, ess=100, seed=1, progress=False)


def describe_closed_form(closed_form):
    """Return the quantiles and hyperparameters as JSON types."""
    description = {
        "quantiles": [closed_form.get_marginal(name).ppf(PROBABILITIES) for name in closed_form.names],
        "hyperparameters": list(closed_form.hyperparameters.items()),
        "conjugate": closed_form.conjugate,
    }
    return json.loads(json.dumps(description, default=lambda value: value.tolist()))
