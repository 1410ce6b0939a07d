"""The univariate distributions behind a `Marginal`: sampled, analytic and discrete."""
