"""CPU time of every public call, as Markdown: `python -m tests.benchmarks.calls [imports draws data exact single]`."""

import io
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import corner
import emcee
import matplotlib
import numpy as np
from matplotlib import pyplot
from scipy import stats

import mcbayes as mb
from mcbayes.likelihoods import Binomial, Curve, Exponential, Gamma, Multinomial, Normal, Poisson
from tests.analysis.reference_posteriors import build_posterior_from_draws, simulate_line_data
from tests.results.factories import build_posterior

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
RESULT_PATH = Path(TEMPORARY_DIRECTORY.name) / "result.nc"
SAMPLE_OPTIONS = {"seed": 0, "progress": False}
LINE_PRIORS = {"a": (-9, 9), "b": (-9, 9)}


def measure_milliseconds(call, prepare):
    """Return the minimum of up to three runs, each on a new object to avoid caching. Slow calls run once."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        argument = prepare()
        start = time.process_time()
        call(argument)
        times.append(time.process_time() - start)
    return 1e3 * min(times)


def print_row(*cells):
    rounded = (f"{float(f'{cell:.2g}'):,g}" if isinstance(cell, float) else cell for cell in cells)
    print("|", " | ".join(rounded), "|", flush=True)


def print_heading(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def print_scaling_table(title, sizes, *groups):
    """Each group is a function that builds an object of a given size, and the calls to time on that object."""
    print_heading(title, *(f"{size:,}" for size in sizes), "Last ratio")
    for prepare, calls in groups:
        for label, call in calls.items():
            call(prepare(sizes[0]))  # imports
            times = [measure_milliseconds(call, partial(prepare, size)) for size in sizes]
            print_row(label, *times, times[-1] / times[-2])


def render_png(figure, **options):
    figure.savefig(io.BytesIO(), format="png", **options)
    pyplot.close(figure)


def compute_line(x, a, b):
    return a * x + b


def build_line_posterior(data=30, draws=4000):
    x, y = simulate_line_data(data)
    coefficients, covariance = np.polyfit(x, y, 1, w=np.full(data, 2), cov="unscaled")
    points = np.random.default_rng(0).multivariate_normal(coefficients, covariance, draws)
    return build_posterior_from_draws(mb.Model(LINE_PRIORS, Normal(y, Curve(compute_line, x), 0.5)), points, 0.0)


def build_correlated_posterior(draws, parameters=10):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(draws, parameters)) @ rng.normal(size=(parameters, parameters))
    return build_posterior({f"x{index}": column for index, column in enumerate(points.T)}, chains=50)


def build_emcee_backend(draws):
    backend = emcee.backends.Backend()
    backend.reset(50, 10)
    backend.chain = np.random.default_rng(0).normal(size=(draws // 50, 50, 10))
    backend.log_prob, backend.iteration = -0.5 * np.sum(backend.chain**2, axis=2), draws // 50
    backend.accepted += backend.iteration
    return backend


def measure_imports():
    model = "import mcbayes as mb; model = mb.Model({'a': (-9, 9)}, lambda a: -a * a)"
    scripts = {
        "`import emcee`": "import emcee",
        "`import mcbayes`": "import mcbayes",
        "and a first `mb.Model`": model,
        "and a first `mb.sample`, printed": f"{model}; str(mb.sample(model, seed=0, progress=False))",
        "and its corner plot": f"{model}; mb.sample(model, seed=0, progress=False).corner()",
        "`import emcee, arviz, corner`": "import emcee, arviz, corner",
    }
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": TEMPORARY_DIRECTORY.name}

    def time_script(script):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
        return 1e3 * (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    print_heading("A fresh process", "Time", "Over `import emcee`")
    times = np.min([[time_script(script) for script in scripts.values()] for _ in range(3)], axis=0)
    for label, elapsed in zip(scripts, times, strict=True):
        print_row(label, elapsed, elapsed / times[0])


def measure_draws():
    results = {
        "`summary`": mb.Posterior.summary,
        "`print`, `table`": str,
        "`latex`": mb.Posterior.latex,
        "`marginal`, with `hpd` and `pdf`": lambda p: (p.marginal("x0").hpd(), p.marginal("x0").pdf(0)),
        "`estimate` under a callable loss": lambda p: p.marginal("x0").estimate(lambda theta, a: (theta - a) ** 4),
        "`region` of 2, testing 4,000 points": lambda p: p.region("x0", "x1").contains(p.points[:4000, :2]),
        "`compute_covariance`": mb.Posterior.compute_covariance,
        "`derive_quantities`": lambda p: p.derive_quantities({"ratio": lambda x0, x1: x0 / x1}),
        "`as_prior(names)`, 2": lambda p: p.as_prior(["x0", "x1"]),
        "`to_arviz`": mb.Posterior.to_arviz,
        "`save`": lambda p: p.save(RESULT_PATH),
        "`mb.compare`": lambda p: mb.compare(p, p),
        "`corner`": lambda p: render_png(p.corner()),
        "`trace`": lambda p: render_png(p.trace()),
        "`rank`": lambda p: render_png(p.rank()),
    }
    checks = {
        "`mb.reweight`, 2 parameters": lambda p: mb.reweight(p, {"a": stats.norm(2, 0.5)}),
        "`mb.prior_sensitivity`, 2": mb.prior_sensitivity,
        "`as_prior`, 2": mb.Posterior.as_prior,
        "`mb.predict`, 2": lambda p: str(mb.predict(p)),
        "`mb.rank_models`, 2": lambda p: mb.rank_models({"one": p, "two": p}),
    }
    print_scaling_table(
        "Draws of 10 parameters",
        (10_000, 100_000, 1_000_000),
        (build_correlated_posterior, results),
        (
            lambda size: build_correlated_posterior(size).save(RESULT_PATH),
            {"`mb.load`": lambda _: mb.load(RESULT_PATH)},
        ),
        (build_emcee_backend, {"`mb.from_emcee`": lambda run: mb.from_emcee(run, list("abcdefghij"))}),
        (lambda size: build_line_posterior(draws=size), checks),
    )


def measure_data():
    checks = {
        "`mb.predict`, printed": lambda p: str(mb.predict(p)),
        "`mb.predict`, plotted": lambda p: render_png(mb.predict(p).plot()),
        "`mb.rank_models`, of two": lambda p: mb.rank_models({"one": p, "two": p}),
        "`mb.fisher_information`": lambda p: mb.fisher_information(p.model.likelihood, p.mode()),
        "`mb.jeffreys`": lambda p: mb.jeffreys(p.model.likelihood),
    }
    fits = {
        "`mb.Model` with a `Normal`": lambda xy: mb.Model(LINE_PRIORS, Normal(xy[1], Curve(compute_line, xy[0]), 0.5)),
        "`mb.fit`": lambda xy: mb.fit(compute_line, *xy, 0.5, LINE_PRIORS, **SAMPLE_OPTIONS),
        "`mb.sample` of a plain function": lambda xy: mb.sample(
            mb.Model(LINE_PRIORS, lambda a, b: -2 * np.sum((xy[1] - compute_line(xy[0], a, b)) ** 2)), **SAMPLE_OPTIONS
        ),
        "`mb.fit` by quadrature": lambda xy: mb.fit(
            compute_line, *xy, 0.5, LINE_PRIORS, method="quadrature", **SAMPLE_OPTIONS
        ),
    }
    print_scaling_table(
        "Data on a straight line", (30, 2000, 20_000), (simulate_line_data, fits), (build_line_posterior, checks)
    )


def measure_exact():
    def simulate_data(size):
        rng = np.random.default_rng(0)
        return rng.binomial(6, 0.5, size), rng.exponential(2, size), rng.uniform(1, 2, size)

    def summarize_exact(declare_model, measured):
        return mb.sample(mb.Model(*declare_model(*measured)), method="exact", seed=0).summary()

    mixture_prior = mb.Mixture([stats.beta(30, 70), stats.beta(70, 30)])
    normal, gamma, joint_prior = stats.norm(0, 5), stats.gamma(2), stats.normal_inverse_gamma()
    line, dirichlet_priors = dict.fromkeys("ab", normal), {"p": stats.dirichlet([1] * 7)}
    models = {
        "binomial": lambda k, x, e: ({"p": (0, 1)}, Binomial(k, 6, "p")),
        "binomial, mixture prior": lambda k, x, e: ({"p": mixture_prior}, Binomial(k, 6, "p")),
        "Poisson with exposures": lambda k, x, e: ({"r": gamma}, Poisson(k, "r", e)),
        "Poisson, cut far in the tail": lambda k, x, e: ({"r": (0, 1)}, Poisson(k, "r")),
        "Poisson, Jeffreys prior": lambda k, x, e: (
            {"r": (0, 99)},
            likelihood := Poisson(k, "r"),
            mb.jeffreys(likelihood),
        ),
        "gamma": lambda k, x, e: ({"r": gamma}, Gamma(x, 3, "r")),
        "exponential": lambda k, x, e: ({"r": gamma}, Exponential(x, "r")),
        "normal mean": lambda k, x, e: ({"m": normal}, Normal(x, "m", e)),
        "normal mean and variance": lambda k, x, e: ({("m", "v"): joint_prior}, Normal(x, "m", variance="v")),
        "straight line": lambda k, x, e: (line, Normal(x, mb.LinearMean(np.vander(e, 2), ["a", "b"]), 1)),
        "multinomial of 7": lambda k, x, e: (dirichlet_priors, Multinomial(np.bincount(k, minlength=7), "p")),
    }
    solutions = {label: partial(summarize_exact, declare_model) for label, declare_model in models.items()}
    plots = {
        f"`mb.{plot.__name__}`": lambda p, plot=plot: render_png(plot(p))
        for plot in (mb.plot_update, mb.plot_accumulation)
    }
    print_scaling_table(
        "Data in an exact model",
        (10, 10**6, 10**7),
        (simulate_data, solutions),
        (lambda size: mb.sample(mb.Model({"r": gamma}, Poisson(simulate_data(size)[0], "r"))), plots),
    )


def measure_single():
    gaussian = mb.Model(dict.fromkeys("abcde", (-9, 9)), lambda theta: -0.5 * theta @ theta)
    build_ten_parameters, model = partial(build_correlated_posterior, 100_000), lambda: build_line_posterior().model
    calls = {
        "`corner` of 100,000 draws of 10": (lambda p: render_png(p.corner()), build_ten_parameters),
        "`corner.corner` of the same": (
            lambda p: render_png(corner.corner(np.array(p.points), labels=list(p.names))),
            build_ten_parameters,
        ),
        "`corner` of a million draws of 25": (
            lambda p: render_png(p.corner()),
            partial(build_correlated_posterior, 10**6, 25),
        ),
        "`mb.sample` of a Gaussian in 5": (partial(mb.sample, **SAMPLE_OPTIONS), lambda: gaussian),
        "the same with `ess=40_000`": (partial(mb.sample, ess=40_000, **SAMPLE_OPTIONS), lambda: gaussian),
        "`mb.calibrate` of a line, 100 fits": (partial(mb.calibrate, **SAMPLE_OPTIONS), model),
        "a comparison's `plot`": (
            lambda c: render_png(c.plot()),
            lambda: mb.compare(build_line_posterior(), build_line_posterior()),
        ),
    }
    render_png(build_line_posterior().corner())  # imports
    print_heading("Call", "Time")
    for label, (call, prepare) in calls.items():
        print_row(label, measure_milliseconds(call, prepare))


if __name__ == "__main__":
    matplotlib.use("agg")
    warnings.simplefilter("ignore", mb.ConvergenceWarning)
    sections = {
        section.__name__.removeprefix("measure_"): section
        for section in (measure_imports, measure_draws, measure_data, measure_exact, measure_single)
    }
    with TEMPORARY_DIRECTORY:
        for name in sys.argv[1:] or sections:
            sections[name]()
