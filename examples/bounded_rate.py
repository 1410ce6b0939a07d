"""Poisson counts under a flat prior on [0, 1]: the posterior is a truncated gamma distribution."""

import mcbayes as mb

model = mb.Model({"rate": (0, 1)}, mb.likelihoods.Poisson([0, 1, 0, 2, 1], rate="rate"))
posterior = mb.sample(model, seed=1)

print(posterior.table(0.95))
print(f"mean: {posterior.marginal('rate').mean():.6f}")
mb.plot_update(posterior).savefig("bounded_rate.png")
