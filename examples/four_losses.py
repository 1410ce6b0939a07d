"""Bayes estimators under four loss functions, for the skewed posterior Gamma(3, 2)."""

import numpy as np

import mcbayes as mb
from mcbayes.plots import style

model = mb.Model({"rate": (0, np.inf)}, mb.likelihoods.Poisson([1, 1], rate="rate"))
rate = mb.sample(model, seed=1).marginal("rate")
LOSSES = {
    "quadratic": mb.losses.Quadratic(),
    "absolute": mb.losses.Absolute(),
    "zero-one, within 0.5": mb.losses.ZeroOne(0.5),
    "linear, under=3, over=1": mb.losses.Linear(over=1, under=3),
}


@style.styled
def plot_losses() -> None:
    figure, ((top,), (bottom,)) = style.figure(2, size=(4.4, 4.3), sharex=True)
    grid = np.linspace(0, 4, 161)
    top.fill_between(grid, rate.pdf(grid), color=style.GREY, alpha=0.25, linewidth=0)
    for (name, loss), color, line_style in zip(LOSSES.items(), style.COLORS, style.LINE_STYLES, strict=False):
        estimate = rate.estimate(loss)
        expected_loss = rate.expected_loss(estimate, loss)
        print(f"{name}: estimate {estimate:.6f}, expected loss {expected_loss:.6f}")
        top.vlines(estimate, 0, rate.pdf(estimate), color=color, linestyle=line_style)
        bottom.plot(grid, [rate.expected_loss(a, loss) for a in grid], color=color, linestyle=line_style, label=name)
        bottom.plot(estimate, expected_loss, "o", color=color, markersize=4)
    top.set(ylabel="posterior density", ylim=(0, None))
    bottom.set(xlabel="rate", ylabel="expected loss", xlim=(0, 4), ylim=(0, 2.5))
    figure.legend(loc="outside lower center", ncols=2)
    figure.savefig("four_losses.png")


plot_losses()
