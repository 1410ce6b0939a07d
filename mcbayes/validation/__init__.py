"""Validation of arguments, and conversion of data, labels and units."""
