import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import mcbayes as mb
from mcbayes.results.rounding import PLAIN, Precision
from tests.results.factories import build_edge_case_posterior, build_posterior, mark_unconverged

UNIFORM_GRID = np.random.default_rng(0).permutation((np.arange(4000) + 0.5) / 4000)
NORMAL = special.ndtri(UNIFORM_GRID)
ONE_SIGMA = 0.6826894921


def format_estimate(draws, prior=(-np.inf, np.inf), **options):
    return build_posterior({"x": draws}, {"x": prior}).summary(**options)["text"]["x"]


@pytest.mark.parametrize(
    ("centre", "sd", "text", "tex"),
    [
        (91.1876, 0.0021, "91.1876 ± 0.0021", r"91.1876 \pm 0.0021"),
        (3e-9, 1.2e-10, "(3.00 ± 0.12)e-9", r"(3.00 \pm 0.12) \times 10^{-9}"),
        (6.23e7, 2e5, "(6.230 ± 0.020)e7", r"(6.230 \pm 0.020) \times 10^{7}"),
        (2e30, 3e29, "(2.00 ± 0.30)e30", r"(2.00 \pm 0.30) \times 10^{30}"),
        (1.00115965218, 2e-11, "1.001159652180 ± 0.000000000020", r"1.001159652180 \pm 0.000000000020"),
        (-0.001, 0.9996, "0.0 ± 1.0", r"0.0 \pm 1.0"),
        (12347, 230, "12350 ± 230", r"12350 \pm 230"),
    ],
)
def test_display_is_rounded_by_uncertainty_and_the_data_is_not(centre, sd, text, tex):
    posterior = build_posterior({"x": centre + sd * NORMAL})
    assert text in posterior.table(ONE_SIGMA)
    assert f"${tex}$" in posterior.latex(ONE_SIGMA)
    row = posterior.summary(ONE_SIGMA).loc["x"]
    assert (row[["estimate", "mean", "low", "high"]].to_numpy(float) - centre) / sd == pytest.approx(
        [0, 0, -1, 1], abs=0.01
    )
    assert (row["sd"] / sd, row["mcse"] / sd) == pytest.approx((1, 4000**-0.5), rel=0.1)


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6), st.integers(-200, 200))
def test_rounding_keeps_two_figures_of_the_uncertainty(value, error, power):
    value, error = value * 10.0**power, error * 10.0**power
    precision = Precision.from_uncertainty(value, error)
    assert float(precision.format_number(value, PLAIN)) == pytest.approx(value, abs=0.051 * error)
    assert 9.9 < float(precision.format_number(error, PLAIN)) / 10.0**precision.last_digit_exponent < 99.1


def test_skewed_errors_reach_the_endpoints_of_the_region():
    draws = stats.gamma(3, scale=0.5).ppf(UNIFORM_GRID)
    assert format_estimate(draws, prob=0.95) == "1.3 +2.3 -1.0"
    assert format_estimate(draws, prob=0.95, kind="equal-tailed") == "1.3 +2.3 -1.0"


def test_limits():
    assert format_estimate(stats.expon.ppf(UNIFORM_GRID), (0, 50), prob=0.95) == "< 2.99"
    assert format_estimate(1 - 1e-6 * stats.expon.ppf(UNIFORM_GRID), (0, 1), prob=0.9) == "> 0.99999770"
    assert re.fullmatch(
        r"< 0\.4\d+ or > 0\.5\d+", format_estimate(stats.beta(0.5, 0.5).ppf(UNIFORM_GRID), (0, 1), prob=0.9)
    )


def test_equal_modes_are_not_reported_as_zero():
    posterior = build_posterior({"x": np.append(NORMAL - 5, NORMAL + 5)})
    assert "-5.0 ± 1.6 or 5.0 ± 1.6" in posterior.table(0.9)
    assert r"$-5.0 \pm 1.6$ or $5.0 \pm 1.6$" in posterior.latex(0.9)
    row = posterior.summary().loc["x"]
    assert (abs(row["estimate"]), row["pieces"]) == pytest.approx((5, 2), abs=0.01)
    assert "across separate modes" in posterior.table(kind="equal-tailed")


def test_many_modes_are_truncated_with_a_marker():
    assert format_estimate(0.01 * NORMAL + np.arange(4000) % 8).endswith("or elsewhere")


def test_periodic_integer_and_fixed_rows():
    assert (
        format_estimate((358 + 5 * NORMAL) % 360, mb.Parameter((0, 360), periodic=True), prob=ONE_SIGMA)
        == "358.0 ± 5.0"
    )
    table = build_posterior(
        {"n": stats.poisson(3).ppf(UNIFORM_GRID)}, {"n": stats.poisson(3), "h": 6.62607015e-34}
    ).table()
    assert re.search(r"n +3 \+1 -2 +\[1, 4\] \(77%\)", table)
    assert re.search(r"h +6.62607015e-34 +fixed", table)


def test_a_derived_quantity_that_is_sometimes_undefined_affects_only_its_row():
    posterior = build_posterior({"x": NORMAL}, derived={"root": lambda x: np.sqrt(x), "big": lambda x: x > 1})
    assert posterior.summary()["text"].tolist() == ["0.00 ± 0.99", "undefined", "0"]
    with pytest.raises(ValueError, match="root is not finite in 2000 of 4000"):
        posterior.marginal("root")


@pytest.mark.parametrize(("kind", "texts"), [("hpd", "HPD region"), ("equal-tailed", "equal-tailed interval")])
def test_tables_state_kind_and_level(kind, texts):
    posterior = build_posterior({"x": stats.expon.ppf(UNIFORM_GRID)}, {"x": (0, 99)})
    assert f"90% {texts}" in posterior.table(0.9, kind=kind)
    assert rf"90\% {texts}" in posterior.latex(0.9, kind=kind)
    row = posterior.summary(0.9, kind=kind).loc["x"]
    assert row["region"] == f"90% {texts}"
    assert (row["low"], row["high"]) == pytest.approx((0, 2.303) if kind == "hpd" else (0.0513, 2.996), abs=0.005)


def test_unknown_options_raise():
    posterior = build_posterior({"x": NORMAL})
    for options in ({"level": 0.9}, {"kind": "hdi"}, {"prob": 90}, {"names": ["y"]}):
        with pytest.raises((TypeError, ValueError)):
            posterior.summary(**options)


def test_every_table_says_when_it_has_not_converged():
    converged = build_posterior({"x": NORMAL})
    unconverged = mark_unconverged(converged, "Raise the <budget>.")
    for render in (
        str,
        repr,
        mb.Posterior.latex,
        mb.Posterior._repr_html_,
        lambda p: str(p.summary()),
        lambda p: p.summary()._repr_html_(),
    ):
        assert "NOT CONVERGED" in render(unconverged)
        assert "NOT CONVERGED" not in render(converged)
    assert "Raise the <budget>." in str(unconverged)
    assert "Raise the &lt;budget&gt;." in unconverged._repr_html_()


def test_names_stay_text_in_html():
    name, tags, texts = "<script>a&b</script>", set(), []
    posterior = build_posterior({name: np.abs(NORMAL)}, {name: mb.Parameter((0, 9), label="$a<b$ <i>", unit="<u>")})
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(posterior._repr_html_())
    assert not tags & {"script", "i", "u", "b"}
    assert {name, "$a<b$", " <i>", "<u>"} <= set(texts)


@pytest.mark.parametrize(
    ("label", "tex"),
    [
        ("a_b%&#", r"a\_b\%\&\#"),
        ("$5 to $10", r"\$5 to \$10"),
        (r"$\Omega_m$ at 5%", r"$\Omega_m$ at 5\%"),
        (r"\input{x}<", r"\textbackslash{}input\{x\}\textless{}"),
        ("Λ₀", r"\ensuremath{\Lambda}\ensuremath{{}_0}"),
        ("[Fe/H]", "{}[Fe/H]"),
    ],
)
def test_labels_stay_text_in_latex(label, tex):
    assert f"\n{tex} & " in build_posterior({"x": NORMAL}, {"x": mb.Parameter((-9, 9), label=label)}).latex()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(tmp_path):
    special_names = build_posterior(dict.fromkeys(["x", "[Fe/H]", "*σ²~^{", "$50%$ µ|"], NORMAL))
    body = mark_unconverged(build_edge_case_posterior(400)).latex() + special_names.latex()
    (tmp_path / "t.tex").write_text(
        rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}", encoding="utf-8"
    )
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "t.tex"], cwd=tmp_path, capture_output=True, timeout=60
    )
    assert process.returncode == 0, process.stdout
