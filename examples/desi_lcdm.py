"""Flat ΛCDM from DESI's DR2 distances. Published: Ωm = 0.2975 ± 0.0086 and h·rd = 101.54 ± 0.73 Mpc."""

from desi_data import COVARIANCE, MEASURED, compute_distances

import mcbayes as mb

parameters = {
    "omega_m": mb.Parameter((0.01, 0.99), label=r"$\Omega_\mathrm{m}$"),
    "h_rd": mb.Parameter((10, 1000), label=r"$h\,r_\mathrm{d}$", unit="Mpc"),
}
likelihood = mb.likelihoods.Normal(MEASURED, mean=compute_distances, cov=COVARIANCE)
posterior = mb.sample(mb.Model(parameters, likelihood), seed=1)
print(posterior)
posterior.corner().savefig("desi_lcdm.png")
print("The corner plot is in desi_lcdm.png.")
