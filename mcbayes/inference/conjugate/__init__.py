"""Closed-form posteriors for conjugate models."""
