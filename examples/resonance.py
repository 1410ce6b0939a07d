"""A resonance over a falling background in a simulated mass spectrum, and an upper limit where there is none."""

import numpy as np

import mcbayes as mb
from mcbayes.plots import style

EDGES = np.linspace(100, 160, 41)  # GeV
WIDTH = 3.0  # the line's full width at half maximum, in GeV


def compute_signal(x, events, mass):
    """Return the Breit-Wigner events per GeV. Binned integrates a function of x over each bin."""
    return events * WIDTH / (2 * np.pi) / ((x - mass) ** 2 + WIDTH**2 / 4)


def compute_background(x, amplitude, decay_scale):
    return amplitude * np.exp(-(x - 130) / decay_scale)


priors = {"events": (0, 1000), "mass": (110, 150), "amplitude": (0, 500), "decay_scale": (5, 200)}
template = mb.likelihoods.Binned(np.zeros(40), EDGES, signal=compute_signal, background=compute_background)
truths = {
    "events": np.array([300, 0]),
    "mass": np.full(2, 125),
    "amplitude": np.full(2, 60),
    "decay_scale": np.full(2, 35),
}
with_signal, without_signal = (template.with_data(counts) for counts in template.simulate(truths, rng=1))

signal_posterior = mb.sample(mb.Model(priors, with_signal), seed=1)
print("With 300 signal events at 125 GeV:", signal_posterior, sep="\n", end="\n\n")

# Without a signal the mass is unidentified, so the limit is conditional on a fixed mass.
null_posterior = mb.sample(mb.Model({**priors, "mass": 125}, without_signal), seed=1)
limit = null_posterior.marginal("events").ppf(0.95)
print(f"With no signal: fewer than {limit:.0f} events at 125 GeV (95% credible, flat prior)")


@style.styled
def plot_results():
    figure, (panels,) = style.figure(1, 3, size=(style.PAGE, 2.4))
    for axes, posterior, title in zip(
        panels, (signal_posterior, null_posterior), ("A resonance", "No resonance"), strict=False
    ):
        data = posterior.model.likelihood
        low, high = mb.predict(posterior).band(0.95)
        axes.stairs(
            high, EDGES, baseline=low, fill=True, color=style.COLORS[0], alpha=0.4, linewidth=0, label="fit, 95% band"
        )
        axes.errorbar(
            data.x,
            data.observed,
            np.sqrt(data.observed),
            fmt="o",
            markersize=2,
            color=style.INK,
            linewidth=0.6,
            label="counts",
        )
        axes.set(title=title, xlabel="mass [GeV]", ylabel="events per bin", ylim=(0, 280))
    panels[1].legend(loc="upper right")
    grid = np.linspace(0, 2 * limit, 200)
    density = null_posterior.marginal("events").pdf(grid)
    panels[2].plot(grid, density, color=style.COLORS[0])
    panels[2].fill_between(grid, density, where=grid <= limit, color=style.COLORS[0], alpha=0.4, linewidth=0)
    panels[2].set(title=f"Under {limit:.0f} events (95%)", xlabel="signal events", ylabel="posterior density")
    panels[2].margins(x=0)
    panels[2].set_ylim(bottom=0)
    figure.savefig("resonance.png")


plot_results()
