"""The progress of a run, shown as a bar in a terminal or notebook and as occasional lines in a log."""

import contextlib
import math
import shutil
import sys
import time
from dataclasses import dataclass, replace

from tqdm import tqdm

BAR_INTERVAL_SECONDS = 0.2
LOG_INTERVAL_SECONDS = 60.0
MAX_BAR_WIDTH = 100  # characters
SLOW_RUN_SECONDS = 3600.0
MIN_PROJECTION_SECONDS, MIN_PROJECTION_CALL_COUNT = 30.0, 8  # heuristic: before these, start-up costs dominate
_STREAM_ERRORS = (AttributeError, ValueError, OSError)  # the stream is None, closed or broken


@dataclass(frozen=True)
class RunStatus:
    """The phase and counts of a run. `elapsed_seconds` is summed over its resumptions."""

    phase: str = "starting"
    ess: float | None = None
    target_ess: float | None = None
    call_count: int = 0
    elapsed_seconds: float = 0.0

    def __str__(self) -> str:
        return f"{self.phase}: {self.format_counts()}"

    @property
    def finished_fraction(self) -> float | None:
        """The filled part of the bar, or None if there is no bar."""
        if not self.target_ess or self.ess is None or not math.isfinite(self.ess):
            return None
        return min(self.ess / self.target_ess, 1)

    def format_counts(self) -> str:
        """Return text such as "ESS 2,000 of 4,000, 5,000 calls in 00:03"."""
        cost_text = f"{self.call_count:,} calls in {tqdm.format_interval(self.elapsed_seconds)}"
        if self.ess is None or not math.isfinite(self.ess):
            return cost_text
        target_text = f" of {self.target_ess:,.0f}" if self.target_ess else ""
        return f"ESS {math.floor(self.ess):,}{target_text}, {cost_text}"


@dataclass(frozen=True)
class CatalogStatus(RunStatus):
    """The counts of a run over many data sets. `finished_count` includes the failed and the restored fits."""

    total_count: int = 0
    finished_count: int = 0
    failed_count: int = 0
    restored_count: int = 0

    @property
    def finished_fraction(self) -> float | None:
        return self.finished_count / self.total_count if self.total_count else None

    def format_counts(self) -> str:
        """Return text such as "20 of 1,000 data sets (1 failed) in 00:03, 02:27 left"."""
        text = f"{self.finished_count:,} of {self.total_count:,} data sets"
        text += f" ({self.failed_count:,} failed)" if self.failed_count else ""
        text += f" in {tqdm.format_interval(self.elapsed_seconds)}"
        new_count, pending_count = self.finished_count - self.restored_count, self.total_count - self.finished_count
        if new_count and pending_count:
            text += f", {tqdm.format_interval(self.elapsed_seconds * pending_count / new_count)} left"
        return text


@dataclass(frozen=True)
class RunForecast:
    """The likelihood calls of a typical run, and the limits that may end it sooner."""

    call_count: float
    max_calls: float = math.inf
    max_seconds: float = math.inf

    def project_seconds(self, status: RunStatus) -> float:
        """Return the projected duration of the whole run, or 0 if it is too early to tell."""
        if status.elapsed_seconds < MIN_PROJECTION_SECONDS or status.call_count < MIN_PROJECTION_CALL_COUNT:
            return 0.0
        call_count = max(min(self.call_count, self.max_calls), status.call_count)
        return min(status.elapsed_seconds * call_count / status.call_count, self.max_seconds)


class ProgressDisplay:
    """Writes to stderr. A stream that is None, closed or broken is ignored, so that it cannot end the run.

    Args:
        forecast: If it projects over `SLOW_RUN_SECONDS`, the display says so once and suggests the surrogate method.

    Attributes:
        next_update_time: The monotonic time at which `show_status` should next be called.
    """

    def __init__(self, forecast: RunForecast | None = None) -> None:
        self.next_update_time = 0.0
        self._forecast = forecast
        self._stream = sys.stderr
        self._is_interactive = False
        with contextlib.suppress(*_STREAM_ERRORS):
            self._is_interactive = self._stream.isatty() or type(self._stream).__module__.startswith("ipykernel")
        self._shown_phases: set[str] = set()
        self._line_length = 0

    def is_new_phase(self, phase: str) -> bool:
        return phase not in self._shown_phases

    def show_status(self, status: RunStatus) -> None:
        """Redraw the bar, or append a line to a log."""
        self._shown_phases.add(status.phase)
        interval_seconds = BAR_INTERVAL_SECONDS if self._is_interactive else LOG_INTERVAL_SECONDS
        self.next_update_time = time.monotonic() + interval_seconds
        if self._forecast and (projected_seconds := self._forecast.project_seconds(status)) > SLOW_RUN_SECONDS:
            self._forecast = None
            notice = (
                f"mcbayes: at this rate the run takes about {projected_seconds / 3600:,.1f} hours or more. "
                "method='surrogate' may need only a few hundred calls."
            )
            self._write_text(f"\r{notice.ljust(self._line_length)}\n" if self._is_interactive else f"{notice}\n")
        if self._is_interactive:
            line = self._format_bar(status)
            self._write_text(f"\r{line.ljust(self._line_length)}")
            self._line_length = len(line)
        else:
            self._write_text(f"mcbayes {status}\n")

    def close(self, status: RunStatus) -> None:
        """Show the final status and end the line."""
        self.show_status(status)
        if self._is_interactive:
            self._write_text("\n")

    def _write_text(self, text: str) -> None:
        with contextlib.suppress(*_STREAM_ERRORS):
            self._stream.write(text)
            self._stream.flush()

    def _format_bar(self, status: RunStatus) -> str:
        width = min(shutil.get_terminal_size().columns - 1, MAX_BAR_WIDTH)
        if status.finished_fraction is None:
            return str(status)[:width]
        # Only tqdm's formatting is used: a live bar starts a thread and fixes multiprocessing's start method.
        return tqdm.format_meter(
            n=status.finished_fraction,
            total=1,
            elapsed=status.elapsed_seconds,
            ncols=width,
            prefix=status.phase,
            ascii=not (self._stream.encoding or "").lower().startswith("utf"),
            bar_format="{desc}: |{bar}| " + status.format_counts(),
        )


class CatalogProgress:
    """Counts and shows the finished fits of `total_count` data sets."""

    def __init__(self, total_count: int) -> None:
        self._display = ProgressDisplay()
        self._started_at = time.monotonic()
        self._status = CatalogStatus("fitting", total_count=total_count)
        self._display.show_status(self._status)

    def count_fit(self, *, has_failed: bool, is_restored: bool) -> None:
        now, status = time.monotonic(), self._status
        self._status = replace(
            status,
            finished_count=status.finished_count + 1,
            failed_count=status.failed_count + has_failed,
            restored_count=status.restored_count + is_restored,
            elapsed_seconds=now - self._started_at,
        )
        if now >= self._display.next_update_time:
            self._display.show_status(self._status)

    def close(self) -> None:
        self._display.close(
            replace(self._status, phase="stopped" if self._status.finished_fraction != 1 else "finished")
        )
