"""Hamiltonian Monte Carlo for large models whose likelihood has a gradient."""
