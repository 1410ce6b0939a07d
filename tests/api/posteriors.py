"""Results built from given draws, for tests of the code that consumes them."""

from mcbayes.api.assembly import UNIT_INTEGRAL, assemble_posterior
from mcbayes.inference.common.protocols import MethodResult


def build_posterior(
    model, points, log_prior, values, *, method, diagnostics, evidence, seed, maximum, bounds=None, closed_form=None
):
    """`points` is (chain, draw, d), `log_prior` is (chain, draw), and `values` is (chain, draw, 1 + blobs)."""
    result = MethodResult(
        points=points,
        log_prior=log_prior,
        log_likelihood=values[..., 0],
        blobs=values[..., 1:],
        diagnostics=diagnostics,
        map_point=maximum,
        bounds=bounds,
        log_integral=evidence,
        prior_integral=UNIT_INTEGRAL,
        closed_form=closed_form,
    )
    return assemble_posterior(model, result, method=method, seed=seed)
