"""The only use of xarray's private file cache. `test_arviz_reads_each_saved_version` is its contract test."""

import gc
import os
import uuid
from pathlib import Path


def detach_open_handles(path: Path) -> None:
    """Stop xarray from sharing its open handles to the resolved `path` with later readers.

    xarray shares one handle per path, and that handle still refers to the old file after a replacement. Closing it
    would make open trees load their remaining variables from the new file, so it moves to a private cache key instead.
    """
    from xarray.backends.file_manager import _PIN_LOCK, FILE_CACHE, CachingFileManager

    if not FILE_CACHE:
        return
    manager_id = str(uuid.uuid4())
    with _PIN_LOCK:
        for manager in [item for item in gc.get_objects() if type(item) is CachingFileManager]:
            is_shared = manager._manager_id == "shared" and manager._joined
            if not (is_shared and os.path.realpath(manager._args[0]) == str(path)):
                continue
            shared_key = manager._key
            manager._leave()
            manager._manager_id = manager_id
            manager._key = manager._make_key()
            manager._join()
            if shared_key in FILE_CACHE:
                FILE_CACHE[manager._key] = FILE_CACHE.pop(shared_key)
