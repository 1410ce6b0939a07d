"""Normalized likelihoods, whose arguments are constants, parameter names or functions of the parameters."""

from mcbayes.likelihoods.arguments import LinearMean
from mcbayes.likelihoods.base import Likelihood
from mcbayes.likelihoods.binned import Binned
from mcbayes.likelihoods.censored import Censored
from mcbayes.likelihoods.counts import Binomial, Multinomial, Poisson
from mcbayes.likelihoods.curves import Curve
from mcbayes.likelihoods.errors_in_x import NormalXY
from mcbayes.likelihoods.events import Extended, Unbinned
from mcbayes.likelihoods.gaussian_process import GaussianProcess
from mcbayes.likelihoods.measurements import Exponential, Gamma, Normal, StudentT
from mcbayes.likelihoods.outliers import Outliers
from mcbayes.likelihoods.scipy_family import Distribution

__all__ = [
    "Binned",
    "Binomial",
    "Censored",
    "Curve",
    "Distribution",
    "Exponential",
    "Extended",
    "Gamma",
    "GaussianProcess",
    "Likelihood",
    "LinearMean",
    "Multinomial",
    "Normal",
    "NormalXY",
    "Outliers",
    "Poisson",
    "StudentT",
    "Unbinned",
]
