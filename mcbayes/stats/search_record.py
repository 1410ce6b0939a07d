"""What a result keeps of its mode search, so that a refit can test whether that search is still valid."""

from dataclasses import dataclass

from mcbayes.numerics.arrays import Array


@dataclass(frozen=True, eq=False, kw_only=True)
class SearchRecord:
    """Points throughout the prior and at every optimum, with the model's values there.

    Attributes:
        names: The d parameters.
        ranges: The intervals that were searched, shape (d, 2).
        points: The optima by decreasing density, then the probes, shape (n, d).
        log_prior: Shape (n,).
        log_likelihood: Shape (n,). It is NaN at the points that probe only the prior.
        hit_counts: Those of the k optima of non-negligible mass, which are the first `points`; shape (k,).
        noise: The standard deviation of the noise in the log-likelihood.
        call_count: The length of the search, or its budget if that is larger.
        min_feature_gain: A new feature of the data, such as a second spectral line, adds a mode if fitting it gains
            about this much log-likelihood. It is inf if the probes would show any such feature, and 0 with aliases.
        reduced_chi_squared: At the best optimum; NaN unless the errors are known.
    """

    names: tuple[str, ...]
    ranges: Array
    points: Array
    log_prior: Array
    log_likelihood: Array
    hit_counts: Array
    noise: float
    call_count: int
    min_feature_gain: float
    reduced_chi_squared: float
