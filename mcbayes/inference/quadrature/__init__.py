"""Deterministic integration of a posterior with up to three parameters."""
