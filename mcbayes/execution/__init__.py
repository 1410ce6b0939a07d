"""Likelihood evaluation: batches, worker pools, budgets, signals, checkpoints and progress."""
