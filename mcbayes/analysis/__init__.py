"""Analyses of fitted models: comparison, prediction, calibration, ranking, reweighting and prior sensitivity."""
