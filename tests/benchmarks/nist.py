"""Fit NIST's 27 certified nonlinear regressions with wide priors and no start.

    python -m tests.benchmarks.nist DIRECTORY [--only Misra1a ...] [--seed 1] [--max-calls 1000000]

DIRECTORY holds the .dat files of NIST's Statistical Reference Datasets (nonlinear least squares).

Priors: each parameter is flat from 0 to ten times the larger in size of NIST's two starting values, with their sign,
or within that distance either side of 0 if a starting value and the certified one differ in sign. sigma is the
certified residual standard deviation. A converged fit "contains" the certified values if each is inside its
marginal's 99% HPD region and the draws reach the certified residual sum of squares; otherwise it is "wrong".
"""

import argparse
import time
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy import arctan, cos, exp, pi, sin
from scipy import stats

import mcbayes as mb


def compute_saturation(x, b1, b2):
    return b1 * (1 - exp(-b2 * x))


def compute_chwirut(x, b1, b2, b3):
    return exp(-b1 * x) / (b2 + b3 * x)


def compute_two_peaks(x, b1, b2, b3, b4, b5, b6, b7, b8):
    return b1 * exp(-b2 * x) + b3 * exp(-((x - b4) ** 2) / b5**2) + b6 * exp(-((x - b7) ** 2) / b8**2)


def compute_three_decays(x, b1, b2, b3, b4, b5, b6):
    return b1 * exp(-b2 * x) + b3 * exp(-b4 * x) + b5 * exp(-b6 * x)


def compute_cubic_ratio(x, b1, b2, b3, b4, b5, b6, b7):
    return (b1 + b2 * x + b3 * x**2 + b4 * x**3) / (1 + b5 * x + b6 * x**2 + b7 * x**3)


def compute_three_cycles(x, b1, b2, b3, b4, b5, b6, b7, b8, b9):
    cycles = [(12, b2, b3), (b4, b5, b6), (b7, b8, b9)]
    return b1 + sum(a * cos(2 * pi * x / period) + b * sin(2 * pi * x / period) for period, a, b in cycles)


CURVES = {
    "Bennett5": lambda x, b1, b2, b3: b1 * (b2 + x) ** (-1 / b3),
    "BoxBOD": compute_saturation,
    "Chwirut1": compute_chwirut,
    "Chwirut2": compute_chwirut,
    "DanWood": lambda x, b1, b2: b1 * x**b2,
    "ENSO": compute_three_cycles,
    "Eckerle4": lambda x, b1, b2, b3: b1 / b2 * exp(-0.5 * ((x - b3) / b2) ** 2),
    "Gauss1": compute_two_peaks,
    "Gauss2": compute_two_peaks,
    "Gauss3": compute_two_peaks,
    "Hahn1": compute_cubic_ratio,
    "Kirby2": lambda x, b1, b2, b3, b4, b5: (b1 + b2 * x + b3 * x**2) / (1 + b4 * x + b5 * x**2),
    "Lanczos1": compute_three_decays,
    "Lanczos2": compute_three_decays,
    "Lanczos3": compute_three_decays,
    "MGH09": lambda x, b1, b2, b3, b4: b1 * (x**2 + x * b2) / (x**2 + x * b3 + b4),
    "MGH10": lambda x, b1, b2, b3: b1 * exp(b2 / (x + b3)),
    "MGH17": lambda x, b1, b2, b3, b4, b5: b1 + b2 * exp(-x * b4) + b3 * exp(-x * b5),
    "Misra1a": compute_saturation,
    "Misra1b": lambda x, b1, b2: b1 * (1 - (1 + b2 * x / 2) ** -2),
    "Misra1c": lambda x, b1, b2: b1 * (1 - (1 + 2 * b2 * x) ** -0.5),
    "Misra1d": lambda x, b1, b2: b1 * b2 * x / (1 + b2 * x),
    "Nelson": lambda x, b1, b2, b3: b1 - b2 * x[0] * exp(-b3 * x[1]),
    "Rat42": lambda x, b1, b2, b3: b1 / (1 + exp(b2 - b3 * x)),
    "Rat43": lambda x, b1, b2, b3, b4: b1 / (1 + exp(b2 - b3 * x)) ** (1 / b4),
    "Roszman1": lambda x, b1, b2, b3, b4: b1 - b2 * x - arctan(b3 / (x - b4)) / pi,
    "Thurber": compute_cubic_ratio,
}


@dataclass(frozen=True)
class Problem:
    curve: object
    x: np.ndarray
    y: np.ndarray
    sigma: float
    residual_sum_of_squares: float  # the certified residual sum of squares
    priors: dict
    start: dict  # NIST's nearer starting values
    certified: dict

    def fit(self, **options):
        return mb.fit(self.curve, self.x, self.y, self.sigma, self.priors, progress=False, **options)


def load_problem(data_directory, name):
    lines = (Path(data_directory) / f"{name}.dat").read_text().splitlines()
    rows = [line.split() for line in lines[40:60]]
    table = {row[0]: np.array(row[2:5], float) for row in rows if row[1:2] == ["="]}
    certified_statistics = {" ".join(row[:-1]): row[-1] for row in rows if row}
    prior_widths = {key: 10 * np.abs(values[:2]).max() for key, values in table.items()}
    y, *x = np.loadtxt(lines[60:], unpack=True)
    return Problem(
        curve=CURVES[name],
        x=np.squeeze(x),
        y=np.log(y) if name == "Nelson" else y,
        sigma=float(certified_statistics["Residual Standard Deviation:"]),
        residual_sum_of_squares=float(certified_statistics["Residual Sum of Squares:"]),
        priors={
            k: (-prior_widths[k] if min(v) < 0 else 0, prior_widths[k] if max(v) > 0 else 0) for k, v in table.items()
        },
        start={key: values[1] for key, values in table.items()},
        certified={key: values[2] for key, values in table.items()},
    )


def classify_result(problem, posterior):
    """Return the outcome and its details."""
    if not posterior.diagnostics.converged:
        return "unconverged", posterior.diagnostics.problems[0][:90]
    missed = [name for name, value in problem.certified.items() if value not in posterior.marginal(name).hpd(0.99)]
    max_log_likelihood = (
        problem.y.size * stats.norm.logpdf(0, scale=problem.sigma)
        - problem.residual_sum_of_squares / problem.sigma**2 / 2
    )
    chi2_excess = 2 * (max_log_likelihood - posterior.log_likelihood.max())
    if chi2_excess > stats.chi2(len(problem.certified)).median():
        return "wrong", f"the best draw is {chi2_excess:.3g} above the certified chi-squared"
    return ("wrong", f"misses {', '.join(missed)}") if missed else ("contains the certified values", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data_directory")
    parser.add_argument("--only", nargs="+", choices=CURVES, default=CURVES, metavar="NAME")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--max-calls", type=int, default=1_000_000)
    options = parser.parse_args()
    warnings.simplefilter("ignore", mb.ConvergenceWarning)
    outcome_counts = Counter(dict.fromkeys(("contains the certified values", "unconverged", "wrong"), 0))
    for name in options.only:
        problem, started_at = load_problem(options.data_directory, name), time.process_time()
        try:
            posterior = problem.fit(seed=options.seed, max_calls=options.max_calls)
        except Exception as error:
            outcome_counts["raised an error"] += 1
            print(f"{name:9} raised {error!r:.200}", flush=True)
            continue
        seconds = time.process_time() - started_at
        outcome, detail = classify_result(problem, posterior)
        outcome_counts[outcome] += 1
        print(f"{name:9} {posterior.diagnostics.calls:8,} calls {seconds:6.1f} s  {outcome}  {detail}", flush=True)
    print("; ".join(f"{outcome}: {count}" for outcome, count in outcome_counts.items()))


if __name__ == "__main__":
    main()
