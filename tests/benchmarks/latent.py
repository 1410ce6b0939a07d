"""Heteroscedastic regressions without a gradient, against numpyro's NUTS. It needs the `bench` extra.

    python -m tests.benchmarks.latent [--ess N] [gaussian_process] [spline]

NUTS samples the non-centered form. Each row has the largest difference from it, in standard errors, of the fraction of
draws below three quantiles of every parameter. The spline has two modes in its amplitude, and is slow to converge.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import MCMC, NUTS

import mcbayes as mb
from mcbayes.stats.arviz_adapter import compute_min_ess
from tests.inference.latent import models

BASES = {"gaussian_process": models.GaussianProcessBasis, "spline": models.SplineBasis}
FORMS = {
    "plain, non-centered": (models.create_plain_model, False),
    "declared, centered": (models.create_declared_model, True),
}
LEVELS = np.array([0.05, 0.5, 0.95])
DRAW_COUNT = 4000
LOG_PRIOR_KERNELS = {  # of the log of a hyperparameter, in units of its prior's scale
    "halfnorm": lambda x: x - jnp.exp(2 * x) / 2,
    "halfcauchy": lambda x: x - jnp.log1p(jnp.exp(2 * x)),
    "invgamma": lambda x: -3 * x - jnp.exp(-x),
}


def run_nuts(bases):
    """Return draws of the non-centered parameters, shape (draw, d), and the number of gradients."""
    priors = [
        None,
        None,
        *(prior for basis in bases for prior in [*basis.priors.values(), *[None] * len(basis.matrix)]),
    ]
    is_scale = np.array([prior is not None for prior in priors])

    def compute_potential(x):
        mean, log_sd, log_prior = models.compute_curves(
            bases, jnp.where(is_scale, jnp.exp(x * is_scale), x), False, jnp
        )
        log_prior -= (x[0] / 50) ** 2 / 2 + (x[1] / 5) ** 2 / 2
        for index in np.flatnonzero(is_scale):
            log_prior += LOG_PRIOR_KERNELS[priors[index].dist.name](x[index] - np.log(priors[index].kwds["scale"]))
        return jnp.sum(((models.HETEROSCEDASTIC_Y - mean) * jnp.exp(-log_sd)) ** 2 / 2 + log_sd) - log_prior

    kernel = NUTS(potential_fn=compute_potential, dense_mass=True, target_accept_prob=0.95, max_tree_depth=9)
    sampler = MCMC(kernel, num_warmup=1000, num_samples=DRAW_COUNT, progress_bar=False)
    start = np.array([np.log(prior.median()) if prior else 0.0 for prior in priors])
    start[1] = 3
    sampler.run(jax.random.key(0), init_params=jnp.array(start), extra_fields=("num_steps",))
    draws = np.array(sampler.get_samples())
    draws[:, is_scale] = np.exp(draws[:, is_scale])
    return draws, int(sampler.get_extra_fields()["num_steps"].sum())


def convert_to_non_centered(bases, points):
    points, offset = points.copy(), 2
    for basis in bases:
        scales = basis.compute_scales(*points.T[offset : offset + len(basis.priors), :, None])
        offset += len(basis.priors) + len(basis.matrix)
        points[:, offset - len(basis.matrix) : offset] /= scales
    return points


def compare_forms(name, ess):
    bases = models.create_bases(BASES[name], is_heteroscedastic=True)
    draws, gradient_count = run_nuts(bases)
    reference_ess, quantiles = compute_min_ess(draws[None]), np.quantile(draws, LEVELS, axis=0)
    print(f"{name:17} {'NUTS':20} {gradient_count:9,} gradients, ESS {reference_ess.min():.0f}", flush=True)
    for form, (create_model, is_centered) in FORMS.items():
        started_at = time.process_time()
        posterior = mb.sample(create_model(bases, is_centered), ess=ess, seed=0, progress=False)
        seconds, diagnostics = time.process_time() - started_at, posterior.diagnostics
        points = convert_to_non_centered(bases, posterior.points) if is_centered else posterior.points
        sample_ess = compute_min_ess(points.reshape(*posterior.shape, -1))
        errors = np.sqrt(np.outer(LEVELS * (1 - LEVELS), 1 / reference_ess + 1 / sample_ess))
        z_score = np.abs((np.mean(points[:, None] < quantiles, axis=0) - LEVELS[:, None]) / errors).max()
        status = f"converged={diagnostics.converged}, {seconds:.0f} CPU s, max z {z_score:.1f}"
        print(f"{name:17} {form:20} {diagnostics.calls:9,} calls, {status}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(BASES))
    parser.add_argument("--ess", type=int, default=4000)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    for model_name in arguments.names or BASES:
        compare_forms(model_name, arguments.ess)
