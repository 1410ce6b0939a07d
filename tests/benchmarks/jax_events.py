"""Time for a minimum ESS of 4,000 on an unbinned fit, with backend="jax" and with numpyro's NUTS.

    python -m tests.benchmarks.jax_events EVENT_COUNT [--scale-to EVENT_COUNT]

Compilation is included. NUTS runs one short chain, whose sampling time is scaled to the same ESS. `--scale-to` also
predicts both times for more events, from the measured call counts and a few timed calls at that size.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import MCMC, NUTS

import mcbayes as mb
from mcbayes.execution.evaluator import Evaluator
from mcbayes.model.gradients import GRADIENT
from mcbayes.stats.arviz_adapter import compute_min_ess

ESS, CHAIN_LENGTH = 4000, 300  # the length of NUTS's warm-up, and of its draws
BOUNDS = {"fraction": (0, 1), "mass": (2, 8), "width": (0.05, 1), "slope": (0.01, 2)}
TIMED_POINTS = np.tile([0.2, 5, 0.3, 0.3], (16, 1))


def create_model(event_count):
    """A Gaussian peak on an exponential background in [0, 10]."""
    rng = np.random.default_rng(0)
    background = -np.log1p(rng.random(event_count) * np.expm1(-3)) / 0.3
    events = np.where(rng.random(event_count) < 0.2, rng.normal(5, 0.3, event_count), background)

    def compute_log_likelihood(theta, events):
        fraction, mass, width, slope = theta
        signal = jnp.exp(-0.5 * ((events - mass) / width) ** 2) / (width * np.sqrt(2 * np.pi))
        background = slope * jnp.exp(-slope * events) / -jnp.expm1(-10 * slope)
        return jnp.sum(jnp.log(fraction * signal + (1 - fraction) * background))

    return mb.Model(BOUNDS, compute_log_likelihood, args=(events,), backend="jax"), events


def time_call(function):
    """Return the result of `function()`, and its CPU seconds."""
    started_at = time.process_time()
    return function(), time.process_time() - started_at


def run_nuts(model, events):
    """Return the seconds and the gradient count for ESS, starting at the true values, which favors NUTS."""
    low, high = np.transpose(list(BOUNDS.values()))

    def compute_potential(logits):
        log_jacobian = jnp.sum(jax.nn.log_sigmoid(logits) + jax.nn.log_sigmoid(-logits))
        return -model.likelihood(low + (high - low) * jax.nn.sigmoid(logits), events) - log_jacobian

    kernel = NUTS(potential_fn=compute_potential, dense_mass=True)
    sampler = MCMC(kernel, num_warmup=CHAIN_LENGTH, num_samples=CHAIN_LENGTH, progress_bar=False)
    start = jax.scipy.special.logit((TIMED_POINTS[0] - low) / (high - low))
    options = {"init_params": start, "extra_fields": ("num_steps",)}

    def run_phase(method, **extra_options):
        method(jax.random.key(0), **options, **extra_options)
        return int(sampler.get_extra_fields()["num_steps"].sum())

    warm_up_count, warm_up_seconds = time_call(lambda: run_phase(sampler.warmup, collect_warmup=True))
    run_phase(sampler.run)  # any further compilation is not timed
    step_count, seconds = time_call(lambda: run_phase(sampler.run))
    factor = ESS / compute_min_ess(np.asarray(sampler.get_samples())[None]).min()
    return warm_up_seconds + factor * seconds, warm_up_count + factor * step_count


def time_evaluations(model):
    """Return the seconds per compiled call, without and with the gradient."""
    evaluator = Evaluator(model)
    functions = (evaluator.evaluate_likelihood, lambda points: evaluator.evaluate_output(GRADIENT, points))
    for function in functions:
        function(TIMED_POINTS[:1])
    return np.array([time_call(lambda each=each: each(TIMED_POINTS))[1] for each in functions]) / len(TIMED_POINTS)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("event_count", type=int)
    parser.add_argument("--scale-to", type=int)
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    model, events = create_model(arguments.event_count)
    posterior, seconds = time_call(lambda: mb.sample(model, ess=ESS, seed=0, progress=False))
    call_count = posterior.diagnostics.calls
    print(f"mcbayes {seconds:6.1f} s {call_count:7,} calls, converged={posterior.diagnostics.converged}", flush=True)
    nuts_seconds, gradient_count = run_nuts(model, events)
    print(f"numpyro {nuts_seconds:6.1f} s {gradient_count:7,.0f} gradients, ratio {nuts_seconds / seconds:.1f}")
    if arguments.scale_to:
        added_seconds = time_evaluations(create_model(arguments.scale_to)[0]) - time_evaluations(model)
        seconds, nuts_seconds = np.array([seconds, nuts_seconds]) + added_seconds * [call_count, gradient_count]
        print(f"predicted: mcbayes {seconds:.0f} s, numpyro {nuts_seconds:.0f} s, ratio {nuts_seconds / seconds:.1f}")
