"""Global optimization of the posterior density, which uses whatever structure the likelihood has."""
