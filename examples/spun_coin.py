"""A coin biased in an unknown direction: a mixture prior gives a bimodal posterior and a disjoint HPD region."""

from scipy import stats

import mcbayes as mb

prior = mb.Mixture([stats.beta(30, 70), stats.beta(70, 30)], [0.5, 0.5])
heads = mb.likelihoods.Binomial(6, trials=10, p="p")
posterior = mb.sample(mb.Model({"p": mb.Parameter(prior, label="probability of heads")}, heads), seed=1)

print(posterior.table(0.95))
mb.plot_update(posterior).savefig("spun_coin.png")
