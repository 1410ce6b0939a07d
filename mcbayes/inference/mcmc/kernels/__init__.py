"""Transition kernels, which leave the posterior invariant."""
