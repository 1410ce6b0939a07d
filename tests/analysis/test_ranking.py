import re

import numpy as np
import pytest
from scipy import stats

import mcbayes as mb
from mcbayes.likelihoods import Normal, StudentT
from tests.analysis.reference_posteriors import (
    build_polynomial_posterior,
    build_posterior_from_draws,
    simulate_line_data,
    solve_linear_model,
)

X, Y = simulate_line_data(curvature=0.8)


def compute_exact_loo_terms(degree):
    """Exact leave-one-out: the evidence of all the data over that of all but one."""
    matrix = np.vander(X, degree + 1, increasing=True)
    whole = solve_linear_model(matrix, Y, 0.5, 0, 5)[2]
    return np.array(
        [whole - solve_linear_model(np.delete(matrix, i, 0), np.delete(Y, i), 0.5, 0, 5)[2] for i in range(20)]
    )


def build_mean_posterior(likelihood, log_evidence=0.0, data=Y, sd=1.0):
    draws = np.random.default_rng(0).normal(np.mean(data), sd / len(data) ** 0.5, 1000)
    return build_posterior_from_draws(mb.Model({"a": (-50, 50)}, likelihood), draws, log_evidence)


@pytest.fixture(scope="module")
def fits():
    return {
        "line": build_polynomial_posterior(X, Y, 0.5),
        "parabola": build_polynomial_posterior(X, Y, 0.5, 2),
        "cubic": build_polynomial_posterior(X, Y, 0.5, 3),
    }


def test_bayes_factors_and_loo_match_exact_refits(fits):
    ranking = mb.rank_models(fits)
    table, logs = ranking.table, {label: fit.evidence.log for label, fit in fits.items()}
    assert (ranking.by, ranking.best, list(table.index)) == ("evidence", "parabola", ["parabola", "cubic", "line"])
    assert table.loc["line", "log_bayes_factor"] == pytest.approx(logs["line"] - logs["parabola"])
    assert table.loc["cubic", "probability"] == pytest.approx(np.exp(logs["cubic"]) / np.exp(list(logs.values())).sum())
    exact = {
        "line": compute_exact_loo_terms(1),
        "parabola": compute_exact_loo_terms(2),
        "cubic": compute_exact_loo_terms(3),
    }
    for label, terms in exact.items():
        error = 4 * (4 * table.loc[label, "p_loo"] / 4000) ** 0.5
        difference = terms - max(exact.values(), key=np.sum)
        assert table.loc[label, "elpd"] == pytest.approx(terms.sum(), abs=error)
        assert table.loc[label, "elpd_difference_error"] == pytest.approx(20**0.5 * difference.std(ddof=1), abs=error)
    assert "The evidence favours parabola over cubic." in str(ranking)


def test_sampled_evidences_give_a_bayes_factor_with_its_error(fits):
    sampled = {
        k: mb.sample(fits[k].model, method="ensemble", ess=500, seed=1, progress=False) for k in ("line", "cubic")
    }
    row = mb.rank_models(sampled, loo=False).table.loc["line"]
    assert row["log_bayes_factor_error"] == pytest.approx(np.hypot(*(fit.evidence.error for fit in sampled.values())))
    exact = fits["line"].evidence.log - fits["cubic"].evidence.log
    assert abs(row["log_bayes_factor"] - exact) < 4 * row["log_bayes_factor_error"]


def test_order_of_a_sum_does_not_matter():
    first, second = Normal(Y[:8], "a", 3.0), Normal(Y[8:], "a", 3.0)
    ranking = mb.rank_models(
        {"one": build_mean_posterior(first + second, sd=3), "other": build_mean_posterior(second + first, sd=3)}
    )
    assert list(ranking.table["elpd_difference_error"]) == [0, 0]
    assert "does not decide" in str(ranking)


def test_without_evidences_loo_ranks():
    ranking = mb.rank_models(
        {
            "tight": build_mean_posterior(Normal(Y, "a", 1.0), None),
            "wide": build_mean_posterior(Normal(Y, "a", 3.0), None, sd=3),
        }
    )
    assert (ranking.by, ranking.best) == ("loo", "wide")
    assert re.match("tight: .*no evidence.*prior is improper", ranking.notes[0])


def test_influential_datum_makes_loo_unreliable():
    x, y = np.r_[X, 40], np.r_[Y, 70]
    ranking = mb.rank_models(
        {"flat": build_polynomial_posterior(x, y, 30.0, 0), "line": build_polynomial_posterior(x, y, 0.5)}
    )
    assert list(ranking.table.loc[["flat", "line"], "unreliable_points"]) == [0, 1]
    assert "line: leave-one-out is unreliable" in str(ranking)


def test_unconverged_results_are_marked_and_labels_stay_text(fits):
    with pytest.warns(mb.ConvergenceWarning, match="<b> has not converged"):
        ranking = mb.rank_models(
            {"a": fits["line"], "<b>": build_polynomial_posterior(X, Y, 0.5, problems=("Too short.",))}, loo=False
        )
    assert "NOT CONVERGED" in str(ranking)
    assert "<b>" not in ranking._repr_html_()


def test_incompatible_results_raise_after_loading_too(fits, tmp_path):
    results = {
        **fits,
        "hand": build_mean_posterior(lambda a: stats.norm.logpdf(Y.mean(), a)),
        "partly": build_mean_posterior(Normal(Y, "a", 1.0) + (lambda a: 0.0)),
        "fewer": build_mean_posterior(Normal(Y[1:], "a", 1.0)),
        "robust": build_mean_posterior(StudentT(Y, "a", 1.0)),
    }
    for label, result in results.items():
        result.save(tmp_path / label)
    for each in (results, {label: mb.load(tmp_path / label) for label in results}):
        for label, message in (("hand", "may drop constants"), ("partly", "may drop"), ("fewer", "different data")):
            with pytest.raises(ValueError, match=f"'line'.*'{label}'.*{message}"):
                mb.rank_models({"line": each["line"], label: each[label]})
        assert mb.rank_models({"line": each["line"], "robust": each["robust"]}, loo=False).best == "robust"
        assert "drop the same constants" in str(mb.rank_models({"one": each["hand"], "two": each["hand"]}))

    ranking = mb.rank_models({"line": mb.load(tmp_path / "line", model=fits["line"].model), "cubic": each["cubic"]})
    assert list(ranking.table["elpd"].isna()) == [True, False]
    assert "cubic has no leave-one-out terms" in str(ranking)


def test_invalid_input_raises(fits):
    with pytest.raises(TypeError, match="dict of results"):
        mb.rank_models(list(fits.values()))
    with pytest.raises(ValueError, match="at least two"):
        mb.rank_models({"line": fits["line"]})
    with pytest.raises(ValueError, match=r"Fewer than two.*improper"):
        mb.rank_models({"one": build_mean_posterior(lambda a: 0.0), "two": build_mean_posterior(lambda a: 0.0, None)})


def test_latex_table_has_the_printed_numbers_and_keeps_labels_as_text():
    x, y = simulate_line_data()
    ranking = mb.rank_models(
        {"50% line": build_polynomial_posterior(x, y, 0.5), "[flat]": build_polynomial_posterior(x, y, 0.5, degree=0)}
    )
    best, worst = ranking.latex().splitlines()[4:6]
    assert best.startswith(rf"50\% line & ${ranking.table['log_evidence'].iloc[0]:.3f}$ & $0$ & $1$")
    assert worst.startswith("{}[flat] & $-") and r"\times 10^{-" in worst and r"\pm" in worst
    unconverged = build_polynomial_posterior(x, y, 0.5, problems=("Too few draws.",))
    with pytest.warns(mb.ConvergenceWarning):
        assert (
            r"\textbf{NOT CONVERGED}"
            in mb.rank_models({"a": unconverged, "b": build_polynomial_posterior(x, y, 0.5)}).latex()
        )


def build_loo_only_posterior(*arguments, **options):
    posterior = build_polynomial_posterior(*arguments, **options)
    return build_posterior_from_draws(posterior.model, posterior.points)


def test_loo_decides_only_for_a_large_difference():
    x, y = simulate_line_data(60, curvature=0.8)
    line, parabola, cubic = (build_loo_only_posterior(x, y, 0.5, degree) for degree in (1, 2, 3))
    assert "Leave-one-out prediction favours b over a." in str(mb.rank_models({"a": line, "b": parabola}))
    assert "Leave-one-out prediction does not decide" in str(mb.rank_models({"a": cubic, "b": parabola}))


def test_unreliable_loo_of_the_best_model_does_not_decide():
    x, y = simulate_line_data()
    x, y = np.r_[x, 40], np.r_[y, 81]
    fits = {"flat": build_loo_only_posterior(x, y, 30.0, 0), "line": build_loo_only_posterior(x, y, 0.5)}
    ranking = mb.rank_models(fits)
    runner_up = ranking.table.loc["flat"]
    assert -runner_up["elpd_difference"] > max(4, 2 * runner_up["elpd_difference_error"])
    assert "does not decide between line and flat" in str(ranking)
