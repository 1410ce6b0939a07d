"""Blocked MCMC for hierarchical models: one likelihood call updates all conditionally independent groups."""
