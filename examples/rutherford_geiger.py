"""The rate of alpha decays in Rutherford and Geiger's counts, by MCMC and in closed form.

Data: Rutherford and Geiger 1910, Philosophical Magazine 20, 698: alpha particles seen in 2,608 intervals.
"""

import numpy as np

import mcbayes as mb

INTERVAL_COUNTS = [57, 203, 383, 525, 532, 408, 273, 139, 45, 27, 10, 4, 0, 1, 1]  # with 0 to 14 particles
counts = np.repeat(np.arange(len(INTERVAL_COUNTS)), INTERVAL_COUNTS)

rate = mb.Parameter((0, np.inf), unit="particles per interval")
model = mb.Model({"rate": rate}, mb.likelihoods.Poisson(counts, rate="rate"))
exact = mb.sample(model, seed=1)
sampled = mb.sample(model, method="ensemble", seed=1, progress=False)

comparison = mb.compare(sampled, exact)
print(exact, comparison, sep="\n\n")
comparison.plot().savefig("rutherford_geiger.png")
