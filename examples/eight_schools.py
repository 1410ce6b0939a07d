"""Partial pooling of eight experiments, written in the centered form.

Data: Rubin 1981, Journal of Educational Statistics 6, 377: the effect of coaching on test scores in eight schools.
"""

from scipy import stats

import mcbayes as mb

EFFECTS = [28, 8, -3, 7, -1, 1, 18, 12]
STANDARD_ERRORS = [15, 10, 16, 11, 9, 11, 10, 18]

model = mb.Model(
    {
        "mu": stats.norm(0, 5),
        "tau": stats.halfcauchy(scale=5),
        "effect": mb.Parameter(mb.Conditional(stats.norm, loc="mu", scale="tau"), size=len(EFFECTS)),
    },
    mb.likelihoods.Normal(EFFECTS, mean="effect", sd=STANDARD_ERRORS),
)
posterior = mb.sample(model, seed=1, progress=False)
print(posterior)
posterior.plot_forest("effect", labels=list("ABCDEFGH")).savefig("eight_schools.png")
