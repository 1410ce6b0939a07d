"""Protocols and algorithms that the inference methods share."""
