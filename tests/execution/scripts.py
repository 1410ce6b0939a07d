"""Running a user's script in a process of its own."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Open MPI on loopback and shared memory alone, with more ranks than cores, and as root in a container.
MPI_ENVIRONMENT = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}


@contextlib.contextmanager
def start_script(directory, text, *arguments, launcher=(sys.executable,)):
    """Run `text` in its own process group, which is killed afterwards. Its output goes to `directory / "log"`."""
    (directory / "script.py").write_text(textwrap.dedent(text))
    with (directory / "log").open("w") as log:
        process = subprocess.Popen(
            [*launcher, "script.py", *map(str, arguments)],
            cwd=directory,
            env=os.environ | MPI_ENVIRONMENT | {"PYTHONPATH": str(ROOT)},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "wait_until timed out"
        time.sleep(0.01)
