"""The result of `fit_datasets`: posteriors by key, and a table with one row per data set."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

from mcbayes.results.catalog.store import CatalogStore
from mcbayes.results.lazy_types import DataFrame
from mcbayes.results.parameter_summary import RegionKind, check_region_options
from mcbayes.results.posterior import DEFAULT_PROB, Posterior

CONVERGED, UNCONVERGED, FAILED = VERDICTS = ("converged", "not converged", "failed")
STATISTIC_COLUMNS = ("estimate", "low", "high", "mean", "sd", "text")
DIAGNOSTIC_COLUMNS = ("verdict", "converged", "reason", "notes", "ess", "rhat", "calls", "log_evidence")


class Catalog(Mapping[Hashable, Posterior]):
    """A mapping from the key of each data set that has a posterior to that `Posterior`. Made by `fit_datasets`.

    Posteriors are read from disk on each access, so memory does not grow with their number.

    Attributes:
        failures: For each data set without a posterior, the reason.
    """

    def __init__(
        self,
        store: CatalogStore,
        outcomes: Mapping[Hashable, int | str],
        attach_model: Callable[[Hashable, Posterior], Posterior],
    ) -> None:
        self._store = store
        self._keys = list(outcomes)
        self._fit_ids = {key: outcome for key, outcome in outcomes.items() if isinstance(outcome, int)}
        self._attach_model = attach_model
        self.failures = MappingProxyType({key: text for key, text in outcomes.items() if isinstance(text, str)})

    def __getitem__(self, key: Hashable) -> Posterior:
        if key in self.failures:
            raise KeyError(f"Data set {key!r} has no posterior. {self.failures[key]}")
        return self._attach_model(key, self._store.read_posterior(self._fit_ids[key]))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._fit_ids)

    def __len__(self) -> int:
        return len(self._fit_ids)

    def __contains__(self, key: object) -> bool:
        return key in self._fit_ids

    def __repr__(self) -> str:
        counts = self.count_verdicts()
        count_text = ", ".join(f"{counts[verdict]:,} {verdict}" for verdict in VERDICTS)
        return f"Catalog({len(self._keys):,} data sets: {count_text})"

    def count_verdicts(self) -> Counter[str]:
        """Return the number of data sets that are "converged", "not converged" and "failed"."""
        return Counter(self._read_row(key)["verdict"] for key in self._keys)

    def summary(self, prob: float = 0.68, *, kind: RegionKind = "auto") -> DataFrame:
        """Return one row per data set, in the order of `datasets`, with the options of `Posterior.summary`.

        `verdict` is "converged", "not converged" or "failed", and `reason` explains the last two. Each quantity `q`
        has the columns `q_estimate`, `q_low`, `q_high`, `q_mean`, `q_sd` and `q_text`, which shows limits and
        separate intervals, and `q_unit` if it has one. The default table is stored; other options read every posterior.
        """
        import pandas as pd

        check_region_options(prob, kind)
        rows = [
            self._read_row(key)
            if key in self.failures or (prob, kind) == (DEFAULT_PROB, "auto")
            else build_summary_row(self._store.read_posterior(self._fit_ids[key]), prob, kind)
            for key in self._keys
        ]
        columns = dict.fromkeys([*DIAGNOSTIC_COLUMNS, *(column for row in rows for column in row)])
        return pd.DataFrame(rows, index=pd.Index(self._keys), columns=list(columns))

    def _read_row(self, key: Hashable) -> dict[str, Any]:
        if key in self.failures:
            return {"verdict": FAILED, "converged": False, "reason": self.failures[key], "notes": ""}
        return self._store.read_summary(self._fit_ids[key])


def build_summary_row(posterior: Posterior, prob: float = DEFAULT_PROB, kind: RegionKind = "auto") -> dict[str, Any]:
    """Return the row of `Catalog.summary` for one posterior, with values that JSON can hold."""
    diagnostics = posterior.diagnostics
    row = {
        "verdict": CONVERGED if diagnostics.converged else UNCONVERGED,
        "converged": diagnostics.converged,
        "reason": " ".join(diagnostics.problems),
        "notes": " ".join(diagnostics.notes),
        "ess": float(diagnostics.ess),
        "rhat": float(diagnostics.rhat),
        "calls": int(diagnostics.calls),
        "log_evidence": float(posterior.evidence.log) if posterior.has_evidence else math.nan,
    }
    for name, statistics in posterior.summary(prob, kind=kind).to_dict("index").items():
        row |= {f"{name}_{column}": statistics[column] for column in STATISTIC_COLUMNS}
        if unit := posterior.variable(name).unit:
            row[f"{name}_unit"] = unit
    return row
