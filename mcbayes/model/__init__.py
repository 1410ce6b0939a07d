"""The `Model`: parameters, declared priors, and the binding of the user's functions."""
