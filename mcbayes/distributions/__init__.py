"""Probability distributions: scipy adapters, mixtures, closed forms and fitted densities."""
