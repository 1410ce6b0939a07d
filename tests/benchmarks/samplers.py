"""Compare mcbayes with other samplers on posteriors with exact answers: accuracy, likelihood calls and CPU time.

    python -m tests.benchmarks.samplers [--samplers NAME ...] [--problems NAME ...] [--seeds N] [--timeout SECONDS]

Each run is added to a record as it ends; the tables and the figure show the latest runs of everything in it.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import mcbayes as mb
from mcbayes.plots import style
from tests.benchmarks.peers import SAMPLERS, run_mcbayes
from tests.benchmarks.problems import PROBLEMS, QUANTILE_LEVELS, build_small_regression, compute_quantile_errors


def score_result(result, reference_draws, log_evidence):
    """Return a row. A run is correct if its quantiles are within 5 standard errors and its log evidence within 0.1."""
    row = {"calls": result.calls, "seconds": result.seconds, "status": "unfinished"}
    if result.finished:
        errors = compute_quantile_errors(
            result.draws, np.quantile(reference_draws, QUANTILE_LEVELS, axis=0), result.ess, result.weights
        )
        evidence_error = np.nan if result.log_evidence is None else abs(result.log_evidence - log_evidence)
        status = "wrong" if np.abs(errors).max() > 5 or evidence_error > 0.1 else "correct"
        row |= {"status": status, "z_squared": np.mean(errors**2), "evidence_error": evidence_error}
    return row


def run_benchmarks(options):
    warnings.simplefilter("ignore", mb.ConvergenceWarning)
    run_mcbayes(build_small_regression(), None, 0, None)  # excludes imports from the timings
    for name in options.problems:
        problem = PROBLEMS[name]()
        reference_draws, log_evidence = problem.draw_reference()
        for sampler in options.samplers:
            for seed in range(options.seeds if sampler == "mcbayes" else 1):
                row = score_result(
                    SAMPLERS[sampler](problem, reference_draws, seed, options.timeout), reference_draws, log_evidence
                )
                row = {"problem": name, "size": reference_draws.shape[1], "sampler": sampler, "seed": seed} | row
                with options.record.open("a") as record:
                    print(json.dumps(row), file=record)


def summarize_runs(runs):
    groups = runs.drop_duplicates(["problem", "sampler", "seed"], keep="last").groupby(["problem", "sampler"])
    return groups.agg(
        size=("size", "first"),
        calls=("calls", "mean"),
        max_calls=("calls", "max"),
        seconds=("seconds", "mean"),
        z=("z_squared", lambda values: values.mean() ** 0.5),
        evidence_error=("evidence_error", "max"),
        runs=("status", "size"),
        correct=("status", lambda statuses: sum(statuses == "correct")),
        wrong=("status", lambda statuses: sum(statuses == "wrong")),
    )


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(row) + " |")
    print()


def print_report(table):
    problems = [name for name in PROBLEMS if (name, "mcbayes") in table.index]
    peers = [name for name in SAMPLERS if name != "mcbayes" and name in table.index.get_level_values("sampler")]
    mcbayes_rows = table.xs("mcbayes", level="sampler").loc[problems]
    print_table(
        ["Problem", "Parameters", "Correct", "Wrong", "rms z", "Max log Z error", "Calls", "Worst seed", "Seconds"],
        [
            f"`{r.Index}`|{r.size}|{r.correct}/{r.runs}|{r.wrong}|{r.z:.2f}|{r.evidence_error:.3f}|{r.calls:,.0f}|"
            f"{r.max_calls:,.0f}|{r.seconds:.1f}".split("|")
            for r in mcbayes_rows.itertuples()
        ],
    )

    def format_cell(problem, peer):
        if (problem, peer) not in table.index:
            return ""
        row = table.loc[problem, peer]
        cost = f"{row.calls / 1000:,.0f}k, {row.seconds:,.0f} s"
        return cost if row.correct else f"wrong ({cost})" if row.wrong else "unfinished"

    print_table(["Problem", *peers], [[f"`{name}`", *(format_cell(name, peer) for peer in peers)] for name in problems])
    ratios = []
    for peer in peers:
        peer_rows = table.xs(peer, level="sampler").query("correct > 0")
        calls, seconds = (np.exp(np.log(peer_rows[key] / mcbayes_rows[key]).mean()) for key in ("calls", "seconds"))
        ratios.append([peer, str(len(peer_rows)), f"{calls:.1f}", f"{seconds:.1f}"])
    print_table(["Peer", "Problems solved", "Calls / mcbayes", "Time / mcbayes"], ratios)
    return problems, ["mcbayes", *peers]


@style.styled
def plot_calls(table, problems, samplers):
    figure, [[axes]] = style.figure(size=(style.PAGE, 5))
    colors = [*style.COLORS, "black", "gray"]
    for index, (sampler, marker) in enumerate(zip(samplers, "osD^vp<>", strict=False)):
        rows = table.xs(sampler, level="sampler").reindex(problems)
        positions, correct = np.arange(len(problems)) + 0.1 * (index - 3.5), (rows.correct == rows.runs).to_numpy()
        wrong, marker_style = (rows.wrong > 0).to_numpy(), {"color": colors[index], "markersize": 5}
        axes.plot(rows.calls[correct], positions[correct], marker, label=sampler, **marker_style)
        axes.plot(rows.calls[wrong], positions[wrong], marker, fillstyle="none", **marker_style)
    axes.set(xscale="log", xlabel="likelihood calls for 4,000 effective draws (open: wrong; absent: unfinished)")
    axes.set_yticks(range(len(problems)), problems)
    axes.set_yticks(np.arange(len(problems)) + 0.5, minor=True)
    axes.grid(axis="y", which="minor")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samplers", nargs="*", default=list(SAMPLERS), choices=SAMPLERS)
    parser.add_argument("--problems", nargs="*", default=list(PROBLEMS), choices=PROBLEMS)
    parser.add_argument("--seeds", type=int, default=10, help="for mcbayes; each peer runs once")
    parser.add_argument("--timeout", type=float, default=180, help="seconds after which a peer is stopped")
    parser.add_argument("--record", type=Path, default=Path("build/samplers.jsonl"))
    options = parser.parse_args()
    options.record.parent.mkdir(exist_ok=True)
    run_benchmarks(options)
    table = summarize_runs(pd.read_json(options.record, lines=True))
    if "mcbayes" in table.index.get_level_values("sampler"):
        plot_calls(table, *print_report(table)).savefig(options.record.with_suffix(".png"))
