"""DESI's DR2 baryon acoustic oscillation distances, and their predictions in a flat universe.

Data: DESI Collaboration 2025, "DESI DR2 Results II", arXiv:2503.14738, as released for the Cobaya sampler.
Each is a distance over the sound horizon rd: transverse (DM), along the line of sight (DH) or their average (DV).
"""

import numpy as np

TABLE = [  # redshift, kind, value, error
    (0.295, "DV", 7.9417, 0.0761),
    (0.510, "DM", 13.5876, 0.1684),
    (0.510, "DH", 21.8629, 0.4289),
    (0.706, "DM", 17.3507, 0.1799),
    (0.706, "DH", 19.4553, 0.3339),
    (0.934, "DM", 21.5756, 0.1618),
    (0.934, "DH", 17.6415, 0.2010),
    (1.321, "DM", 27.6009, 0.3246),
    (1.321, "DH", 14.1760, 0.2246),
    (1.484, "DM", 30.5119, 0.7636),
    (1.484, "DH", 12.8170, 0.5180),
    (2.330, "DH", 8.6315, 0.1011),
    (2.330, "DM", 38.9890, 0.5317),
]
# Between DM and DH, by redshift.
CORRELATIONS = {0.510: -0.452, 0.706: -0.395, 0.934: -0.347, 1.321: -0.398, 1.484: -0.494, 2.330: -0.431}

REDSHIFT, KIND, MEASURED, ERROR = map(np.array, zip(*TABLE, strict=True))
COVARIANCE = np.diag(ERROR**2)
for redshift, correlation in CORRELATIONS.items():
    first, second = np.flatnonzero(redshift == REDSHIFT)
    COVARIANCE[first, second] = COVARIANCE[second, first] = correlation * ERROR[first] * ERROR[second]

NODES, WEIGHTS = np.polynomial.legendre.leggauss(12)
REDSHIFT_NODES = REDSHIFT[:, None] * (NODES + 1) / 2  # quadrature nodes along each line of sight


def compute_distances(omega_m, h_rd, w=-1):
    """Return the 13 distances for the matter density, h·rd in Mpc, and dark energy's equation of state."""

    def compute_hubble_distance(z):
        return 2997.92458 / h_rd / np.sqrt(omega_m * (1 + z) ** 3 + (1 - omega_m) * (1 + z) ** (3 + 3 * w))

    radial = compute_hubble_distance(REDSHIFT)
    transverse = REDSHIFT / 2 * np.sum(WEIGHTS * compute_hubble_distance(REDSHIFT_NODES), axis=-1)
    volume_averaged = np.cbrt(REDSHIFT * transverse**2 * radial)
    return np.where(KIND == "DH", radial, np.where(KIND == "DM", transverse, volume_averaged))
