"""Compare ΛCDM with wCDM on DESI's distances, by Bayes factor and in a corner plot."""

from desi_data import COVARIANCE, MEASURED, compute_distances

import mcbayes as mb

# `compute_distances` has the default w=-1, so it receives w only from a model that declares it.
likelihood = mb.likelihoods.Normal(MEASURED, mean=compute_distances, cov=COVARIANCE)
shared_priors = {
    "omega_m": mb.Parameter((0.01, 0.99), label=r"$\Omega_\mathrm{m}$"),
    "h_rd": mb.Parameter((10, 1000), label=r"$h\,r_\mathrm{d}$", unit="Mpc"),
}
models = {"wCDM": {**shared_priors, "w": mb.Parameter((-3, 1), label="$w$")}, "ΛCDM": shared_priors}
fits = {name: mb.sample(mb.Model(parameters, likelihood), seed=1) for name, parameters in models.items()}

for name, posterior in fits.items():
    print(name, posterior, sep="\n", end="\n\n")
print(mb.rank_models(fits))  # the Bayes factor grows with the width of the prior on w

mb.corner(fits, ["omega_m", "h_rd", "w"]).savefig("dark_energy.png")
