"""Regressions on latent basis coefficients, in each form that a user may write."""

import numpy as np
from scipy import interpolate, special, stats

import mcbayes as mb

X = np.sort(np.random.default_rng(0).random(133))
NOISE = np.random.default_rng(1).normal(size=len(X))
# A crash test: a quiet start, a deep dip with large scatter, and a rebound.
CURVE = -120 * np.exp(-0.5 * ((X - 0.35) / 0.07) ** 2) + 40 * np.exp(-0.5 * ((X - 0.55) / 0.07) ** 2)
NOISE_SD = 1.5 + special.expit((X - 0.22) / 0.02) * (8 + 20 * np.exp(-0.5 * ((X - 0.45) / 0.2) ** 2))
HOMOSCEDASTIC_Y, HETEROSCEDASTIC_Y = CURVE + 15 * NOISE, CURVE + NOISE_SD * NOISE


class GaussianProcessBasis:
    """The Hilbert-space approximation of a squared-exponential kernel on [-1, 2] (Solin & Särkkä 2020)."""

    def __init__(self, size, amplitude_scale):
        self.frequencies = np.pi * np.arange(1, size + 1) / 3
        self.matrix = np.sin(np.outer(self.frequencies, X + 1)) / np.sqrt(1.5)
        self.priors = {"amplitude": stats.halfnorm(scale=amplitude_scale), "length": stats.invgamma(3, scale=0.25)}

    def compute_scales(self, amplitude, length, xp=np):
        return amplitude * xp.sqrt(np.sqrt(2 * np.pi) * length) * xp.exp(-((length * self.frequencies) ** 2) / 4)


class SplineBasis:
    """Cubic B-splines whose second differences are the coefficients, without their linear trends."""

    def __init__(self, size, amplitude_scale):
        knots = np.arange(-3, size + 3) / (size - 1)
        design = interpolate.BSpline.design_matrix(X, knots, 3).toarray()
        self.matrix = (design @ np.linalg.pinv(np.diff(np.eye(size + 2), 2, axis=0))).T
        self.priors = {"amplitude": stats.halfcauchy(scale=amplitude_scale / 5)}

    def compute_scales(self, amplitude, xp=np):
        return amplitude * np.ones(len(self.matrix))


def create_bases(basis_type, is_heteroscedastic):
    """Return the bases of the mean, and of the log of the noise if that varies."""
    return [basis_type(40, 50), basis_type(20, 2)] if is_heteroscedastic else [basis_type(60, 50)]


def compute_curves(bases, theta, is_centered, xp=np):
    """Return the mean, the log of the noise and the coefficients' log-prior, from parameters of shape (..., d).

    They are two intercepts, and then each basis's hyperparameters and coefficients.
    """
    curves, log_prior, offset = [theta[..., :1], theta[..., 1:2]], 0, 2
    for index, basis in enumerate(bases):
        scales = basis.compute_scales(*(theta[..., offset + k, None] for k in range(len(basis.priors))), xp=xp)
        offset += len(basis.priors) + len(basis.matrix)
        values = theta[..., offset - len(basis.matrix) : offset]
        raw, coefficients = (values / scales, values) if is_centered else (values, values * scales)
        log_prior -= xp.sum(raw**2 / 2 + np.log(2 * np.pi) / 2 + (xp.log(scales) if is_centered else 0), axis=-1)
        curves[index] = curves[index] + coefficients @ basis.matrix
    return *curves, log_prior


def list_priors(bases, create_coefficient_prior):
    priors = {"intercept": stats.norm(0, 50), "log_noise": stats.norm(0, 5)}
    for index, basis in enumerate(bases):
        priors |= {f"{name}_{index}": prior for name, prior in basis.priors.items()}
        priors[f"z_{index}"] = mb.Parameter(create_coefficient_prior(index, basis), size=len(basis.matrix))
    return priors


def create_plain_model(bases, is_centered):
    """One function of a flat array, which includes the prior of the coefficients."""
    y = HETEROSCEDASTIC_Y if len(bases) > 1 else HOMOSCEDASTIC_Y

    def compute_log_density(theta):
        mean, log_sd, log_prior = compute_curves(bases, theta, is_centered)
        return log_prior - np.sum(((y - mean) * np.exp(-log_sd)) ** 2 / 2 + log_sd + np.log(2 * np.pi) / 2, axis=-1)

    return mb.Model(list_priors(bases, lambda *_: (-1e4, 1e4)), compute_log_density, vectorized=True)


def create_declared_model(bases, is_centered):
    """`Conditional` vectors or standard normal ones, and a built-in likelihood."""
    mean_basis, noise_basis = bases[0], bases[-1]
    if "length" in mean_basis.priors:
        scales = [
            lambda amplitude_0, length_0: mean_basis.compute_scales(amplitude_0, length_0),
            lambda amplitude_1, length_1: noise_basis.compute_scales(amplitude_1, length_1),
        ]
        compute_mean = lambda intercept, amplitude_0, length_0, z_0: (  # noqa: E731
            intercept + (z_0 * scales[0](amplitude_0, length_0)) @ mean_basis.matrix
        )
        compute_sd = lambda log_noise, amplitude_1, length_1, z_1: np.exp(  # noqa: E731
            log_noise + (z_1 * scales[1](amplitude_1, length_1)) @ noise_basis.matrix
        )
    else:
        scales = ["amplitude_0", "amplitude_1"]
        compute_mean = lambda intercept, amplitude_0, z_0: intercept + amplitude_0 * z_0 @ mean_basis.matrix  # noqa: E731
        compute_sd = lambda log_noise, amplitude_1, z_1: np.exp(log_noise + amplitude_1 * z_1 @ noise_basis.matrix)  # noqa: E731
    if is_centered:
        compute_mean = lambda intercept, z_0: intercept + z_0 @ mean_basis.matrix  # noqa: E731
        compute_sd = lambda log_noise, z_1: np.exp(log_noise + z_1 @ noise_basis.matrix)  # noqa: E731
    priors = list_priors(
        bases, lambda index, _: mb.Conditional(stats.norm, loc=0, scale=scales[index]) if is_centered else stats.norm()
    )
    if len(bases) > 1:
        return mb.Model(priors, mb.likelihoods.Normal(HETEROSCEDASTIC_Y, mean=compute_mean, sd=compute_sd))
    likelihood = mb.likelihoods.Normal(HOMOSCEDASTIC_Y, mean=compute_mean, sd=lambda log_noise: np.exp(log_noise))
    return mb.Model(priors, likelihood)
