"""Every data container gives the result of plain arrays, or an error that names the argument and the index."""

import numpy as np
import pandas as pd
import pytest
from astropy import table
from astropy import units as u
from astropy.utils.masked import Masked
from scipy import stats

import mcbayes as mb
from mcbayes import likelihoods as lk

Y, SD = np.array([1.0, 4.0, 2.0]), np.array([1.0, 2.0, 1.0])
EXPECTED = stats.norm.logpdf(Y, 2, SD).sum()
MASK = [False, True, False]
CONTAINERS = [
    list,
    tuple,
    lambda a: a.astype(np.uint8),
    lambda a: a.astype(">f4"),
    lambda a: a.astype(object),
    lambda a: a[:, None],
    lambda a: a[None],
    lambda a: pd.Series(a, index=[7, 3, 5]),
    lambda a: pd.Series(a, dtype="Int64"),
    lambda a: pd.DataFrame({"a": a}),
    np.ma.array,
    table.Column,
    table.MaskedColumn,
    lambda a: table.Column(a, unit="m"),
    lambda a: a * u.m,
    lambda a: Masked(a * u.m),
    lambda a: 100 * a * u.percent,
]


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_result_of_plain_arrays(container):
    likelihood = lk.Normal(container(Y), "mu", container(SD))
    if likelihood.unit == u.percent:
        assert likelihood(mu=200.0) == pytest.approx(EXPECTED - 3 * np.log(100))
    else:
        assert likelihood(mu=2.0) == pytest.approx(EXPECTED)
        assert lk.Normal(container(Y), lambda mu: container(np.full(3, 2.0)), container(SD))(mu=0.0) == pytest.approx(
            EXPECTED
        )


def test_quantities_are_converted_to_the_unit_of_the_data():
    assert lk.Normal(Y * u.m, lambda mu: mu * u.km, 100 * SD * u.cm)(mu=0.002) == pytest.approx(EXPECTED)
    assert lk.Normal(Y * u.m, 200 * u.cm, cov=np.diag(SD**2) * 1e6 * u.mm**2)() == pytest.approx(EXPECTED)
    assert lk.Exponential(Y * u.s, 0.002 / u.ms)() == pytest.approx(stats.expon.logpdf(Y, scale=0.5).sum())
    assert lk.Poisson([3] * u.ct, 1 / u.min, 120 * u.s)() == pytest.approx(stats.poisson.logpmf(3, 2))
    assert lk.Normal(Y * u.m, "mu", SD * u.m).with_data(Y * 100 * u.cm)(mu=2.0) == pytest.approx(EXPECTED)
    assert lk.Normal(Y * u.m, "mu", SD * u.m).with_data(Y)(mu=2.0) == pytest.approx(EXPECTED)
    assert lk.Unbinned(Y * u.GeV, lambda x: 1, [0, 5000] * u.MeV)() == pytest.approx(-3 * np.log(5))
    assert lk.Unbinned(Y * u.GeV, lambda x: 1, (0 * u.MeV, 5 * u.GeV))() == pytest.approx(-3 * np.log(5))
    assert lk.Normal(Y * u.ABmag, "mu", SD * u.mag)(mu=2.0) == pytest.approx(EXPECTED)


def test_later_changes_to_the_users_arrays_do_not_affect_the_likelihood():
    y, sd = Y.copy(), SD.copy()
    likelihood = lk.Normal(y, "mu", sd)
    y[:], sd[:] = 0, 9
    assert likelihood(mu=2.0) == pytest.approx(EXPECTED)


def test_empty_data_are_allowed():
    for likelihood in (lk.Binomial([], [], "t"), lk.Poisson([], "t"), lk.Normal([], "t", 1), lk.Gamma([], 2, "t")):
        assert likelihood(t=0.5) == 0
        assert likelihood.simulate({"t": np.full(2, 0.5)}, 0).shape == (2, 0)
    assert lk.Normal([], lambda t: t * np.empty(0), cov=np.empty((0, 0)))(t=1.0) == 0


@pytest.mark.parametrize(
    ("build_likelihood", "message"),
    [
        (lambda: lk.Normal([1, np.nan, 2], "mu", 1), r"x\[1\] is nan"),
        (lambda: lk.Normal([1, None, 2], "mu", 1), r"x\[1\] is nan"),
        (lambda: lk.Normal(pd.Series([1, None], dtype="Float64"), "mu", 1), r"x\[1\] is nan"),
        (lambda: lk.Normal(Y, "mu", [1, 1, np.inf]), r"sd\[2\] is inf"),
        (lambda: lk.Normal(Y, "mu", [1, 0, 1]), r"sd\[1\] is 0, but must be positive"),
        (lambda: lk.Normal(Y, "mu", -1), "sd is -1"),
        (lambda: lk.Normal(Y, "mu", [1, 1]), "sd has 2 values for 3"),
        (lambda: lk.Normal(Y, "mu", [1]), "sd has 1 values for 3"),
        (lambda: lk.Normal(Y, "mu", np.eye(3)), "sd must be one column"),
        (lambda: lk.Normal(Y, "mu"), "exactly one of"),
        (lambda: lk.Normal(Y + 1j, "mu", 1), "x must be real"),
        (lambda: lk.Normal(["a"], "mu", 1), "x must be real"),
        (lambda: lk.Normal("y", "mu", 1), "x must be numbers"),
        (lambda: lk.Normal(pd.date_range("2020", periods=2), "mu", 1), "x must be real"),
        (lambda: lk.Normal(pd.Series(pd.date_range("2020", periods=2, tz="UTC")), "mu", 1), "x must be real"),
        (lambda: lk.Normal(np.ma.array(Y, mask=MASK), "mu", 1), r"x\[1\] is masked"),
        (lambda: lk.Normal(Y, "mu", table.MaskedColumn(SD, mask=MASK)), r"sd\[1\] is masked"),
        (lambda: lk.Normal(Masked(Y * u.m, MASK), "mu", "s"), r"x\[1\] is masked"),
        (lambda: lk.Normal(Y, lambda mu: mu * np.ma.array(Y, mask=MASK), 1)(mu=1.0), "mean returned masked"),
        (lambda: lk.Normal(Y * u.m, "mu", SD), "sd has no unit"),
        (lambda: lk.Normal(Y, "mu", SD * u.m), "sd is in m"),
        (lambda: lk.Normal(Y * u.ABmag, "mu", SD * u.STmag), "sd is in mag"),
        (lambda: lk.Normal(Y * u.Jy, "mu", SD * u.ABmag), "sd is in mag"),
        (lambda: lk.Normal(Y * u.m, "mu", SD * u.s), "sd is in s"),
        (lambda: lk.Normal([1 * u.m, 2 * u.km], "mu", "s"), "x (must be real|is a list of quantities)"),
        (lambda: lk.Normal(Y, lambda mu: mu * u.m, 1)(mu=1.0), "result of mean is in m"),
        (lambda: lk.Normal(Y, lambda mu: mu * Y[:, None] + Y, 1)(mu=1.0), r"mean returned shape \(3, 3\)"),
        (lambda: lk.Normal(Y, lambda mu: mu * Y[:2], 1)(mu=1.0), r"mean returned shape \(2,\)"),
        (lambda: lk.Normal(Y, lambda mu: None, 1)(mu=1.0), "result of mean must be numbers"),
        (lambda: lk.Normal(Y, lambda *mu: mu, 1), "mean must name the parameters"),
        (lambda: lk.Normal(Y, "z", 1)(z=[1.0, 2.0]), "holds 2 values for 3"),
        (lambda: lk.Normal(Y[:1], "z", 1)(z=[1.0, 2.0]), "holds 2 values for 1"),
        (lambda: lk.Normal(Y, "mu", 1)(), "needs a value for mu"),
        (lambda: lk.Normal(Y, "mu", SD).with_data([1, 2]), "data has 2 values"),
        (lambda: lk.Normal(Y, mb.LinearMean(np.ones((2, 1)), "a"), 1), "2 rows for 3"),
        (lambda: lk.Normal(Y, mb.LinearMean(np.ones((3, 2)), "a"), 1)(a=1.0), "2 columns"),
        (lambda: lk.Normal(Y, "mu", cov=np.eye(2)), r"cov must have shape \(3, 3\)"),
        (lambda: lk.Normal(Y, "mu", cov=np.diag([1, -1, 1])), r"cov\[1, 1\] is -1"),
        (lambda: lk.Normal(Y, "mu", cov=np.tri(3)), r"cov\[0, 1\] is 0, but must be equal"),
        (lambda: lk.Normal(Y, "mu", cov=[[1, 0, 0], [0, 1, 2], [0, 2, 1]]), "not positive definite.*index 2"),
        (lambda: lk.Normal(Y, "mu", cov=np.outer(Y, Y) / 7), "not positive definite.*index 1"),
        (lambda: lk.Poisson([1, -1], "r"), r"counts\[1\] is -1"),
        (lambda: lk.Poisson([1, 2, 2.5], "r"), r"counts\[2\] is 2.5"),
        (lambda: lk.Poisson([1, 2], "r", [1, -1]), r"exposure\[1\] is -1"),
        (lambda: lk.Poisson([1, 2], "r", [1, 0]), r"counts\[1\] is 2"),
        (lambda: lk.Poisson([1, 2], "r").with_data([1, -2]), r"counts\[1\] is -2"),
        (lambda: lk.Binomial([1, 11], 10, "p"), r"successes\[1\] is 11"),
        (lambda: lk.Binomial([1, 1], [3, 2.5], "p"), r"trials\[1\] is 2.5"),
        (lambda: lk.Binomial(1, 3, 1.5), "p is 1.5"),
        (lambda: lk.Multinomial([1, 2], ["a", "b"])(a=0.5, b=0.7), "p sums to 1.2"),
        (lambda: lk.Gamma([1, 0], 2, "r"), r"x\[1\] is 0"),
        (lambda: lk.Exponential([1, -1], "r"), r"x\[1\] is -1"),
        (lambda: lk.Distribution([1, -1], stats.lognorm, s="s", scale="m"), r"x\[1\] is -1"),
        (lambda: lk.Distribution([1, 1.5], stats.geom, p="p"), r"x\[1\] is 1.5"),
        (lambda: lk.Distribution(Y, stats.gamma, shape="k"), "takes the arguments a, loc, scale"),
        (lambda: lk.Unbinned(Y, lambda x: x, (0, 3)), r"events\[1\] is 4"),
        (lambda: lk.Unbinned(Y, lambda x: x, (5, 0)), "low < high"),
        (lambda: lk.Binned([1, 2], [0, 1], "s"), "edges has 2 values"),
        (lambda: lk.Binned([1, 2], [0, 1, 1], "s"), r"edges\[2\] is 1"),
        (lambda: lk.Censored(lk.Normal(Y, "mu", 1), upper=[0, 2, 0]), r"upper\[1\] is 2"),
        (lambda: lk.Censored(lk.Normal(Y, "mu", 1), upper=[1]), "upper has 1 values"),
        (lambda: lk.Censored(lk.Normal(Y, "mu", 1), upper=MASK, lower=MASK), "both kinds"),
        (lambda: lk.Censored(lk.Normal(Y, "mu", cov=np.eye(3)), floor=0), "independent data"),
        (lambda: lk.Outliers(lk.Normal(Y, "mu", 1), lk.Normal(SD, 0, 9), 0.1), "same data"),
        (lambda: lk.NormalXY(Y, Y, lambda x: x, [1, -1, 1], 1), r"x_sd\[1\] is -1"),
        (lambda: lk.NormalXY(Y, Y, lambda x: x, 5, 1), "Give population"),
        (lambda: lk.NormalXY(Y[:2], Y, lambda x: x, 0.1, 1), "x has shape"),
    ],
)
def test_invalid_input_raises_an_error_that_names_it(build_likelihood, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build_likelihood()
