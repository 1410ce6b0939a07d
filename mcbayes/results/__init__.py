"""The immutable result of a fit: draws, marginals, regions, tables and fitted priors."""
