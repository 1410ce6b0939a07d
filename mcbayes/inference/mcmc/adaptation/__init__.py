"""Adaptation of the proposal distribution during warm-up."""
