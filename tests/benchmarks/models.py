"""The cost of calling a model, of analyzing and normalizing a log_prior, and of quadrature.

python -m tests.benchmarks.models
"""

import time

import numpy as np
from scipy import stats

import mcbayes as mb
from mcbayes.inference.prior import estimate_prior_integral
from tests.inference.quadrature.cases import CASES, SLOW_CASES
from tests.prior_analysis.log_priors import PROPER, PROPER_AND_SLOW, build_model


def time_call(function, *args, **options):
    started_at = time.process_time()
    return function(*args, **options), time.process_time() - started_at


def measure_call_overhead():
    names = dict.fromkeys("abcde", (0, 1))
    models = {
        "by vector": mb.Model(names, lambda theta: 0.0).evaluate_likelihood,
        "by name": mb.Model(names, lambda a, b, c, d, e: 0.0).evaluate_likelihood,
        "with a blob": mb.Model(names, lambda theta: (0.0, 1.0), blobs="x").evaluate_likelihood,
        "flat priors": mb.Model(names, lambda theta: 0.0).evaluate_prior,
        "normal priors": mb.Model({name: stats.norm() for name in names}, lambda theta: 0.0).evaluate_prior,
    }
    print(f"{'microseconds a point':24} {'batch 1':>8} {'64':>8} {'100000':>8}")
    for label, evaluate in models.items():
        costs = []
        for size, repeat_count in ((1, 2000), (64, 500), (100_000, 1)):
            batches = [np.full((size, 5), 0.5)] * repeat_count
            costs.append(time_call(list, map(evaluate, batches))[1] * 1e6 / size / repeat_count)
        print(f"{label:24}", *(f"{cost:8.2f}" for cost in costs))


def measure_prior_normalization():
    print(f"\n{'log_prior':24} {'seconds':>8} {'error':>8} {'stated':>8}")
    for name, (parameters, log_prior, expected) in (PROPER | PROPER_AND_SLOW).items():
        integral, seconds = time_call(estimate_prior_integral, build_model(parameters, log_prior), 0)
        print(f"{name:24} {seconds:8.2f} {integral.log - expected:8.4f} {integral.error:8.4f}", flush=True)


def measure_quadrature():
    print(f"\n{'quadrature':24} {'calls':>9} {'seconds':>8} {'log Z':>8} {'stated':>8} {'cdf':>8}")
    for name, case in (CASES | SLOW_CASES).items():
        posterior, seconds = time_call(mb.sample, case.build_model(), method="quadrature", seed=0, progress=False)
        errors = [np.nan] * 3
        if case.log_evidence is not None:
            errors[:2] = abs(posterior.evidence.log - case.log_evidence), posterior.evidence.error
        for parameter, expected in case.marginals.items():
            x = posterior.marginal(parameter).ppf(np.linspace(0.002, 0.99, 50))
            errors[2] = np.fmax(errors[2], np.abs(posterior.marginal(parameter).cdf(x) - expected.cdf(x)).max())
        print(f"{name:24} {posterior.diagnostics.calls:9} {seconds:8.2f}", *(f"{e:8.0e}" for e in errors), flush=True)


if __name__ == "__main__":
    measure_call_overhead()
    measure_prior_normalization()
    measure_quadrature()
