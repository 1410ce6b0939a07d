"""Hierarchical models whose posteriors are known from a grid over two global parameters.

At each grid point, the latent variables are integrated out in closed form or on a grid of their own.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

import mcbayes as mb
from mcbayes.likelihoods import Normal, Poisson, StudentT

LEVELS = np.array([0.01, 0.05, 0.16, 0.5, 0.84, 0.975])
CELL_COUNT = 60
NORMAL_POPULATION = mb.Conditional(stats.norm, loc="mu", scale="tau")
MU_PRIOR, TAU_PRIOR = stats.norm(0, 5), stats.halfnorm(scale=2)
SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@dataclass(frozen=True)
class Case:
    """`integrate(a, b)` gives the log marginal likelihood at arrays of the two `ranges`, and the latent means."""

    model: mb.Model
    ranges: dict[str, tuple[float, float]]
    integrate: Callable
    latent_name: str = "z"
    has_evidence: bool = True


@dataclass(frozen=True)
class Reference:
    quantiles: dict[str, np.ndarray]
    latent_means: np.ndarray
    log_evidence: float


def compute_reference(case, cell_count=CELL_COUNT):
    """Narrow the ranges to the posterior, and apply the midpoint rule."""
    ranges, priors = list(case.ranges.values()), [case.model.priors[name] for name in case.ranges]
    for count in (24, 24, cell_count):
        edges = [np.linspace(*each, count + 1) for each in ranges]
        first, second = (each.ravel() for each in np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij"))
        with np.errstate(all="ignore"):
            log_likelihood, means = case.integrate(first, second)
        log_density = (log_likelihood + priors[0].logpdf(first) + priors[1].logpdf(second)).reshape(count, count)
        weights = special.softmax(log_density)
        marginals = weights.sum(axis=1), weights.sum(axis=0)
        kept = [np.flatnonzero(marginal > 1e-6) for marginal in marginals]
        ranges = [(e[max(k[0] - 1, 0)], e[min(k[-1] + 2, count)]) for e, k in zip(edges, kept, strict=True)]
    quantiles = [np.interp(LEVELS, np.r_[0, np.cumsum(m)], e) for m, e in zip(marginals, edges, strict=True)]
    log_evidence = special.logsumexp(log_density) + sum(np.log(e[1] - e[0]) for e in edges)
    return Reference(
        dict(zip(case.ranges, quantiles, strict=True)), weights.ravel() @ np.nan_to_num(means), log_evidence
    )


def compute_max_z_score(posterior, case, reference):
    """Return the largest error of a global quantile or a latent mean, in Monte Carlo errors."""
    ess = posterior.diagnostics.ess
    fractions = [(posterior[name][:, None] < each).mean(axis=0) for name, each in reference.quantiles.items()]
    quantile_scores = (fractions - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / ess)
    latent = posterior[case.latent_name]
    mean_scores = (
        (latent.mean(axis=0) - reference.latent_means) / (latent.std(axis=0) + 1 / np.sqrt(ess)) * np.sqrt(ess)
    )
    return max(np.abs(quantile_scores).max(), np.abs(mean_scores).max())


def integrate_on_grid(grid, log_likelihoods, compute_log_population):
    """Return `Case.integrate` for the groups' `log_likelihoods` on a uniform `grid`, shape (groups, grid)."""
    peaks = log_likelihoods.max(axis=1)
    likelihoods = np.exp(log_likelihoods - peaks[:, None])

    def integrate(first, second):
        population = special.softmax(compute_log_population(grid, first[:, None], second[:, None]), axis=1)
        integrals = np.nan_to_num(population @ likelihoods.T)
        return np.log(integrals).sum(axis=1) + peaks.sum(), population @ (likelihoods * grid).T / integrals

    return integrate


def integrate_linear_model(y, build_terms, columns):
    """Return `Case.integrate` for y = A w + noise, where `build_terms` gives A, the noise's sd and the prior of w."""

    def integrate(first, second):
        log_likelihoods, means = [], []
        for values in zip(first, second, strict=True):
            design, sd, covariance = build_terms(*values)
            total = design @ covariance @ design.T + np.diag(np.broadcast_to(sd, y.shape) ** 2)
            solved = np.linalg.solve(total, y)
            log_likelihoods.append(-0.5 * (y @ solved + np.linalg.slogdet(2 * np.pi * total)[1]))
            means.append((covariance @ (design.T @ solved))[columns])
        return np.array(log_likelihoods), np.array(means)

    return integrate


def build_normal_case(y, sd, tau_prior=TAU_PRIOR, ranges=((-10, 10), (0, 10))):
    def integrate(mu, tau):
        mu, variance = mu[:, None], tau[:, None] ** 2
        log_likelihood = stats.norm.logpdf(y, mu, np.sqrt(variance + sd**2)).sum(axis=1)
        return log_likelihood, mu + (y - mu) * variance / (variance + sd**2)

    parameters = {"mu": MU_PRIOR, "tau": tau_prior, "z": mb.Parameter(NORMAL_POPULATION, size=len(y))}
    return Case(
        mb.Model(parameters, Normal(y, mean="z", sd=sd)), dict(zip(("mu", "tau"), ranges, strict=True)), integrate
    )


def build_eight_schools():
    return build_normal_case(SCHOOL_EFFECTS, SCHOOL_ERRORS, stats.halfcauchy(scale=5), ((-25, 30), (0, 120)))


def build_weak_groups(group_count=100):
    rng = np.random.default_rng(1)
    sd = rng.uniform(1, 3, group_count)
    return build_normal_case(rng.normal(rng.normal(1, 0.4, group_count), sd), sd)


def build_sum_of_unequal_groups():
    """Counts and heavy-tailed measurements of the same objects, in shuffled order. Some have no data."""
    rng = np.random.default_rng(2)
    truth, grid = rng.normal(0.5, 0.8, 40), np.linspace(-8, 8, 1601)
    count_index, index = rng.integers(0, 30, 25), rng.choice(40, 120, p=rng.dirichlet(np.full(40, 0.5)))
    counts, y = rng.poisson(np.exp(truth[count_index])), truth[index] + 0.5 * rng.standard_t(3, 120)
    table = np.zeros((40, len(grid)))
    np.add.at(table, count_index, stats.poisson.logpmf(counts[:, None], np.exp(grid)))
    np.add.at(table, index, stats.t.logpdf(y[:, None], 3, grid, 0.5))
    likelihood = Poisson(counts, rate=lambda z: np.exp(z[count_index])) + StudentT(
        y, mean=lambda z: z[index], sd=0.5, dof=3
    )
    model = mb.Model({"mu": MU_PRIOR, "tau": TAU_PRIOR, "z": mb.Parameter(NORMAL_POPULATION, size=40)}, likelihood)
    return Case(model, {"mu": (-2, 3), "tau": (0, 3)}, integrate_on_grid(grid, table, stats.norm.logpdf))


def build_gamma_population():
    """Skewed conditionals that pile up at a bound."""
    rng = np.random.default_rng(3)
    exposure = rng.uniform(0.5, 6, 60)
    counts = rng.poisson(exposure * rng.gamma(0.8, 1.5, 60))

    def integrate(shape, scale):
        shape, scale = shape[:, None], scale[:, None]
        log_likelihood = stats.nbinom.logpmf(counts, shape, 1 / (1 + exposure * scale)).sum(axis=1)
        return log_likelihood, (shape + counts) / (exposure + 1 / scale)

    population = mb.Parameter(mb.Conditional(stats.gamma, a="shape", scale="scale"), size=60)
    parameters = {"shape": stats.expon(scale=2), "scale": stats.halfcauchy(scale=2), "z": population}
    model = mb.Model(parameters, Poisson(counts, rate="z", exposure=exposure))
    return Case(model, {"shape": (0, 5), "scale": (0, 10)}, integrate)


def build_grid_case(y, sd, population, compute_log_population, transform=lambda z: z):
    grid = np.linspace(-25, 25, 5001)
    parameters = {"mu": MU_PRIOR, "tau": TAU_PRIOR, "z": mb.Parameter(population, size=len(y))}
    model = mb.Model(parameters, Normal(y, mean=transform, sd=sd))
    table = stats.norm.logpdf(y[:, None], transform(grid), sd)
    return Case(model, {"mu": (-4, 4), "tau": (0, 5)}, integrate_on_grid(grid, table, compute_log_population))


def build_student_population():
    rng = np.random.default_rng(4)
    y = rng.normal(0.6 * rng.standard_t(3, 80), 0.7)
    population = mb.Conditional(stats.t, df=3, loc="mu", scale="tau")
    return build_grid_case(y, 0.7, population, lambda z, mu, tau: stats.t.logpdf(z, 3, mu, tau))


def build_bimodal_groups():
    """Each datum gives z only up to a reflection about its own axis, with narrow modes."""
    rng = np.random.default_rng(5)
    axes = rng.uniform(-2, 2, 60)
    y = rng.normal(np.abs(rng.normal(0.5, 1, 60) - axes), 0.05)
    grid = np.linspace(-10, 10, 4001)
    parameters = {"mu": MU_PRIOR, "tau": TAU_PRIOR, "z": mb.Parameter(NORMAL_POPULATION, size=60)}
    model = mb.Model(parameters, Normal(y, mean=lambda z: np.abs(z - axes), sd=0.05))
    table = stats.norm.logpdf(y[:, None], np.abs(grid - axes[:, None]), 0.05)
    return Case(model, {"mu": (-4, 4), "tau": (0, 5)}, integrate_on_grid(grid, table, stats.norm.logpdf))


def build_uniform_population():
    """The support of each latent variable moves with the global parameters."""
    rng = np.random.default_rng(6)
    y = rng.normal(rng.uniform(-1, 1.5, 40), 0.5)

    def integrate(mu, tau):
        low, high = (mu[:, None] - y) / 0.5, ((mu + tau)[:, None] - y) / 0.5
        masses = stats.norm.cdf(high) - stats.norm.cdf(low)
        return np.log(masses / tau[:, None]).sum(axis=1), y + 0.5 * (
            stats.norm.pdf(low) - stats.norm.pdf(high)
        ) / masses

    population = mb.Parameter(mb.Conditional(stats.uniform, loc="mu", scale="tau"), size=40)
    model = mb.Model({"mu": MU_PRIOR, "tau": TAU_PRIOR, "z": population}, Normal(y, mean="z", sd=0.5))
    return Case(model, {"mu": (-3, 1), "tau": (0, 5)}, integrate)


def build_truncated_population():
    """Nonnegative quantities, many of which are within their errors of 0."""
    rng = np.random.default_rng(12)
    y, grid = rng.normal(np.abs(rng.normal(0.5, 1, 80)), 0.4), np.arange(0.0025, 8, 0.005)
    population = mb.Conditional(stats.truncnorm, a=lambda mu, tau: -mu / tau, b=np.inf, loc="mu", scale="tau")
    parameters = {"mu": stats.norm(0, 1), "tau": TAU_PRIOR, "z": mb.Parameter(population, size=80)}
    integrate = integrate_on_grid(grid, stats.norm.logpdf(y[:, None], grid, 0.4), stats.norm.logpdf)
    return Case(mb.Model(parameters, Normal(y, mean="z", sd=0.4)), {"mu": (-5, 3), "tau": (0, 4)}, integrate)


def build_power_law_population():
    """Fluxes above an unknown threshold, with errors from far below to above it."""
    rng = np.random.default_rng(13)
    sd, levels = np.geomspace(0.1, 1.5, 60), (np.arange(600) + 0.5) / 600
    y = rng.normal(2 * (1 + rng.pareto(3, 60)), sd)

    def integrate(index, threshold):
        log_likelihoods, means = [], []
        for power, low in zip(index, threshold, strict=True):
            start = np.maximum(y - 6 * sd, low)[:, None]
            width = 12 * sd[:, None]
            z = start + width * levels**2
            weights = np.exp(-0.5 * ((z - y[:, None]) / sd[:, None]) ** 2 - (power + 1) * np.log(z / low)) * levels
            log_likelihoods.append(np.log(24 * power / low * weights.mean(axis=1) / np.sqrt(2 * np.pi)).sum())
            means.append((weights * z).sum(axis=1) / weights.sum(axis=1))
        return np.array(log_likelihoods), np.array(means)

    population = mb.Parameter(mb.Conditional(stats.pareto, b="index", scale="threshold"), size=60)
    parameters = {"index": stats.lognorm(0.7, scale=2), "threshold": stats.halfnorm(scale=3), "z": population}
    return Case(mb.Model(parameters, Normal(y, mean="z", sd=sd)), {"index": (1, 8), "threshold": (1, 3)}, integrate)


def build_exponential_case(is_counted):
    """A population whose density is highest at its fixed bound, seen through counts or Gaussian errors."""
    rng = np.random.default_rng(14)
    truth, grid = rng.exponential(1, 80), np.arange(0.002, 14, 0.004)
    if is_counted:
        counts = rng.poisson(3 * truth + 0.1)
        likelihood = Poisson(counts, rate=lambda z: 3 * z + 0.1)
        table = stats.poisson.logpmf(counts[:, None], 3 * grid + 0.1)
    else:
        y = rng.normal(truth, 0.3)
        likelihood, table = Normal(y, mean="z", sd=0.3), stats.norm.logpdf(y[:, None], grid, 0.3)
    population = mb.Parameter(mb.Conditional(stats.expon, scale=lambda mu, tau: tau * np.exp(mu)), size=80)
    parameters = {"mu": stats.norm(0, 0.2), "tau": TAU_PRIOR, "z": population}
    integrate = integrate_on_grid(grid, table, lambda z, mu, tau: -z / (tau * np.exp(mu)))
    return Case(mb.Model(parameters, likelihood), {"mu": (-1.2, 1.2), "tau": (0, 4)}, integrate)


def build_exponential_counts():
    return build_exponential_case(is_counted=True)


def build_exponential_measurements():
    return build_exponential_case(is_counted=False)


def build_crossed_case(rows, columns, sd):
    """Each datum has the effects of one row and of one column, so a constant can move between the two vectors."""
    rng, row_count, column_count = np.random.default_rng(15), rows.max() + 1, columns.max() + 1
    y = rng.normal(rng.normal(1, 1, row_count)[rows] + rng.normal(0, 0.5, column_count)[columns], sd)
    parameters = {"mu": MU_PRIOR, "tau": TAU_PRIOR, "column_sd": TAU_PRIOR}
    parameters["z"] = mb.Parameter(NORMAL_POPULATION, size=row_count)
    parameters["offset"] = mb.Parameter(mb.Conditional(stats.norm, scale="column_sd"), size=column_count)
    model = mb.Model(parameters, Normal(y, mean=lambda z, offset: z[rows] + offset[columns], sd=sd))
    design = np.hstack([np.eye(row_count)[rows], np.eye(column_count)[columns]]) / sd
    information, projection = design.T @ design, design.T @ y / sd

    def integrate(tau, column_sd):
        log_likelihoods, means = [], []
        for first, second in zip(tau, column_sd, strict=True):
            covariance = linalg.block_diag(25 + first**2 * np.eye(row_count), second**2 * np.eye(column_count))
            factors = linalg.lu_factor(np.eye(len(covariance)) + covariance @ information)
            mean = linalg.lu_solve(factors, covariance @ projection)
            log_likelihoods.append(0.5 * (projection @ mean - np.log(np.abs(np.diag(factors[0]))).sum()))
            means.append(mean[:row_count])
        return np.array(log_likelihoods) + stats.norm.logpdf(y, 0, sd).sum(), np.array(means)

    return Case(model, {"tau": (0, 4), "column_sd": (0, 2.5)}, integrate, has_evidence=False)


def build_crossed_effects(sd=0.3):
    rng = np.random.default_rng(16)
    return build_crossed_case(rng.permutation(np.arange(400) % 60), rng.integers(0, 25, 400), sd)


def build_weak_crossed_effects():
    return build_crossed_effects(sd=3)


def build_overlapping_exposures():
    """Each source is in three consecutive exposures, so the calibration can drift slowly along the survey."""
    rows = np.repeat(np.arange(66), 3)
    return build_crossed_case(rows, rows // 3 + np.arange(198) % 3, 0.05)


def build_indicators():
    """One integer per datum says whether it contains a signal."""
    rng = np.random.default_rng(7)
    y = rng.normal(3 * (rng.random(50) < 0.3))

    def integrate(fraction, signal):
        present = fraction[:, None] * stats.norm.pdf(y, signal[:, None])
        total = present + (1 - fraction[:, None]) * stats.norm.pdf(y)
        return np.log(total).sum(axis=1), present / total

    population = mb.Parameter(mb.Conditional(stats.bernoulli, p="fraction"), size=50)
    parameters = {"fraction": stats.beta(1, 1), "signal": stats.halfnorm(scale=5), "z": population}
    model = mb.Model(parameters, Normal(y, mean=lambda z, signal: z * signal, sd=1))
    return Case(model, {"fraction": (0, 1), "signal": (0, 8)}, integrate)


def build_global_regression():
    """A shared intercept, slope and noise level, with an offset per group."""
    rng = np.random.default_rng(8)
    index, x = rng.integers(0, 30, 90), rng.uniform(5, 8, 90)
    y = rng.normal(2 - 0.7 * x + rng.normal(0, 0.8, 30)[index], 0.4)
    parameters = {"a": MU_PRIOR, "b": MU_PRIOR, "sigma": TAU_PRIOR, "tau": TAU_PRIOR}
    parameters["z"] = mb.Parameter(mb.Conditional(stats.norm, scale="tau"), size=30)
    model = mb.Model(parameters, Normal(y, mean=lambda a, b, z: a + b * x + z[index], sd="sigma"))
    design = np.column_stack([np.eye(30)[index], np.ones(90), x])

    def build_terms(sigma, tau):
        return design, sigma, np.diag(np.r_[np.full(30, tau**2), 25, 25])

    return Case(model, {"sigma": (0, 1.5), "tau": (0, 3)}, integrate_linear_model(y, build_terms, slice(30)))


def build_slopes_and_intercepts():
    """Two correlated latent variables per group."""
    rng = np.random.default_rng(9)
    index, x = np.repeat(np.arange(20), 4), rng.uniform(1, 3, 80)
    y = rng.normal(rng.normal(1, 0.8, 20)[index] + rng.normal(-1, 0.3, 20)[index] * x, 0.3)
    parameters = {"mu": MU_PRIOR, "tau": TAU_PRIOR, "z": mb.Parameter(NORMAL_POPULATION, size=20)}
    parameters |= {"mean_slope": MU_PRIOR, "slope_sd": TAU_PRIOR}
    parameters["slope"] = mb.Parameter(mb.Conditional(stats.norm, loc="mean_slope", scale="slope_sd"), size=20)
    model = mb.Model(parameters, Normal(y, mean=lambda z, slope: z[index] + slope[index] * x, sd=0.3))
    design = np.hstack([np.eye(20)[index], np.eye(20)[index] * x[:, None]])

    def build_terms(tau, slope_sd):
        return (
            design,
            0.3,
            np.kron(np.diag([tau**2, slope_sd**2]), np.eye(20)) + np.kron(25 * np.eye(2), np.ones((20, 20))),
        )

    return Case(model, {"tau": (0, 3), "slope_sd": (0, 2)}, integrate_linear_model(y, build_terms, slice(20)))


def build_nested_levels():
    """Objects within clusters. The scatter within a cluster is unresolved, so the lower level is a funnel."""
    rng = np.random.default_rng(10)
    cluster_index = rng.integers(0, 12, 80)
    y = rng.normal(rng.normal(rng.normal(1, 1, 12)[cluster_index], 0.3), 1)
    member_prior = mb.Conditional(stats.norm, loc=lambda z: z[cluster_index], scale="scatter")
    parameters = {"member": mb.Parameter(member_prior, size=80), "z": mb.Parameter(NORMAL_POPULATION, size=12)}
    parameters |= {"mu": MU_PRIOR, "tau": TAU_PRIOR, "scatter": TAU_PRIOR}
    model = mb.Model(parameters, Normal(y, mean="member", sd=1))

    def build_terms(tau, scatter):
        return np.eye(12)[cluster_index], np.hypot(1, scatter), 25 + tau**2 * np.eye(12)

    return Case(model, {"tau": (0, 5), "scatter": (0, 2)}, integrate_linear_model(y, build_terms, slice(12)))


def build_errors_in_variables():
    """A true x and a true y per object, with intrinsic scatter about a line."""
    rng = np.random.default_rng(11)
    true_x = rng.normal(0, 2, 50)
    x, y = rng.normal(true_x, 0.6), rng.normal(rng.normal(1.5 * true_x, 0.5), 0.8)

    def integrate(slope, scatter):
        slope, variance = slope[:, None], scatter[:, None] ** 2 + 0.8**2
        x_variance = 1 / (1 / 4 + 1 / 0.36)
        x_mean, y_variance = x * x_variance / 0.36, variance + slope**2 * x_variance
        terms = stats.norm.logpdf(x, 0, np.sqrt(4.36)) + stats.norm.logpdf(y, slope * x_mean, np.sqrt(y_variance))
        return terms.sum(axis=1), x_mean + slope * x_variance * (y - slope * x_mean) / y_variance

    parameters = {"slope": MU_PRIOR, "scatter": TAU_PRIOR, "z": mb.Parameter(stats.norm(0, 2), size=50)}
    parameters["true_y"] = mb.Parameter(
        mb.Conditional(stats.norm, loc=lambda slope, z: slope * z, scale="scatter"), size=50
    )
    model = mb.Model(parameters, Normal(x, mean="z", sd=0.6) + Normal(y, mean="true_y", sd=0.8))
    return Case(model, {"slope": (0, 3), "scatter": (0, 3)}, integrate)


CASES = {
    name.removeprefix("build_"): build
    for name, build in list(globals().items())
    if name.startswith("build_") and not name.endswith("_case")
}
