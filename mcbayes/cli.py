"""The `mcbayes` command: inspect a saved result, a chain or a checkpoint, without the code that made it."""

import argparse
import sys
import time
import warnings
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mcbayes.results.posterior import Posterior


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command with `arguments`, by default those of the process, and return its exit status."""
    parser = argparse.ArgumentParser(prog="mcbayes", description="Bayesian fits of physics models.")
    summary = "print the table and convergence diagnostics of a result or chain, or the state of a checkpoint"
    command = parser.add_subparsers(dest="command", required=True).add_parser("show", help=summary, description=summary)
    command.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="written by Posterior.save or by checkpoint=, or the root of GetDist or cobaya chains",
    )
    command.add_argument("--corner", type=Path, metavar="IMAGE", help="also write a corner plot (.png, .pdf or .svg)")
    options = parser.parse_args(arguments)
    try:
        _show_file(options.file, options.corner)
    except (OSError, ValueError) as error:
        print(f"mcbayes: {error}", file=sys.stderr)
        return 1
    return 0


def _show_file(path: Path, image_path: Path | None) -> None:
    # The imports are deferred so that --help is fast.
    from mcbayes.exceptions import ConvergenceWarning
    from mcbayes.execution.checkpoint_file import is_checkpoint
    from mcbayes.results.io.chain_import import is_chain_path, load_chain
    from mcbayes.results.io.netcdf import load

    posterior: Posterior | None
    if is_chain_path(path) and not (path.is_file() and is_checkpoint(path.resolve())):
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the table lists the problems
            posterior = load_chain(path)
    else:
        posterior = _show_checkpoint(path.resolve()) if is_checkpoint(path.resolve()) else load(path)
    if posterior is not None:
        print(posterior)
    if image_path is not None:
        if posterior is None:
            raise ValueError(f"{path} holds no result to plot yet; it will once the run finishes or a budget ends.")
        posterior.corner().savefig(image_path)


def _show_checkpoint(path: Path) -> Posterior | None:
    """Print the state of the run, and return its last result, if any."""
    from mcbayes.execution.checkpoint_file import read_record
    from mcbayes.execution.record import FINISHED_OUTCOME
    from mcbayes.results.checkpoint_result import decode_result

    record = read_record(path)
    age = timedelta(seconds=round(max(0, time.time() - record.saved_at)))
    state = {None: "running, or killed", FINISHED_OUTCOME: "finished"}.get(record.outcome, f"stopped: {record.outcome}")
    names = (variable.name for variable in record.fingerprint.variables if variable.role == "sampled")
    print(f"Checkpoint of a fit of {', '.join(names)} with seed {record.seed}")
    print(f"State: {state}; saved {age} ago")
    print(f"Progress: {record.status.format_counts() if record.outcome == FINISHED_OUTCOME else record.status}")
    if record.result is None:
        return None
    posterior = decode_result(record.result)
    print(f"\nThe last result returned, after {posterior.diagnostics.calls:,} calls:")
    return posterior
