"""A line through simulated points with errors in x and y, some of which are outliers."""

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes.plots import style


def compute_line(x, slope, intercept):
    return slope * x + intercept


rng = np.random.default_rng(1)
true_x = rng.uniform(0, 10, 40)
x_sd, y_sd = rng.uniform(0.2, 0.5, 40), rng.uniform(0.4, 1, 40)
x, y = rng.normal(true_x, x_sd), rng.normal(compute_line(true_x, 2, 1), y_sd)
y[:7] = rng.normal(10, 8, 7)

priors = {"slope": (-10, 10), "intercept": (-20, 20)}
naive = mb.fit(compute_line, x, y, y_sd, priors, seed=1)

inliers = mb.likelihoods.NormalXY(x, y, compute_line, x_sd, y_sd)
likelihood = mb.likelihoods.Outliers(inliers, stats.norm(10, 10), fraction="fraction")
robust = mb.sample(mb.Model({**priors, "fraction": (0, 1)}, likelihood), seed=1)
print("Truth: slope 2, intercept 1", "Errors in y alone:", naive, "Outliers and both errors:", robust, sep="\n\n")


@style.styled
def plot_fits():
    figure, ((axes,),) = style.figure(size=(4.8, 3.2))
    grid = np.linspace(-0.5, 10.5, 50)
    for label, posterior, color in (
        ("errors in y alone", naive, style.COLORS[1]),
        ("outliers and both errors", robust, style.COLORS[0]),
    ):
        axes.fill_between(
            grid, *mb.predict(posterior, grid).band(0.95), color=color, alpha=0.4, linewidth=0, label=label
        )
    axes.plot(grid, compute_line(grid, 2, 1), "k--", linewidth=0.8, label="truth")
    axes.errorbar(x, y, y_sd, x_sd, fmt="none", color="grey", linewidth=0.7)
    outlier_probability = likelihood.probability({name: robust[name] for name in robust.names}).mean(axis=0)
    points = axes.scatter(
        x, y, 14, outlier_probability, cmap="gray", vmin=0, vmax=1, edgecolors=style.INK, linewidths=0.6, zorder=3
    )
    figure.colorbar(points, label="probability of being an outlier")
    axes.set(xlabel="x", ylabel="y", title="95% credible bands")
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig("robust_line.png")


plot_fits()
