"""Curve fits from physics, with bounds as wide as a user who has not thought about them would set."""
# ruff: noqa: E501

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy import cos, exp, pi, sin, sqrt
from scipy.special import erf, erfc, j1, voigt_profile


@dataclass(frozen=True)
class CurveFamily:
    """A model, its true parameters and bounds, and the design of the simulated data."""

    function: Callable[..., np.ndarray]
    true_values: tuple[float, ...]
    bounds: tuple[tuple[float, float], ...]
    x_range: tuple[float, float]
    point_count: int
    sigma: float
    noise_model: str = "known"  # or "unknown", which adds sigma as a parameter, or "poisson", which ignores it


def compute_gaussian(x, center, width):
    return exp(-0.5 * ((x - center) / width) ** 2)


def compute_lorentzian(x, center, width):
    return 1 / (1 + ((x - center) / width) ** 2)


def compute_sinusoid(x, period, phase, amplitude):
    return amplitude * sin(2 * pi * x / period + phase)


def compute_keplerian(x, period, phase, amplitude, eccentricity, omega):
    mean_anomaly = 2 * pi * x / period + phase - omega
    anomaly = mean_anomaly + 0.85 * eccentricity * np.sign(sin(mean_anomaly))
    for _ in range(5):
        anomaly = anomaly - (anomaly - eccentricity * sin(anomaly) - mean_anomaly) / (1 - eccentricity * cos(anomaly))
    true_anomaly = np.arctan2(sqrt(1 - eccentricity**2) * sin(anomaly), cos(anomaly) - eccentricity)
    return amplitude * (cos(true_anomaly + omega) + eccentricity * cos(omega))


def compute_birch_murnaghan(x, energy, modulus, volume, derivative):
    strain = (volume / x) ** (2 / 3) - 1
    return energy + 9 * volume * modulus / 16 * (strain**3 * derivative + strain**2 * (2 - 4 * strain))


def compute_microlensing(x, flux, impact, peak_time, duration, blend):
    separation = np.hypot(impact, (x - peak_time) / duration)
    return flux * (separation**2 + 2) / (separation * sqrt(separation**2 + 4)) + blend


K, M, ANGLE = (-1e3, 1e3), (-1e6, 1e6), (0, 2 * pi)

FAMILIES = {
    "arrhenius": CurveFamily(lambda x, a, b: a * exp(-b / (8.617e-5 * x)), (2e7, 0.55), ((0, 1e12), (0, 10)), (300, 500), 30, 0.5),
    "stretched_exponential": CurveFamily(lambda x, a, b, c, d: a * exp(-((x / b) ** c)) + d, (5, 0.02, 0.6, 1), (K, (0, 1e3), (0, 5), K), (0, 0.2), 80, 0.05),
    "nanosecond_decay": CurveFamily(lambda x, a, b, c: a * exp(-x / b) + c, (900, 4e-9, 30), (M, (0, 1), M), (0, 3e-8), 60, 8),
    "three_decays": CurveFamily(lambda x, a, b, c, d, e, f: a * exp(-x / b) + c * exp(-x / d) + e * exp(-x / f), (50, 0.5, 20, 4, 6, 40), ((0, 1e3), (0.01, 1e3)) * 3, (0, 60), 400, 0.1),
    "hill": CurveFamily(lambda x, a, b, c, d: a * x**c / (b**c + x**c) + d, (80, 0.03, 2.5, 5), (K, (0, 1e3), (0, 20), K), (0, 0.15), 40, 2),
    "fano": CurveFamily(lambda x, a, b, c, d, e: a * (d + (x - b) / c) ** 2 * compute_lorentzian(x, b, c) + e, (2, 60.1, 0.04, -2.7, 1), ((0, 100), (0, 100), (0, 10), (-20, 20), K), (59, 61), 200, 0.3),
    "voigt_line": CurveFamily(lambda x, a, b, c, d, e: a * voigt_profile(x - b, c, d) + e, (40, 6563, 1.5, 0.8, 10), (M, (0, 1e4), (0, 100), (0, 100), K), (6500, 6620), 240, 0.4),
    "three_lines": CurveFamily(lambda x, a, b, c, d, e, f, g, h, i, j: a * compute_gaussian(x, b, c) + d * compute_gaussian(x, e, f) + g * compute_gaussian(x, h, i) + j, (10, 120, 3, 4, 131, 4, 2, 410, 2, 1), ((0, 1e3), (0, 500), (0.1, 100)) * 3 + (K,), (0, 500), 600, 0.3),
    "line_on_power_law": CurveFamily(lambda x, a, b, c, d, e: a * x**-b + c * compute_gaussian(x, d, e), (100, 1.7, 2, 6.4, 0.1), ((0, 1e5), (-10, 10), (0, 1e3), (0, 20), (0.01, 10)), (1, 10), 300, 0.3),
    "driven_resonance": CurveFamily(lambda x, a, b, c: a / sqrt((b**2 - x**2) ** 2 + (c * x) ** 2), (5e4, 440, 6), ((0, 1e9), (0, 1e4), (0, 1e3)), (300, 600), 120, 0.3),
    "cavity_dip": CurveFamily(lambda x, a, b, c, d: a * (1 - d * compute_lorentzian(x, b, c)), (3, 5.123e9, 2e5, 0.6), ((0, 100), (5e9, 6e9), (1e3, 1e9), (0, 1)), (5.12e9, 5.13e9), 200, 0.1),
    "rabi": CurveFamily(lambda x, a, b, c, d: a * sin(b * x / 2) ** 2 * exp(-x / c) + d, (0.9, 31, 3, 0.05), ((0, 10), (0, 500), (0, 1e3), (-1, 1)), (0, 4), 100, 0.06),
    "quadrature_pair": CurveFamily(lambda x, a, b, c, d: a * sin(c * x) + b * cos(c * x) + d, (2, -3, 17.3, 8), (K, K, (0, 100), K), (0, 30), 60, 1),
    "beats": CurveFamily(lambda x, a, b, c, d, e, f: a * sin(2 * pi * b * x + c) + d * sin(2 * pi * e * x + f), (3, 5, 1, 2, 5.3, 4), ((0, 100), (0, 20), ANGLE) * 2, (0, 10), 150, 0.5),
    "chirp": CurveFamily(lambda x, a, b, c, d: a * sin(b * x + c * x**2 + d), (2, 6, 0.8, 1), ((0, 100), (0, 20), (-2, 2), ANGLE), (0, 6), 120, 0.5),
    "single_slit": CurveFamily(lambda x, a, b, c, d: a * np.sinc(b * (x - c)) ** 2 + d, (100, 0.7, 1.2, 3), ((0, 1e5), (0, 100), (-100, 100), K), (-8, 8), 120, 1),
    "airy_form_factor": CurveFamily(lambda x, a, b, c: np.log(a * (2 * j1(b * x) / (b * x)) ** 2 + c), (1e3, 45, 0.5), ((0, 1e6), (1, 1e3), (0, 1e3)), (0.01, 0.4), 150, 0.1),
    "thin_film": CurveFamily(lambda x, a, b, c: a / (1 + b * sin(2 * pi * c / x) ** 2), (0.95, 0.6, 5200), ((0, 10), (0, 100), (0, 1e5)), (400, 800), 200, 0.02),
    "planck": CurveFamily(lambda x, a, b: a / x**5 / np.expm1(1.4388e7 / (x * b)), (3e16, 5800), ((0, 1e20), (1, 1e6)), (300, 2000), 50, 0.3),
    "fermi_edge": CurveFamily(lambda x, a, b, c, d, e: (a + e * (x - 16.8)) / (1 + exp((x - b) / c)) + d, (50, 16.85, 0.004, 2, -40), (K, (0, 100), (0, 10), K, K), (16.7, 16.95), 120, 1),
    "diffusion_profile": CurveFamily(lambda x, a, b, c: a * erfc(x / sqrt(4 * 3600 * b)) + c, (12, 3e-13, 0.4), (K, (0, 1e-3), K), (0, 2e-4), 40, 0.2),
    "knife_edge": CurveFamily(lambda x, a, b, c, d: a * erf((x - b) / c) + d, (-2, 12.4, 0.08, 2), (K, K, (0, 100), K), (11, 14), 70, 0.05),
    "diode": CurveFamily(lambda x, a, b, c: a * np.expm1(x / (0.02585 * b)) + c * x, (2e-9, 1.8, 1e-3), ((0, 1), (0.1, 10), (-1, 1)), (0, 0.75), 60, 5e-5),
    "critical_exponent": CurveFamily(lambda x, a, b, c: a * np.maximum(1 - x / b, 0) ** c, (4, 627, 0.36), ((0, 1e3), (0, 5e3), (0, 5)), (400, 700), 80, 0.05),
    "curie_weiss": CurveFamily(lambda x, a, b, c: a / (x - b) + c, (30, -45, 0.02), (M, K, K), (5, 300), 60, 0.004),
    "birch_murnaghan": CurveFamily(compute_birch_murnaghan, (-10.8, 0.6, 40, 4.2), (K, (0, 100), (1, 1e3), (-20, 20)), (32, 50), 20, 0.002),
    "morse": CurveFamily(lambda x, a, b, c, d: a * (1 - exp(-b * (x - c))) ** 2 + d, (4.7, 1.9, 0.74, -4.7), ((0, 1e3), (0, 100), (0, 100), K), (0.4, 4), 50, 0.05),
    "microlensing": CurveFamily(compute_microlensing, (10, 0.15, 8340, 22, 4), ((0, 1e4), (0, 10), (0, 1e4), (0.1, 1e3), K), (8000, 8700), 200, 0.7),
    "supernova": CurveFamily(lambda x, a, b, c, d, e: a * exp(-(x - b) / c) / (1 + exp(-(x - b) / d)) + e, (100, 55, 30, 4, 2), ((0, 1e5), K, (0.1, 1e3), (0.1, 1e3), K), (0, 200), 70, 2),
    "transit": CurveFamily(lambda x, a, b, c, d: d - a * exp(-(((x - b) / c) ** 4)), (0.01, 17.3, 0.12, 1), ((0, 1), (0, 30), (0.01, 10), (0, 10)), (0, 30), 1000, 0.002),
    "broken_power_law": CurveFamily(lambda x, a, b, c, d: a * np.where(x < b, (x / b) ** c, (x / b) ** d), (20, 30, 0.8, -1.5), ((0, 1e4), (0.1, 1e4), (-10, 10), (-10, 10)), (1, 150), 80, 0.5),
    "eccentric_planet": CurveFamily(lambda x, *p: compute_keplerian(x, *p[:5]) + p[5], (18.4, 2, 15, 0.45, 1, 3), ((1, 1e3), ANGLE, (0, 200), (0, 0.9), ANGLE, K), (0, 500), 60, 2.5),
    "three_periods": CurveFamily(lambda x, *p: sum(compute_sinusoid(x, *p[i : i + 3]) for i in (0, 3, 6)) + p[9], (5.7, 1, 10, 41, 4, 7, 230, 2.5, 5, 3), ((1, 1e3), ANGLE, (0, 100)) * 3 + (K,), (0, 700), 90, 2),
    "muon_precession": CurveFamily(lambda x, a, b, c, d, e, f: a * exp(-x / b) * (1 + c * cos(d * x + e)) + f, (2000, 2.2, 0.2, 8.5, 1, 10), ((0, 1e6), (0, 100), (0, 1), (0, 100), ANGLE, (0, 1e4)), (0, 10), 200, 1, "poisson"),
    "gamma_line": CurveFamily(lambda x, a, b, c, d, e: a * compute_gaussian(x, b, c) + d * exp(-x / e), (60, 662, 6, 200, 300), ((0, 1e5), (0, 2e3), (0.5, 200), (0, 1e5), (1, 1e4)), (50, 1500), 500, 1, "poisson"),
    "two_isotopes": CurveFamily(lambda x, a, b, c, d, e: a * exp(-x / b) + c * exp(-x / d) + e, (900, 35, 130, 200, 10), ((0, 1e6), (0, 1e4)) * 2 + ((0, 1e4),), (0, 900), 60, 1, "poisson"),
    "mossbauer": CurveFamily(lambda x, a, b, c, d, e: a * (1 - b * compute_lorentzian(x, c - d, e) - b * compute_lorentzian(x, c + d, e)), (1e4, 0.1, 0.35, 1.2, 0.15), ((0, 1e7), (0, 0.5), (-20, 20), (0, 20), (0, 10)), (-8, 8), 256, 1, "poisson"),
    "pulsar_counts": CurveFamily(lambda x, a, b, c, d: a * exp(d * cos(2 * pi * x / b + c)), (8, 0.714, 2, 0.7), ((0, 1e3), (0.1, 100), ANGLE, (0, 5)), (0, 30), 150, 1, "poisson"),
    "cepheid": CurveFamily(lambda x, a, b, c, d, e, f: a + b * sin(2 * pi * x / c + d) + e * sin(4 * pi * x / c + f), (14, 0.4, 5.37, 1, 0.15, 3), ((0, 30), (0, 5), (0.5, 500), ANGLE, (0, 5), ANGLE), (0, 200), 60, 0.05, "unknown"),
    "gompertz": CurveFamily(lambda x, a, b, c: a * exp(-b * exp(-c * x)), (340, 12, 0.04), (M, (0, 1e3), (-10, 10)), (0, 150), 40, 6, "unknown"),
    "tauc_edge": CurveFamily(lambda x, a, b, c: a * sqrt(np.maximum(x - b, 0)) + c, (3e4, 1.42, 500), (M, (0, 100), M), (1.2, 1.7), 60, 300, "unknown"),
    "inversion_recovery": CurveFamily(lambda x, a, b, c: np.abs(a * (1 - b * exp(-x / c))), (120, 1.9, 0.8), ((0, 1e4), (0, 10), (0, 1e3)), (0, 5), 30, 2, "unknown"),
    "esr_derivative": CurveFamily(lambda x, a, b, c, d: a * (x - b) / c * compute_lorentzian(x, b, c) ** 2 + d, (-5, 3362, 1.5, 0.1), (K, (0, 1e4), (0, 1e3), K), (3300, 3400), 300, 0.15, "unknown"),
    "shubnikov": CurveFamily(lambda x, a, b, c, d, e, f: a * exp(-b / x) * cos(2 * pi * c / x + d) + e + f * x, (8, 6, 85, 2, 100, 1.5), ((0, 1e3), (0, 100), (0, 1e3), ANGLE, K, K), (3, 12), 300, 0.2),
    "double_slit": CurveFamily(lambda x, a, b, c, d, e: a * (np.sinc(b * (x - d)) * cos(pi * c * (x - d))) ** 2 + e, (50, 0.2, 1.1, 0.4, 2), ((0, 1e4), (0, 10), (0, 20), (-20, 20), K), (-10, 10), 300, 1),
    "sersic": CurveFamily(lambda x, a, b, c, d: a * exp(-(2 * c - 1 / 3) * ((x / b) ** (1 / c) - 1)) + d, (20, 12, 3, 5), ((0, 1e5), (0.1, 1e3), (0.3, 10), K), (1, 80), 80, 1),
    "debye_relaxation": CurveFamily(lambda x, a, b, c, d, e: a / (1 + (10**x * b) ** 2) + c / (1 + (10**x * d) ** 2) + e, (40, 1e-3, 15, 2e-7, 3), ((0, 1e3), (0, 10)) * 2 + ((0, 100),), (0, 9), 70, 0.4),
    "langevin": CurveFamily(lambda x, a, b, c: a * (1 / np.tanh(b * x) - 1 / (b * x)) + c * x, (2e-4, 3e-3, -4e-9), ((-1, 1), (1e-6, 10), (-1, 1)), (50, 1e4), 50, 2e-6),
    "pulse_shape": CurveFamily(lambda x, a, b, c, d, e: a * exp(-(x - b) / c) * erfc(-(x - b) / d) + e, (-0.3, 2.1e-7, 4e-8, 5e-9, 0.01), ((-10, 10), (0, 1e-5), (1e-10, 1e-3), (1e-10, 1e-3), (-1, 1)), (0, 5e-7), 250, 0.01),
    "rotation_curve": CurveFamily(lambda x, a, b, c, d: sqrt(a * x**2 / (x**2 + b**2) ** 1.5 + c**2 * (1 - d / x * np.arctan(x / d))), (2e5, 3, 180, 8), ((0, 1e9), (0, 1e3), (0, 1e4), (0.01, 1e3)), (0.3, 40), 50, 3),
    "vogel_fulcher": CurveFamily(lambda x, a, b, c: a + b / (x - c), (-4, 1800, 160), ((-100, 100), (0, 1e5), (0, 1e3)), (220, 420), 30, 0.1),
    "varshni": CurveFamily(lambda x, a, b, c: a - b * x**2 / (x + c), (1.519, 5.4e-4, 204), ((0, 10), (-1, 1), (0, 1e4)), (5, 300), 30, 5e-4),
    "schottky": CurveFamily(lambda x, a, b, c: a * (b / x) ** 2 / np.cosh(b / (2 * x)) ** 2 + c * x**3, (2, 4.5, 1e-3), (K, (0, 1e3), (-10, 10)), (0.4, 15), 60, 0.05),
    "ramsey": CurveFamily(lambda x, a, b, c, d, e: a * exp(-((x / b) ** 2)) * cos(2 * pi * c * x + d) + e, (0.45, 8e-6, 1.3e6, 0.3, 0.5), ((-1, 1), (0, 1e-3), (0, 1e7), (-pi, pi), (-1, 1)), (0, 2e-5), 150, 0.05),
    "zeeman_triplet": CurveFamily(lambda x, a, b, c, d, e: a * (2 * compute_gaussian(x, b, c) + compute_gaussian(x, b - d, c) + compute_gaussian(x, b + d, c)) + e, (40, 643.85, 0.01, 0.06, 20), ((0, 1e4), (600, 700), (1e-3, 10), (0, 10), (0, 1e3)), (643.5, 644.2), 200, 1, "poisson"),
    "oscillation_dip": CurveFamily(lambda x, a, b, c: a * (1 - b * sin(1.267 * c * 810 / x) ** 2), (120, 0.95, 2.5e-3), ((0, 1e4), (0, 1), (0, 0.1)), (0.5, 5), 50, 1, "poisson"),
    "two_steps": CurveFamily(lambda x, a, b, c, d, e, f, g: a * np.tanh((x - b) / c) + d * np.tanh((x - e) / f) + g, (-3, 420, 8, -1, 710, 20, 10), ((-100, 100), (0, 2e3), (0.1, 500)) * 2 + (K,), (300, 900), 150, 0.1, "unknown"),
    "woods_saxon": CurveFamily(lambda x, a, b, c, d: a * (1 + d * (x / b) ** 2) / (1 + exp((x - b) / c)), (0.17, 6.4, 0.54, -0.1), ((0, 10), (0, 100), (0, 100), (-10, 10)), (0, 12), 50, 0.003),
    "kiessig": CurveFamily(lambda x, a, b, c, d: a - 4 * np.log(x) - (b * x) ** 2 + np.log(1 + c * cos(d * x)), (-12, 4, 0.6, 310), ((-100, 100), (0, 100), (0, 1), (0, 5e3)), (0.03, 0.4), 250, 0.1),
    "band_function": CurveFamily(lambda x, a, b, c, d, e: a * x**b * exp(-x / c) + d * x**e, (500, -0.6, 150, 40, -0.3), ((0, 1e6), (-5, 5), (1, 1e5), (0, 1e6), (-5, 5)), (10, 1500), 200, 1, "poisson"),
    "breit_wigner": CurveFamily(lambda x, a, b, c, d: a * x**2 * c**2 / ((x**2 - b**2) ** 2 + (b * c) ** 2) + d, (30, 91.19, 2.5, 1), ((0, 1e4), (0, 1e3), (0, 100), K), (86, 96), 30, 0.4),
    "bateman": CurveFamily(lambda x, a, b, c, d: a * b / (c - b) * (exp(-b * x) - exp(-c * x)) + d, (500, 0.011, 0.115, 3), ((0, 1e6), (0, 10), (0, 10), K), (0, 200), 60, 0.8),
    "weak_localization": CurveFamily(lambda x, a, b, c, d: a * np.log1p((x / b) ** 2) + c * x**2 + d, (-0.4, 0.012, 3, 250), (K, (0, 10), K, M), (-0.5, 0.5), 120, 0.03),
    "bloch_law": CurveFamily(lambda x, a, b, c: a * (1 - (x / b) ** c), (1750, 1400, 1.6), ((0, 1e6), (1, 1e5), (0, 20)), (5, 600), 40, 3),
    "fluorescence_correlation": CurveFamily(lambda x, a, b, c, d: a * (1 + c * exp(-(10**x) / d)) / (1 + 10**x / b), (0.2, 3e-4, 0.3, 2e-6), ((0, 100), (0, 10), (0, 10), (0, 1)), (-7, 0), 100, 0.003),
    "antibunching": CurveFamily(lambda x, a, b, c, d: a * (1 - d * exp(-np.abs(x - b) / c)), (400, 48, 3.1, 0.85), ((0, 1e5), K, (0, 1e3), (0, 1)), (0, 100), 200, 15),
    "raman_pair": CurveFamily(lambda x, a, b, c, d, e, f, g: a * compute_lorentzian(x, b, c) + d * compute_lorentzian(x, e, f) + g, (70, 1350, 60, 100, 1585, 25, 10), ((0, 1e4), (0, 4e3), (0, 1e3)) * 2 + (K,), (1000, 1900), 200, 3),
    "fraunhofer_junction": CurveFamily(lambda x, a, b, c: a * np.abs(np.sinc((x - c) / b)), (12, 1.7, 0.4), ((0, 1e3), (0.01, 100), (-50, 50)), (-8, 8), 120, 0.3),
    "variable_range_hopping": CurveFamily(lambda x, a, b, c: a + (b / x) ** c, (-2, 4e4, 0.25), ((-100, 100), (0, 1e8), (0, 3)), (4, 300), 50, 0.02),
    "coulomb_peak": CurveFamily(lambda x, a, b, c, d, e: a / np.cosh((x - b) / c) ** 2 + d + e * x, (0.3, -0.412, 8e-4, 0.05, 0.02), ((0, 100), (-5, 5), (0, 1), K, K), (-0.43, -0.40), 150, 0.01),
    "glitch_recovery": CurveFamily(lambda x, a, b, c, d, e: a * (x > b) * exp(-np.abs(x - b) / c) + d + e * x, (8, 130, 25, 3, -0.02), (K, (0, 1e3), (0.1, 1e3), K, K), (0, 300), 120, 0.3),
    "kohlrausch_echo": CurveFamily(lambda x, a, b, c, d, e: a * exp(-((x / b) ** c)) * (1 - d * sin(e * x / 2) ** 2), (5, 14, 1.8, 0.4, 6.5), ((0, 1e3), (0, 1e3), (0, 10), (0, 1), (0, 100)), (0, 30), 200, 0.08),
    "spin_doublet": CurveFamily(lambda x, a, b, c, d, e, f: a * (compute_gaussian(x, b, c) + 0.5 * compute_gaussian(x, b + d, c)) + e + f * (x - 100), (800, 99.4, 0.25, 0.61, 120, 4), ((0, 1e6), (0, 1500), (0, 50), (0, 50), M, K), (96, 104), 160, 12),
    "two_level_echo": CurveFamily(lambda x, a, b, c, d, e, f: a * exp(-x / b) * cos(c * x) + d * exp(-x / e) + f, (1.2, 4, 9.5, 0.8, 15, 0.1), (K, (0, 1e3), (0, 100), K, (0, 1e3), K), (0, 20), 250, 0.05),
    "havriliak": CurveFamily(lambda x, a, b, c, d: -np.imag(a / (1 + (1j * 10**x * b) ** c) ** d), (12, 2e-4, 0.8, 0.5), ((0, 1e4), (0, 100), (0, 1), (0, 1)), (0, 8), 60, 0.04),
    "drude_lorentz": CurveFamily(lambda x, a, b, c, d, e: a / (1 + (x / b) ** 2) + c * (x * e) ** 2 / ((d**2 - x**2) ** 2 + (x * e) ** 2), (900, 80, 300, 560, 25), ((0, 1e6), (0, 1e4), (0, 1e6), (0, 1e4), (0, 1e3)), (10, 1000), 200, 8),
    "eclipse_pair": CurveFamily(lambda x, a, b, c, d, e, f: a - b * compute_gaussian(x, c, d) - e * compute_gaussian(x, f, d), (1, 0.3, 0.21, 0.012, 0.06, 0.74), ((0, 10), (0, 1), (0, 1), (0.001, 0.5), (0, 1), (0, 1)), (0, 1), 400, 0.015),
    "flare": CurveFamily(lambda x, a, b, c, d, e: a * np.where(x < b, compute_gaussian(x, b, c), exp(-np.abs(x - b) / d)) + e, (40, 1320, 6, 45, 100), ((0, 1e4), (0, 1e4), (0, 1e3), (0, 1e3), (0, 1e4)), (1000, 2000), 300, 3),
    "thermal_desorption": CurveFamily(lambda x, a, b, c, d: a * exp(1 + b * (x - c) / (x * c) - (x / c) ** 2 * exp(b * (x - c) / (x * c))) + d, (60, 12000, 470, 2), ((0, 1e5), (0, 1e5), (1, 3e3), K), (350, 560), 100, 1),
    "exafs_shell": CurveFamily(lambda x, a, b, c, d: a * sin(2 * b * x + c) * exp(-2 * d * x**2) / x, (3, 2.52, 1.1, 0.006), ((0, 100), (0, 20), ANGLE, (0, 1)), (3, 15), 120, 0.03),
    "mott_gurney": CurveFamily(lambda x, a, b, c: np.log(a * x + b * x**c), (2e-9, 5e-11, 4.5), ((0, 1), (0, 1), (0, 20)), (0.1, 20), 50, 0.05),
    "bessel_modulation": CurveFamily(lambda x, a, b, c: a * j1(b * x) ** 2 + c, (15, 0.83, 0.2), (K, (0, 100), K), (0, 20), 80, 0.1),
    "edge_with_line": CurveFamily(lambda x, a, b, c, d, e, f: a * np.arctan((x - b) / c) + d * compute_gaussian(x, e, c) + f, (0.35, 7112, 2, 0.6, 7131, 0.5), (K, (0, 2e4), (0, 100), K, (0, 2e4), K), (7080, 7180), 150, 0.02),
    "dimuon_peak": CurveFamily(lambda x, a, b, c, d, e: a * compute_gaussian(x, b, c) + d * x**e, (45, 3.686, 0.035, 4000, -3), ((0, 1e5), (0, 100), (0, 10), (0, 1e7), (-10, 10)), (3.3, 5), 170, 1, "poisson"),
    "hanle_dip": CurveFamily(lambda x, a, b, c, d: a * compute_lorentzian(x, b, c) + d, (-0.8, 0.03, 0.11, 5), (K, (-100, 100), (0, 100), K), (-1, 1), 80, 0.03),
    "alpha_peaks": CurveFamily(lambda x, a, b, c, d, e, f: a * compute_gaussian(x, b, c) + d * compute_gaussian(x, e, c) + f, (300, 5486, 8, 50, 5443, 3), ((0, 1e5), (0, 1e4), (0, 500), (0, 1e5), (0, 1e4), (0, 1e3)), (5350, 5550), 100, 1, "poisson"),
    "bose_einstein_gap": CurveFamily(lambda x, a, b, c: a - b / np.expm1(c / x), (3.47, 0.18, 380), (K, K, (0, 1e4)), (10, 600), 40, 0.001),
    "kondo_minimum": CurveFamily(lambda x, a, b, c, d: a - b * np.log(x) + c * x**d, (12, 0.15, 2e-6, 3.6), (K, K, (0, 10), (0, 10)), (1, 50), 60, 0.01),
    "pump_probe": CurveFamily(lambda x, a, b, c, d, e, f: a * exp(-x / b) + c * exp(-x / d) * cos(2 * pi * e * x + f), (3, 1.5, 0.5, 4, 2.9, 0.7), (K, (0, 100), (0, 100), (0, 100), (0, 20), ANGLE), (0, 10), 250, 0.05),
    "fowler_nordheim": CurveFamily(lambda x, a, b, c: a * x**2 * exp(-b / x) + c, (3e-4, 2500, 0.02), ((0, 1e3), (0, 1e6), K), (200, 900), 40, 0.05),
    "lennard_jones": CurveFamily(lambda x, a, b, c, d: 4 * a * ((b / x) ** c - (b / x) ** 6) + d, (10.3, 3.4, 12, 0.1), ((0, 1e4), (0, 100), (0, 50), K), (3.2, 8), 40, 0.1),
    "p_cygni": CurveFamily(lambda x, a, b, c, d, e, f: 1 + a * compute_gaussian(x, b, c) - d * compute_gaussian(x, e, f), (1.5, 1550, 3, 0.8, 1541, 2.5), ((0, 100), (1e3, 2e3), (0, 100)) * 2, (1510, 1590), 160, 0.05),
    "schechter": CurveFamily(lambda x, a, b, c: a * (10**x / b) ** c * exp(-(10**x) / b), (900, 4e10, -0.25), ((0, 1e6), (0, 1e14), (-5, 5)), (8, 11.3), 30, 1, "poisson"),
    "aharonov_bohm": CurveFamily(lambda x, a, b, c, d, e: a * cos(2 * pi * x / b + c) + d + e * x**2, (0.02, 0.0076, 1, 29, 3), ((0, 10), (1e-3, 1), ANGLE, K, K), (-0.1, 0.1), 200, 0.01, "unknown"),
    "sodium_doublet": CurveFamily(lambda x, a, b, c, d, e, f: a * (1 - b * compute_lorentzian(x, c, d) - e * compute_lorentzian(x, f, d)), (900, 0.7, 589.0, 0.04, 0.4, 589.6), ((0, 1e5), (0, 1), (500, 700), (0, 10), (0, 1), (500, 700)), (587, 592), 200, 1, "poisson"),
    "nmr_quartet": CurveFamily(lambda x, a, b, c, d, e: a * sum(weight * compute_lorentzian(x, b + offset * d, c) for weight, offset in ((1, -1.5), (3, -0.5), (3, 0.5), (1, 1.5))) + e, (5, 1480, 0.8, 7.1, 0.2), ((0, 1e3), (0, 5e3), (0, 100), (0, 100), K), (1440, 1520), 300, 0.3),
    "compton_edge": CurveFamily(lambda x, a, b, c, d, e, f: a * erfc((x - b) / c) + d * compute_gaussian(x, e, c) + f, (40, 478, 18, 400, 662, 2), ((0, 1e5), (0, 3e3), (0, 500), (0, 1e5), (0, 3e3), (0, 1e3)), (300, 800), 125, 1, "poisson"),
    "odmr_pair": CurveFamily(lambda x, a, b, c, d, e: a - b * (compute_lorentzian(x, c - d, e) + compute_lorentzian(x, c + d, e)), (1, 0.02, 2.87e9, 3.1e7, 4e6), ((0, 10), (0, 1), (0, 1e10), (0, 1e9), (0, 1e9)), (2.8e9, 2.94e9), 200, 0.002),
    "avoided_crossing": CurveFamily(lambda x, a, b, c, d: a + b * (x - c) / 2 + sqrt((b * (x - c)) ** 2 / 4 + d**2), (6.2, 1.4, 0.37, 0.05), ((0, 100), (-100, 100), (-10, 10), (0, 10)), (0, 0.8), 40, 0.004),
    "redshifted_lines": CurveFamily(lambda x, a, b, c, d, e: a * compute_gaussian(x, 4861 * (1 + b), c) + d * (compute_gaussian(x, 5007 * (1 + b), c) + compute_gaussian(x, 4959 * (1 + b), c) / 3) + e, (4, 0.312, 5, 11, 2), ((0, 1e3), (0, 5), (0.5, 100), (0, 1e3), K), (6000, 7000), 500, 0.7),
    "nuclear_resonances": CurveFamily(lambda x, a, b, c, d, e, f, g: a * compute_lorentzian(x, b, c) + d * compute_lorentzian(x, e, f) + g / sqrt(x), (500, 6.67, 0.1, 150, 20.9, 0.2, 60), ((0, 1e5), (0, 100), (0, 10)) * 2 + ((0, 1e4),), (1, 30), 500, 1, "poisson"),
    "free_induction": CurveFamily(lambda x, a, b, c, d, e: a * exp(-x / b) * cos(2 * pi * c * x + d) + e, (2, 0.05, 412, 4, 0.1), ((0, 100), (0, 10), (0, 1e3), ANGLE, K), (0, 0.2), 300, 0.2, "unknown"),
    "bcs_gap": CurveFamily(lambda x, a, b, c, d: a * np.abs(np.real((x - d + 1j * c) / sqrt((x - d + 1j * c) ** 2 - b**2))), (2e-6, 1.35e-3, 1e-4, 5e-5), ((0, 1), (0, 1), (0, 1), (-1, 1)), (-5e-3, 5e-3), 150, 6e-8),
    "hysteresis_branch": CurveFamily(lambda x, a, b, c, d, e: a * np.tanh((x - b) / c) + d * x + e, (3e-4, 220, 90, -2e-8, 1e-5), ((-1, 1), (-1e4, 1e4), (0, 1e4), (-1, 1), (-1, 1)), (-3e3, 3e3), 100, 6e-6, "unknown"),
    "afterglow_bump": CurveFamily(lambda x, a, b, c, d, e: np.log10(a * 10 ** (-b * x) + c * compute_gaussian(x, d, e)), (2e-8, 1.1, 3e-11, 3.1, 0.12), ((0, 1), (0, 10), (0, 1), (0, 10), (0, 5)), (2, 6), 120, 0.05),
    "moire_sidebands": CurveFamily(lambda x, a, b, c, d, e, f: a * compute_gaussian(x, b, c) + d * (compute_gaussian(x, b - e, c) + compute_gaussian(x, b + e, c)) + f, (5000, 46.5, 0.03, 120, 0.9, 15), ((0, 1e6), (0, 180), (0, 10), (0, 1e6), (0, 20), (0, 1e4)), (44, 49), 300, 1, "poisson"),
    "kalpha_reflection": CurveFamily(lambda x, a, b, c, d, e: a * (compute_lorentzian(x, b, c) + 0.5 * compute_lorentzian(x, b * d, c)) + e, (2400, 69.13, 0.035, 1.0028, 40), ((0, 1e6), (0, 180), (0, 10), (1, 2), (0, 1e4)), (68, 70.5), 200, 1, "poisson"),
    "dip_on_blackbody": CurveFamily(lambda x, a, b, c, d, e: a * x**3 / np.expm1(x / b) * (1 - c * compute_gaussian(x, d, e)), (50, 1.8, 0.4, 7.3, 0.3), ((0, 1e5), (0.01, 100), (0, 1), (0, 100), (0, 20)), (1, 15), 150, 8),
    "dispersive_line": CurveFamily(lambda x, a, b, c, d, e: (a + d * (x - b) / c) * compute_lorentzian(x, b, c) + e, (1.1, 384.23, 0.006, -0.7, 0.2), (K, (0, 1e3), (0, 10), K, K), (384.1, 384.4), 200, 0.05),
    "triple_gaussian_comb": CurveFamily(lambda x, a, b, c, d, e: a * sum(e**n * compute_gaussian(x, b + n * d, c * sqrt(n + 1)) for n in range(3)), (800, 52, 3, 24, 0.55), ((0, 1e5), (0, 1e3), (0, 100), (0, 500), (0, 2)), (30, 130), 100, 12),
    "two_resonators": CurveFamily(lambda x, a, b, c, d, e, f, g: g - a * compute_lorentzian(x, b, c) - d * compute_lorentzian(x, e, f), (12, 6.412, 0.002, 5, 6.447, 0.004, -20), ((0, 100), (4, 8), (0, 1)) * 2 + (K,), (6.38, 6.48), 250, 0.5, "unknown"),
    "superconducting_step": CurveFamily(lambda x, a, b, c, d: (a + d * x) / (1 + exp((b - x) / c)), (0.012, 91.5, 0.35, 2e-4), ((0, 100), (0, 300), (0, 100), (-1, 1)), (80, 120), 100, 4e-4),
    "damped_rabi_detuned": CurveFamily(lambda x, a, b, c, d: a * b**2 / (b**2 + (x - c) ** 2) * sin(pi * d * sqrt(b**2 + (x - c) ** 2)) ** 2, (0.9, 12, 341, 0.045), ((0, 1), (0, 1e3), (0, 1e3), (0, 1)), (280, 400), 120, 0.04),
    "delayed_rise": CurveFamily(lambda x, a, b, c, d, e: a * (exp(-np.maximum(x - b, 0) / c) - exp(-np.maximum(x - b, 0) / d)) + e, (400, 12.5, 9, 1.2, 5), ((0, 1e5), (0, 1e3), (0, 1e3), (0, 1e3), (0, 1e3)), (0, 60), 150, 1, "poisson"),
    "bragg_peak_pair": CurveFamily(lambda x, a, b, c, d, e, f, g: a * compute_gaussian(x, b, c) + d * compute_gaussian(x, e, c) + f + g * x, (90, 2.67, 0.015, 25, 3.08, 30, -4), ((0, 1e5), (0, 50), (0, 5), (0, 1e5), (0, 50), K, K), (2, 4), 300, 3),
    "tidal_pair": CurveFamily(lambda x, a, b, c, d, e, f: a * cos(2 * pi * x / b + c) + d * cos(2 * pi * x / 24 + e) + f, (1.3, 12.42, 2, 0.4, 5, 3), ((0, 100), (1, 1e3), ANGLE, (0, 100), ANGLE, K), (0, 700), 120, 0.2, "unknown"),
    "cyclotron_absorption": CurveFamily(lambda x, a, b, c, d, e: a * x**-b * exp(-c * compute_gaussian(x, d, e)), (3e4, 1.3, 0.6, 38, 3.5), ((0, 1e7), (-5, 5), (0, 100), (0, 1e3), (0, 100)), (10, 90), 120, 1, "poisson"),
    "lock_in_resonance": CurveFamily(lambda x, a, b, c, d: a * np.arctan2(c * x, b**2 - x**2) + d, (57.3, 32768, 9, -20), (K, (0, 1e6), (0, 1e4), K), (32700, 32840), 100, 1.5),
    "thermistor_cooling": CurveFamily(lambda x, a, b, c, d: a * exp(b / (295 + c * exp(-x / d))), (0.02, 3900, 60, 420), ((0, 1e3), (0, 1e5), (0, 1e3), (0, 1e5)), (0, 2000), 80, 40),
    "brillouin_doublet": CurveFamily(lambda x, a, b, c, d, e, f: a * (compute_lorentzian(x, b, c) + compute_lorentzian(x, -b, c)) + d * compute_gaussian(x, 0, e) + f, (150, 7.5, 0.3, 900, 0.4, 6), ((0, 1e5), (0, 100), (0, 50), (0, 1e5), (0, 50), (0, 1e4)), (-15, 15), 240, 1, "poisson"),
    "double_sigmoid_melt": CurveFamily(lambda x, a, b, c, d, e, f: a / (1 + exp((b - x) / c)) + d / (1 + exp((e - x) / c)) + f, (0.2, 318, 1.8, 0.09, 341, 0.6), (K, (0, 1e3), (0, 100), K, (0, 1e3), K), (290, 370), 90, 0.004),
    "quantum_beats": CurveFamily(lambda x, a, b, c, d, e: a * exp(-x / b) * (1 + c * cos(d * x)) + e, (700, 26, 0.3, 1.9, 4), ((0, 1e6), (0, 1e3), (0, 1), (0, 30), (0, 1e3)), (0, 100), 250, 1, "poisson"),
    "anomalous_hall": CurveFamily(lambda x, a, b, c, d: a * np.tanh(x / b) + c * x + d, (4e-7, 0.35, -2e-8, 3e-9), ((-1, 1), (0, 100), (-1, 1), (-1, 1)), (-5, 5), 80, 8e-9, "unknown"),
    "radio_burst": CurveFamily(lambda x, a, b, c, d, e: a * exp(-np.maximum(x - b, 0) / c) * (1 + erf((x - b) / d)) + e, (6, 512.4, 3.1, 0.5, 0.1), ((0, 1e3), (0, 1e3), (0, 100), (0, 100), K), (450, 600), 400, 0.8),
    "emission_with_wing": CurveFamily(lambda x, a, b, c, d, e, f: a * compute_gaussian(x, b, c) + d * compute_gaussian(x, b, e) + f, (30, 4990, 3, 8, 22, 5), ((0, 1e4), (0, 1e4), (0, 1e3), (0, 1e4), (0, 1e3), K), (4850, 5150), 250, 1),
    "parametric_threshold": CurveFamily(lambda x, a, b, c, d: a * np.maximum(x - b, 0) ** c + d * x, (0.8, 14, 1.1, 0.01), ((0, 1e3), (0, 1e3), (0, 10), K), (0, 40), 60, 0.15, "unknown"),
    "unlike_lines": CurveFamily(lambda x, a, b, c, d, e, f, g: a * compute_gaussian(x, b, c) + d * compute_lorentzian(x, e, f) + g, (20, 30, 2, 15, 70, 3, 2), ((0, 1e3), (0, 100), (0, 50)) * 2 + (K,), (0, 100), 200, 0.5),
    "distant_line": CurveFamily(lambda x, a, b, c, d: a * compute_gaussian(x, b, c) + d, (3, 14_413, 0.4, 1), ((0, 1e3), (0, 1e5), (0, 100), K), (14_405, 14_420), 100, 0.3),
    "eclipsing_binary": CurveFamily(lambda x, a, b, c, d, e: a - b * exp(8 * (cos(2 * pi * x / c + d) - 1)) - e * exp(-8 * (cos(2 * pi * x / c + d) + 1)), (1, 0.3, 2.87, 1, 0.22), ((0, 10), (0, 1), (0.5, 100), ANGLE, (0, 1)), (0, 60), 120, 0.01, "unknown"),
    "edge_with_distant_bound": CurveFamily(lambda x, a, b, c, d, e, f: a * np.arctan((x - b) / c) + d * compute_gaussian(x, e, c) + f, (0.5, 8979, 1, 0.4, 8994, 1), (K, (8e3, 1e4), (0, 100), K, (0, 1e6), K), (8950, 9030), 150, 0.02),
    "slow_activation_decay": CurveFamily(lambda x, a, b, c: a * exp(-b * x) + c, (500, 1.5e-6, 20), (M, (0, 1e3), M), (0, 2e6), 40, 5),
    "photoelectron_doublet": CurveFamily(lambda x, a, b, c, d, e: a * (compute_gaussian(x, b, c) + 0.75 * compute_gaussian(x, b + d, c)) + e, (900, 84, 0.4, 3.67, 60), ((0, 1e6), (0, 1500), (0, 50), (0, 100), (0, 1e4)), (78, 94), 160, 1, "poisson"),
    "ion_bragg_curve": CurveFamily(lambda x, a, b, c, d: a * erfc((x - b) / c) + d * compute_gaussian(x, b, c), (0.5, 157, 2.5, 3), ((0, 1e3), (0, 1e3), (0, 100), (0, 1e3)), (0, 180), 150, 0.05),
    "spin_echo_diffusion": CurveFamily(lambda x, a, b, c, d: a * exp(-b * x**2) + c * exp(-d * x**2), (60, 2e-3, 40, 1e-4), ((0, 1e4), (0, 100)) * 2, (0, 200), 60, 0.5, "unknown"),
    "etalon_fringes": CurveFamily(lambda x, a, b, c, d: a / (1 + b * sin(pi * x / c + d) ** 2), (4, 12, 1.5, 0.8), ((0, 100), (0, 1e3), (0.1, 100), (0, pi)), (0, 10), 200, 0.1),
    "pion_mass_peak": CurveFamily(lambda x, a, b, c, d, e: a * compute_gaussian(x, b, c) + d * x * exp(-x / e), (120, 135, 7, 6, 90), ((0, 1e5), (0, 1e3), (0, 200), (0, 1e4), (1, 1e4)), (20, 400), 150, 1, "poisson"),
    "weiss_susceptibility": CurveFamily(lambda x, a, b, c, d: a / x * exp(-b / x) + c / x + d, (0.8, 130, 0.002, -1e-4), (K, (0, 1e4), K, K), (2, 300), 80, 2e-5),
    "gravity_ringdown": CurveFamily(lambda x, a, b, c, d: a * exp(-x / b) * cos(2 * pi * c * x + d), (1e-21, 4e-3, 251, 2), ((0, 1e-18), (0, 1), (0, 2e3), ANGLE), (0, 0.02), 160, 1e-22),
    "hyperfine_dips": CurveFamily(lambda x, a, b, c, d, e, f: a - b * compute_lorentzian(x, c, d) - e * compute_lorentzian(x, f, d), (2, 0.5, 266, 6, 0.2, 423), (K, (0, 100), (-5e3, 5e3), (0, 1e3), (0, 100), (-5e3, 5e3)), (150, 550), 250, 0.03, "unknown"),
    "space_charge_current": CurveFamily(lambda x, a, b, c: a * np.maximum(x - b, 0) ** 1.5 + c, (2e-5, -1.2, 1e-5), ((0, 1), (-100, 100), (-1, 1)), (-5, 30), 50, 2e-5),
    "vibronic_progression": CurveFamily(lambda x, a, b, c, d, e: a * sum(e**n / (1, 1, 2, 6)[n] * compute_gaussian(x, b - n * d, c) for n in range(4)), (10, 2.45, 0.04, 0.17, 1.1), ((0, 1e3), (0, 10), (0, 2), (0, 2), (0, 10)), (1.7, 2.7), 150, 0.3),
}  # fmt: skip
