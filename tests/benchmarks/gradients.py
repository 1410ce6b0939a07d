"""Gradient evaluations for a minimum ESS of 4,000, beside numpyro, nutpie and blackjax. It needs the `bench` extra.

    python -m tests.benchmarks.gradients [--peers NAME ...] [MODEL ...]

mcbayes runs on its defaults, and all its calls count. Each peer runs one chain from the prior's center with its default
warm-up length; its cost is that warm-up plus its sampling cost scaled to the same ESS. Every prior is standard normal.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import mcbayes as mb
from mcbayes.stats.arviz_adapter import compute_min_ess

ESS, DRAW_COUNT, WARM_UP_COUNT = 4000, 1000, 1000


def create_gaussian_process():
    """100 Poisson counts whose log rate is a Gaussian process: 40 Fourier coefficients, a length and an amplitude."""
    x = np.linspace(0, 1, 100)
    counts = np.random.default_rng(0).poisson(np.exp(1 + np.sin(9 * x) + 0.5 * np.cos(23 * x)))
    frequencies = np.pi * np.arange(1, 41) / 2
    basis = np.sin(np.outer(x + 0.5, frequencies))

    def compute_log_likelihood(theta):
        amplitude, length = jnp.exp(0.5 * theta[0]), 0.15 * jnp.exp(0.5 * theta[1])
        spectrum = 4 * length / (1 + (length * frequencies) ** 2 / 3) ** 2  # Matérn 3/2, up to a constant
        log_rate = theta[2] + basis @ (amplitude * jnp.sqrt(spectrum / 2) * theta[3:])
        return jnp.sum(counts * log_rate - jnp.exp(log_rate))

    return compute_log_likelihood, 43


def create_logistic_regression():
    """500 binary outcomes and 50 correlated predictors."""
    rng = np.random.default_rng(1)
    predictors = rng.normal(size=(500, 50)) @ np.linalg.cholesky(0.9 ** np.abs(np.subtract.outer(*[range(50)] * 2))).T
    signs = np.where(rng.random(500) < special.expit(predictors @ rng.normal(0, 0.3, 50)), 1, -1)
    return lambda theta: jnp.sum(jax.nn.log_sigmoid(signs * (predictors @ theta))), 50


def create_stochastic_volatility():
    """150 returns whose log variance is an AR(1) process: its innovations, mean, persistence and scale."""

    def compute_log_variances(theta):
        persistence, scale = jax.nn.sigmoid(2.5 + 0.7 * theta[1]), 0.3 * jnp.exp(0.5 * theta[2])
        _, states = jax.lax.scan(lambda state, shock: (persistence * state + shock,) * 2, 0.0, theta[3:])
        return theta[0] + scale * states

    rng = np.random.default_rng(2)
    returns = rng.normal(0, np.exp(np.asarray(compute_log_variances(np.r_[0, 0, 0, rng.normal(size=150)])) / 2))

    def compute_log_likelihood(theta):
        log_variances = compute_log_variances(theta)
        return -0.5 * jnp.sum(log_variances + returns**2 * jnp.exp(-log_variances))

    return compute_log_likelihood, 153


def run_numpyro(log_density, dimension):
    """Return the draws, and the gradient counts of the warm-up and of the draws."""
    from numpyro.infer import MCMC, NUTS

    kernel = NUTS(potential_fn=lambda theta: -log_density(theta))
    sampler = MCMC(kernel, num_warmup=WARM_UP_COUNT, num_samples=DRAW_COUNT, progress_bar=False)
    options = {"init_params": jnp.zeros(dimension), "extra_fields": ("num_steps",)}
    sampler.warmup(jax.random.key(0), collect_warmup=True, **options)
    warm_up_count = sampler.get_extra_fields()["num_steps"].sum()
    sampler.run(jax.random.key(1), **options)
    return sampler.get_samples(), warm_up_count, sampler.get_extra_fields()["num_steps"].sum()


def run_nutpie(log_density, dimension):
    """As `run_numpyro`, with the low-rank mass matrix."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    compiled = jax.jit(jax.value_and_grad(log_density))

    def evaluate_point(theta):
        value, gradient = compiled(theta)
        return float(value), np.asarray(gradient)

    model = from_pyfunc(
        dimension,
        lambda: evaluate_point,
        lambda *_: lambda theta: {"theta": theta.copy()},
        [np.dtype(float)],
        [(dimension,)],
        ["theta"],
        make_initial_point_fn=lambda seed: np.random.default_rng(seed).normal(0, 0.1, dimension),
    )
    trace = nutpie.sample(model, draws=DRAW_COUNT, chains=1, seed=0, adaptation="low_rank", progress_bar=False)
    return trace.posterior["theta"][0], trace.warmup_sample_stats["n_steps"].sum(), trace.sample_stats["n_steps"].sum()


def run_blackjax(log_density, dimension):
    """As `run_numpyro`, for NUTS with a dense mass matrix."""
    import blackjax

    adaptation = blackjax.window_adaptation(blackjax.nuts, log_density, is_mass_matrix_diagonal=False)
    (state, parameters), warm_up = adaptation.run(jax.random.key(0), jnp.zeros(dimension), WARM_UP_COUNT)
    kernel = blackjax.nuts(log_density, **parameters)

    def advance_chain(state, key):
        state, info = kernel.step(key, state)
        return state, (state.position, info.num_integration_steps)

    _, (draws, step_counts) = jax.lax.scan(advance_chain, state, jax.random.split(jax.random.key(1), DRAW_COUNT))
    return draws, warm_up.info.num_integration_steps.sum(), step_counts.sum()


MODELS = {
    "gaussian_process": create_gaussian_process,
    "logistic": create_logistic_regression,
    "volatility": create_stochastic_volatility,
}
PEERS = {"numpyro": run_numpyro, "nutpie": run_nutpie, "blackjax": run_blackjax}


def compare_samplers(name, peer_names):
    """Print each sampler's cost, and the largest difference of its means from mcbayes's in standard errors."""
    log_likelihood, dimension = MODELS[name]()
    started_at = time.process_time()
    model = mb.Model({"theta": mb.Parameter(stats.norm(), size=dimension)}, log_likelihood, backend="jax")
    posterior = mb.sample(model, ess=ESS, seed=0, progress=False)
    points, call_count = posterior.points, posterior.diagnostics.calls
    status = f"converged={posterior.diagnostics.converged}, {time.process_time() - started_at:.0f} CPU s"
    print(f"{name:17} mcbayes  {call_count:9,} {status}", flush=True)
    for peer_name in peer_names:
        draws, warm_up_count, step_count = PEERS[peer_name](lambda x: log_likelihood(x) - x @ x / 2, dimension)
        draws = np.asarray(draws)
        ess = compute_min_ess(draws[None]).min()
        cost = int(int(warm_up_count) + int(step_count) * ESS / ess)
        errors = points.std(axis=0) * np.sqrt(1 / ess + 1 / ESS)
        z_score = np.abs((draws.mean(axis=0) - points.mean(axis=0)) / errors).max()
        print(f"{name:17} {peer_name:8} {cost:9,} ratio {call_count / cost:.2f}, max z {z_score:.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="MODEL", help=", ".join(MODELS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    for model_name in arguments.names or MODELS:
        compare_samplers(model_name, arguments.peers)
