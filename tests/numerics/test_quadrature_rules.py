import numpy as np
import pytest
from scipy import special, stats

from mcbayes.numerics.adaptive_integration import refine_panels
from mcbayes.numerics.quadrature import build_clenshaw_curtis_rule, build_gauss_legendre_rule, build_normal_score_rule


@pytest.mark.parametrize(("rule", "degree"), [(build_gauss_legendre_rule(5), 9), (build_clenshaw_curtis_rule(9), 8)])
def test_rule_is_exact_for_polynomials_on_each_panel(rule, degree):
    low, high = np.array([0.5, 1, 2]), np.array([1, 3, 2])
    expected = (high ** (degree + 1) - low ** (degree + 1)) / (degree + 1)
    nodes, weights = rule.map_to_panels(low, high)
    np.testing.assert_allclose(np.sum(weights * nodes**degree, axis=1), expected, rtol=1e-13)
    _, log_terms = rule.compute_log_terms(lambda x: degree * np.log(x), low, high)
    np.testing.assert_allclose(np.exp(log_terms).sum(axis=1), expected, rtol=1e-13)


def test_normal_score_rule_gives_expectations():
    nodes, weights = build_normal_score_rule(65, 8)
    assert weights @ np.log(stats.gamma(3).ppf(nodes)) == pytest.approx(special.digamma(3), rel=1e-10)


@pytest.mark.parametrize("each_interval", [True, False])
def test_adaptive_panels_resolve_each_parameter_set(each_interval):
    distributions, edges = [stats.cauchy(0.3, 1e-4), stats.uniform(-0.2, 0.9)], np.array([[-1.0, 0, 1]] * 2)
    panels = refine_panels(lambda row, x: distributions[row].pdf(x), edges, each_interval=each_interval)
    expected = [np.diff(distribution.cdf(edges[0])) for distribution in distributions]
    np.testing.assert_allclose(panels.compute_integrals((2, 2)), expected, atol=1e-6)
