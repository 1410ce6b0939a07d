"""One BLAS thread during a run, because the rounding of a matrix product depends on the thread count."""

from contextlib import AbstractContextManager

from threadpoolctl import ThreadpoolController


def limit_blas_threads() -> AbstractContextManager[object]:
    """Limit BLAS to one thread now, and return a context manager that restores the earlier limits on exit.

    Libraries that already have one thread are skipped, so that overlapping runs do not restore each other's limit.
    """
    controller = ThreadpoolController().select(user_api="blas")
    threaded_paths = [library["filepath"] for library in controller.info() if library["num_threads"] != 1]
    return controller.select(filepath=threaded_paths).limit(limits=1)
