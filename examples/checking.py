"""A failed posterior predictive check (a missing offset), and a failed calibration (underestimated errors)."""

import numpy as np
from scipy import stats

import mcbayes as mb

time = np.linspace(0, 10, 40)
signal = 5 * np.exp(-time / 2) + 0.6 + np.random.default_rng(1).normal(0, 0.2, time.size)


def compute_decay(t, amplitude, lifetime):
    return amplitude * np.exp(-t / lifetime)


posterior = mb.fit(compute_decay, time, signal, 0.2, {"amplitude": (0, 20), "lifetime": (0.1, 20)}, seed=1)
prediction = mb.predict(posterior)
print(prediction)
prediction.plot(xlabel="time [s]", ylabel="signal [V]").savefig("checking.png")

model = mb.Model({"mass": stats.norm(10, 3)}, mb.likelihoods.Normal(np.zeros(5), "mass", sd=1))
calibration = mb.calibrate(model, simulate=lambda truth, rng: rng.normal(truth["mass"], 2, 5), seed=1)
print(calibration)
calibration.plot().savefig("checking_calibration.png")
