"""The results of one model for many data sets."""
