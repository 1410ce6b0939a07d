"""Statistics of draws and distributions: diagnostics, densities, estimates and credible regions."""

from mcbayes.stats import losses as losses  # lazy-loader looks up `mcbayes.losses` here
