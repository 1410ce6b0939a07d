"""A planet's Keplerian orbit from simulated radial velocities. Its argument of periastron wraps around at 2π."""

import numpy as np

import mcbayes as mb


def compute_velocity(t, period, amplitude, eccentricity, omega, phase, offset):
    """Return the star's radial velocity. `phase` is the mean longitude at t = 0."""
    mean_anomaly = 2 * np.pi * t / period + phase - omega
    anomaly = mean_anomaly + eccentricity * np.sin(mean_anomaly)
    for _ in range(5):  # Newton's method; a fixed iteration count allows automatic vectorization
        anomaly -= (anomaly - eccentricity * np.sin(anomaly) - mean_anomaly) / (1 - eccentricity * np.cos(anomaly))
    true_anomaly = np.arctan2(np.sqrt(1 - eccentricity**2) * np.sin(anomaly), np.cos(anomaly) - eccentricity)
    return amplitude * (np.cos(true_anomaly + omega) + eccentricity * np.cos(omega)) + offset


truth = {"period": 31.0, "amplitude": 18.0, "eccentricity": 0.35, "omega": 0.02, "phase": 2.0, "offset": 3.0}
rng = np.random.default_rng(1)
days = np.sort(rng.uniform(-50, 50, 40))
errors = rng.uniform(1.5, 3, days.size)
measured = rng.normal(compute_velocity(days, **truth), errors)

priors = {
    "period": mb.Parameter((15, 60), label="$P$", unit="d"),
    "amplitude": mb.Parameter((0, 50), label="$K$", unit="m/s"),
    "eccentricity": mb.Parameter((0, 0.8), label="$e$"),
    "omega": mb.Parameter((0, 2 * np.pi), periodic=True, label=r"$\omega$", unit="rad"),
    "phase": mb.Parameter((0, 2 * np.pi), periodic=True, label=r"$\lambda_0$", unit="rad"),
    "offset": mb.Parameter((-20, 20), label=r"$\gamma$", unit="m/s"),
}
posterior = mb.fit(compute_velocity, days, measured, errors, priors, seed=1)
print(posterior)
print("95% HPD region of omega, which wraps around:", posterior.marginal("omega").hpd(0.95).intervals)

mb.predict(posterior).plot(xlabel="time [d]", ylabel="radial velocity [m/s]").savefig("orbit.png")
