"""MCMC without gradients for latent coefficients whose scales depend on a few hyperparameters."""
