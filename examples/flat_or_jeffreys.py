"""One experiment, analysed in θ and in φ = θ². The Jeffreys prior is invariant, and the flat prior is not."""

import numpy as np

import mcbayes as mb
from mcbayes.plots import style

theta_likelihood = mb.likelihoods.Binomial(1, trials=5, p="theta")
phi_likelihood = mb.likelihoods.Binomial(1, trials=5, p=lambda phi: np.sqrt(phi))
theta = np.linspace(0, 1, 401)[1:-1]


@style.styled
def plot_posteriors() -> None:
    figure, (axes,) = style.figure(1, 2, size=(6.4, 2.7), sharey=True)
    for axis, title, prior in zip(axes, ["Flat priors", "Jeffreys priors"], [lambda _: None, mb.jeffreys], strict=True):
        theta_marginal = mb.sample(mb.Model({"theta": (0, 1)}, theta_likelihood, prior(theta_likelihood))).marginal(
            "theta"
        )  # conjugate
        phi_model = mb.Model({"phi": (0, 1)}, phi_likelihood, prior(phi_likelihood))
        phi = mb.sample(phi_model, method="quadrature", progress=False).marginal("phi")
        print(
            f"{title}: the median of θ is {theta_marginal.ppf(0.5):.5f} from θ, and {np.sqrt(phi.ppf(0.5)):.5f} from φ"
        )

        axis.plot(theta, theta_marginal.pdf(theta), label="fitted in θ")
        axis.plot(theta, phi.pdf(theta**2) * 2 * theta, "--", label="fitted in φ = θ²")
        axis.set(title=title, xlabel="θ", xlim=(0, 1), ylim=(0, 2.7))
    axes[0].set_ylabel("posterior density")
    axes[1].legend()
    figure.savefig("flat_or_jeffreys.png")


plot_posteriors()
