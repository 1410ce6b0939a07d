import gc
import io
import weakref

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.contour import ContourSet
from matplotlib.path import Path
from matplotlib.text import Text
from scipy import stats

import mcbayes as mb
from mcbayes.model.variable import Variable
from mcbayes.plots import style
from mcbayes.plots.axis import CornerAxis
from mcbayes.plots.ticks import choose_ticks
from tests.plots.legibility import assert_legible
from tests.results.factories import build_edge_case_posterior, build_posterior, mark_unconverged

X, Y = np.random.default_rng(0).normal(size=(2, 10_000))


@pytest.fixture(scope="module")
def awkward_posterior():
    return build_edge_case_posterior()


def get_figure_text(figure):
    return "\n".join(text.get_text().replace("\n", " ") for text in figure.findobj(Text))


def get_shaded_intervals(panel):
    return [
        (fill.get_paths()[0].vertices[:, 0].min(), fill.get_paths()[0].vertices[:, 0].max())
        for fill in panel.collections
    ]


def compute_enclosed_fractions(panel, x, y):
    """The fractions of the points within the outer and the inner filled contour."""
    filled = next(artist for artist in panel.collections if isinstance(artist, ContourSet) and artist.filled)
    points, fractions = panel.transData.transform(np.column_stack([x, y])), []
    for band in filled.get_paths()[1:]:
        rings = panel.transData.transform_path(band).to_polygons()
        fractions.append(np.mean(sum(Path(ring).contains_points(points) * 1 for ring in rings) % 2))
    return np.cumsum(fractions[::-1])[::-1]


@pytest.mark.parametrize(
    ("x", "y", "options"),
    [
        (X, Y, {}),
        (1e-30 * X, 1e30 * (X + 0.1 * Y), {}),
        (X, X**2 + 0.3 * Y, {}),
        (X / Y, Y, {}),
        (X + 30 * np.sign(Y[::-1]), Y, {}),
        (np.exp(3 * X), Y, {"log": ["x"]}),
        (X, Y, {"ranges": {"x": (-2.6, 9)}}),
    ],
)
def test_contours_enclose_the_fractions_in_the_caption(x, y, options):
    figure = build_posterior({"x": x, "y": y}).corner(**options)
    assert compute_enclosed_fractions(figure.axes[2], x, y) == pytest.approx([0.95, 0.68], abs=0.012)
    assert "68% and 95% of the draws" in get_figure_text(figure)


def test_contours_at_other_levels_and_against_a_bound():
    figure = build_posterior({"x": np.abs(X), "y": Y}, {"x": (0, 9)}).corner(contours=[0.5, 0.9, 0.99])
    assert compute_enclosed_fractions(figure.axes[2], np.abs(X), Y) == pytest.approx([0.99, 0.9, 0.5], abs=0.012)
    assert figure.axes[2].get_xlim()[0] == 0
    assert "50% and 90% and 99%" in get_figure_text(figure)


@pytest.mark.parametrize(("kind", "level"), [("hpd", "90% HPD region"), ("equal-tailed", "90% equal-tailed interval")])
@pytest.mark.parametrize("name", ["a/b", "Ω_m", "signal", "twin", "lambda"])
def test_title_shading_and_table_agree(awkward_posterior, name, kind, level):
    figure = awkward_posterior.corner(name, prob=0.9, kind=kind)
    cell = awkward_posterior.latex(0.9, kind=kind, names=[name]).splitlines()[4].split(" & ")[1].removesuffix(r" \\")
    assert cell in figure.axes[0].get_title().replace("\n", " ")
    assert level in get_figure_text(figure)
    marginal = awkward_posterior.marginal(name)
    region = marginal.hpd(0.9).intervals if kind == "hpd" else [marginal.interval(0.9)]
    low, high = figure.axes[0].get_xlim()
    np.testing.assert_allclose(get_shaded_intervals(figure.axes[0]), region, rtol=0, atol=2e-4 * (high - low))


def test_default_title_and_shading_are_the_median_and_equal_tails(awkward_posterior):
    figure = awkward_posterior.corner("Ω_m")
    assert "Median and 68% equal-tailed interval" in get_figure_text(figure)
    np.testing.assert_allclose(
        get_shaded_intervals(figure.axes[0]), [np.quantile(awkward_posterior["Ω_m"], [0.16, 0.84])], atol=1e-3
    )
    assert "Limits: 68%, one-sided" in get_figure_text(awkward_posterior.corner("signal"))


@pytest.mark.parametrize(
    ("center", "sd", "offset"), [(2459000.1234, 3e-4, "2459000.1"), (1.7e9 + 0.1234, 3e-4, "1700000000.1")]
)
def test_large_offsets_are_positional(center, sd, offset):
    posterior = build_posterior({"epoch": center + sd * X})
    assert offset in posterior.corner().axes[0].get_xlabel()
    figure = posterior.trace()
    figure.canvas.draw()
    assert offset in figure.axes[0].yaxis.get_offset_text().get_text()


@pytest.mark.parametrize("scale", [1e-170, 1e170])
def test_corner_does_not_depend_on_the_unit(scale):
    figure = build_posterior({"x": scale * X, "y": scale * Y}).corner()
    figure.canvas.draw()
    x, density = figure.axes[0].lines[0].get_data()
    assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)


def test_quantity_with_nan_draws_leaves_the_other_panels_intact():
    posterior = build_posterior({"x": X}, derived={"root": lambda x: np.sqrt(x)})
    figure = posterior.corner()
    assert "undefined" in figure.axes[3].get_title()
    assert len(get_shaded_intervals(figure.axes[0])) == 1
    assert f"not finite in {100 * np.mean(X < 0):.3g}% of the draws" in posterior.table()


def test_mode_at_a_periodic_bound_is_drawn_contiguously(awkward_posterior):
    panel = awkward_posterior.corner("phase", truths=[6.2]).axes[0]
    np.testing.assert_allclose(get_shaded_intervals(panel), [(-0.2, 0.4)], atol=0.03)
    assert panel.lines[-1].get_xdata()[0] == pytest.approx(6.2 - 2 * np.pi)
    labels = [float(label.get_text()) for label in panel.get_xticklabels()]
    assert labels == pytest.approx(panel.get_xticks() % (2 * np.pi))


def test_broad_periodic_region_is_shaded_at_both_ends():
    angle = np.random.default_rng(0).vonmises(0, 1, 4000) % (2 * np.pi)
    posterior = build_posterior({"x": angle}, {"x": mb.Parameter((0, 2 * np.pi), periodic=True)})
    [(low, high)] = posterior.marginal("x").hpd(0.68).intervals
    np.testing.assert_allclose(
        sorted(get_shaded_intervals(posterior.corner().axes[0])), [(0, high), (low, 2 * np.pi)], atol=1e-3
    )


@pytest.mark.parametrize(
    ("low", "high", "log", "factor", "value"),
    [
        (-3.1, 2.9, False, "", lambda tick: tick),
        (2.7e-9, 3.4e-9, False, r"$(\times 10^{-9})$", lambda tick: tick * 1e-9),
        (6.16e7, 6.3e7, False, r"$(\times 10^{7})$", lambda tick: tick * 1e7),
        (
            1.00115965214,
            1.00115965222,
            False,
            r"$(\times 10^{-10}+1.001159652)$",
            lambda tick: 1.001159652 + tick * 1e-10,
        ),
        (-2458000.56, -2458000.5, False, "$(-2458001)$", lambda tick: tick - 2458001),
        (0.2, 15, True, "", lambda tick: tick),
    ],
)
def test_tick_labels_read_as_their_positions(low, high, log, factor, value):
    ticks = choose_ticks(CornerAxis(Variable("x"), low, high, log), 4)
    assert ticks.factor == factor
    assert len(ticks.labels) > 1
    read = [value(float(label.replace("−", "-"))) for label in ticks.labels]
    assert read == pytest.approx(ticks.positions, rel=0, abs=1e-4 * (high - low))


@pytest.mark.parametrize(
    "names", [["g"], ["signal"], ["twin", "g"], ["draw", "signal", "m_Z"], pytest.param(None, marks=pytest.mark.slow)]
)
def test_no_text_overlaps_or_is_clipped_at_print_size(awkward_posterior, names):
    figure = mark_unconverged(awkward_posterior).corner(names, truths={"signal": 1})
    assert_legible(figure)
    assert figure.get_figwidth() < 7.1
    assert "NOT CONVERGED" in figure.get_suptitle()


@pytest.mark.parametrize(("names", "width"), [("m_Z", 3.4), (["m_Z", "signal"], 3.4), (["m_Z", "a/b", "phase"], 5.1)])
def test_figure_is_as_wide_as_it_will_be_printed(awkward_posterior, names, width):
    assert awkward_posterior.corner(names).get_figwidth() == pytest.approx(width, abs=0.02)


def test_legibility_check_can_fail(awkward_posterior):
    figure = awkward_posterior.corner("g")
    figure.axes[0].set_xlabel("long " * 40)
    with pytest.raises(AssertionError, match="clipped"):
        assert_legible(figure)


def test_overlays_are_matched_by_name_with_unit_areas_and_a_legend():
    many = np.random.default_rng(1).normal(size=(3, 100_000))
    small = build_posterior({"x": X[:1000], "y": Y[:1000] + 100}, {"w": -1.0})
    large = mark_unconverged(build_posterior({"w": many[2], "y": 2 * many[1] + 100, "x": many[0] + 5}))
    figure = mb.corner({"_small $5": small, r"$\Lambda$ large": large})
    assert [panel.get_xlabel() for panel in figure.axes[6:]] == ["x", "y", "w"]
    for panel, means in ((figure.axes[0], (0, 5)), (figure.axes[4], (100, 100))):
        for line, mean in zip(panel.lines, means, strict=True):
            x, density = line.get_data()
            assert np.trapezoid(density, x) == pytest.approx(1, abs=0.01)
            assert np.trapezoid(density * x, x) / np.trapezoid(density, x) == pytest.approx(mean, abs=0.15)
    assert figure.axes[0].get_xlim() == figure.axes[3].get_xlim()
    assert figure.axes[4].get_xlim() == figure.axes[3].get_ylim()
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [r"_small \$5", r"$\Lambda$ large"]
    assert figure.get_suptitle() == r"NOT CONVERGED: $\Lambda$ large"
    assert_legible(figure)


@pytest.mark.parametrize("size", [1, 2, 20, 200])
def test_constant_and_undefined_columns_and_few_draws_are_drawn(size):
    derived = {"same": lambda x: 0 * x + 3.5, "root": lambda x: np.sqrt(-abs(x))}
    figure = build_posterior({"x": X[:size], "y": Y[:size]}, chains=1, derived=derived).corner()
    assert [figure.axes[index].get_title().split()[-1] for index in (10, 15)] == ["$3.5$", r"$\mathrm{undefined}$"]
    assert figure.axes[4].has_data()
    assert_legible(figure)


def test_derived_integer_gets_an_integer_axis():
    panel = build_posterior({"x": X}, derived={"positive": lambda x: x > 1}).corner("positive").axes[0]
    assert panel.get_xticks().tolist()[:2] in ([0, 1], [-1, 0])
    assert np.trapezoid(*panel.lines[0].get_data()[::-1]) == pytest.approx(1)


def test_log_axis_shows_density_per_decade():
    panel = build_posterior({"x": 10 ** (2 * X)}).corner(log="x").axes[0]
    x, density = panel.lines[0].get_data()
    assert panel.get_xscale() == "log"
    assert density == pytest.approx(stats.norm(0, 2).pdf(np.log10(x)), abs=0.015)


def test_truths_are_shown_even_far_from_the_draws():
    model = mb.Model({"z": mb.Parameter((-99, 99), size=2)}, lambda z: 0.0)
    panel = build_posterior({"z[0]": X, "z[1]": Y}, model=model).corner("z", truths={"z": [8, None]}).axes[2]
    assert [line.get_xdata()[0] for line in panel.lines] == [8]
    assert panel.get_xlim()[1] > 8


def test_prior_overlay_includes_the_log_prior():
    model = mb.Model({"x": (0, 1)}, lambda x: 0.0, lambda x: np.log(x), vectorized=False)
    posterior = build_posterior({"x": stats.beta(5, 5).rvs(1000, random_state=0)}, model=model)
    figure = posterior.corner(prior=True)
    x, density = figure.axes[0].lines[1].get_data()
    assert density[x < 0.9] == pytest.approx(2 * x[x < 0.9], abs=0.15)
    assert "prior" in get_figure_text(figure)


def test_exact_marginal_is_drawn_in_closed_form():
    coin = mb.sample(mb.Model({"p": stats.beta(2, 3)}, mb.likelihoods.Binomial(7, trials=10, p="p")), seed=1)
    x, density = coin.corner().axes[0].lines[0].get_data()
    assert density == pytest.approx(stats.beta(9, 6).pdf(x))


@pytest.mark.parametrize(
    ("label", "shown"),
    [
        ("a_b 5% <c> & d", "a_b 5% <c> & d"),
        ("US$", r"US\$"),
        ("$5 to $10", r"\$5 to \$10"),
        (r"$\Omega_m$ in $", r"$\Omega_m$ in \$"),
        (r"$\nonsense{$", r"\$\nonsense{\$"),
    ],
)
def test_labels_stay_text_unless_they_are_math(label, shown):
    figure = build_posterior({"x": X[:400]}).corner(labels=[label])
    assert figure.axes[0].get_xlabel() == shown
    assert figure.axes[0].get_title().startswith(shown)
    assert_legible(figure)


def test_no_figure_leaks_and_no_setting_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    posterior = build_posterior({"x": X, "y": Y})
    before = pyplot.get_fignums(), dict(matplotlib.rcParams)
    figure = posterior.corner()
    for kind in ("pdf", "svg"):
        figure.savefig(io.BytesIO(), format=kind)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert (pyplot.get_fignums(), dict(matplotlib.rcParams)) == before
    assert not list(tmp_path.iterdir())
    reference = weakref.ref(figure)
    del figure
    while gc.collect():  # weakly keyed caches let go only once their keys have been collected
        pass
    assert reference() is None


@pytest.mark.slow
def test_million_draws_of_25_parameters_take_bounded_memory():
    import tracemalloc

    rng = np.random.default_rng(0)
    posterior = build_posterior({f"x{index}": rng.normal(size=10**6) for index in range(25)})
    tracemalloc.start()
    figure = posterior.corner()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * 25 * 8 * 10**6
    assert len(figure.axes) == 625
    assert len(posterior.corner(["x3", "x1"]).axes) == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"truth": [0, 0]}, "truth"),
        ({"names": ["xx"]}, "did you mean 'x'"),
        ({"names": []}, "names"),
        ({"truths": [0]}, "each of x, y"),
        ({"truths": {"z": 0}}, "In truths"),
        ({"truths": {"x": np.nan}}, "finite"),
        ({"log": ["x"]}, "0 or less"),
        ({"log": True}, "list the names"),
        ({"ranges": {"x": (1, 0)}}, "ranges"),
        ({"contours": [68, 95]}, "contours"),
        ({"kind": "eti"}, "kind"),
        ({"width": 800}, "inches"),
        ({"prior": True}, "improper"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build_posterior({"x": X[:200], "y": Y[:200]}).corner(**options)


def test_invalid_posteriors_raise():
    one = build_posterior({"x": X[:200]}, {"x": mb.Parameter((-9, 9), unit="m")})
    other = build_posterior({"x": X[:200]}, {"x": mb.Parameter((-9, 9), unit="km")})
    for given, message in [
        ([one], "dict"),
        ({"a": one, "b": other}, "different units"),
        (dict.fromkeys(range(len(style.COLORS) + 1), one), "told apart"),
        (build_posterior({f"x{index}": X[:200] for index in range(100)}), "names="),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            mb.corner(given)


def test_none_in_a_range_keeps_the_default_limit():
    posterior = build_posterior({"a": np.random.default_rng(0).normal(5, 1, 400)})
    default_limits = posterior.corner().axes[0].get_xlim()
    assert posterior.corner(ranges={"a": (0, None)}).axes[0].get_xlim() == (0, default_limits[1])
    with pytest.raises(ValueError, match="ranges gives 'a'"):
        posterior.corner(ranges={"a": ("low", 9)})


@pytest.mark.parametrize("most", [2, 3, 4, 5])
def test_every_axis_has_two_ticks_to_show_its_scale(most):
    for low, width in np.random.default_rng(0).uniform([-3, 1], [3, 10], (150, 2)):
        assert 2 <= len(choose_ticks(CornerAxis(Variable("a"), low, low + width), most).positions) <= most, (low, width)


@pytest.mark.parametrize(
    ("compute_ridge", "sd", "is_transposed"),
    [(lambda x: -2 * x, 1e-4, False), (np.square, 0.003, False), (lambda x: np.exp(x / 2), 0.01, True)],
)
def test_contours_resolve_a_ridge_narrower_than_a_grid_cell(compute_ridge, sd, is_transposed):
    columns = [X, compute_ridge(X) + sd * Y][:: -1 if is_transposed else 1]
    panel = build_posterior(dict(zip("xy", columns, strict=True))).corner().axes[2]
    outer_contour = next(artist for artist in panel.collections if not artist.filled).get_paths()[0]
    along, across = outer_contour.vertices.T[:: -1 if is_transposed else 1]
    # In the coordinates (X, Y) the exact 95% contour is a circle.
    radii = np.hypot(along, (across - compute_ridge(along)) / sd)
    assert radii == pytest.approx(np.sqrt(stats.chi2(2).ppf(0.95)), rel=0.15)
