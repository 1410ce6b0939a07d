"""Cosmological parameters from a simulated galaxy power spectrum, in a few hundred runs of CAMB, which it requires."""

import camb
import numpy as np
from scipy import stats

import mcbayes as mb

WAVENUMBERS = np.linspace(0.01, 0.2, 39)  # h/Mpc
VOLUME, SHOT_NOISE = 2e10, 2000  # (Mpc/h)³
REDSHIFT = 0.5
BARYON_PRIOR = stats.truncnorm(-10, 10, 0.0224, 0.0005)  # bounded, since CAMB raises at a negative density
PARAMETERS = {
    "H0": (50, 90),
    "ombh2": BARYON_PRIOR,
    "omch2": (0.06, 0.2),
    "ns": (0.7, 1.3),
    "bias": (1, 4),
}


def predict_power(H0, ombh2, omch2, ns, bias):
    """Linear theory with massless neutrinos, which is fast enough for an exact fit as a check."""
    settings = camb.set_params(H0=float(H0), ombh2=float(ombh2), omch2=float(omch2), ns=float(ns), mnu=0, WantCls=False)
    settings.set_matter_power(redshifts=[REDSHIFT], kmax=0.2, silent=True)
    interpolator = camb.get_results(settings).get_matter_power_interpolator(nonlinear=False)
    return bias**2 * interpolator.P(REDSHIFT, WAVENUMBERS)


def build_model():
    power = predict_power(H0=67.5, ombh2=0.0224, omch2=0.12, ns=0.965, bias=2)
    mode_counts = VOLUME * WAVENUMBERS**2 * np.gradient(WAVENUMBERS) / (4 * np.pi**2)
    errors = (power + SHOT_NOISE) / np.sqrt(mode_counts)
    observed = np.random.default_rng(0).normal(power, errors)
    return mb.Model(PARAMETERS, mb.likelihoods.Normal(observed, mean=predict_power, sd=errors))


if __name__ == "__main__":
    posterior = mb.sample(build_model(), method="surrogate", seed=1)
    print(posterior)
    posterior.corner().savefig("matter_power.png")
    print("The corner plot is in matter_power.png.")
