"""Takes a named folder for a sandbox's state, without harming a running sandbox or anyone else's files."""

import fcntl
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MARKER = ".readyby-sandbox"


@contextmanager
def claim_folder(path: Path) -> Iterator[Path]:
    """Clears what an earlier sandbox left. What this one writes stays afterwards, for its logs."""
    folder = path.resolve()
    folder.mkdir(0o700, parents=True, exist_ok=True)
    marker = folder / _MARKER
    if not marker.exists() and any(folder.iterdir()):
        raise RuntimeError(f"{folder} holds files that are not a sandbox's: name a new or empty folder")
    with marker.open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RuntimeError(f"a sandbox is already running in {folder}: stop it, or name another folder") from None
        for leftover in set(folder.iterdir()) - {marker}:
            if leftover.is_dir() and not leftover.is_symlink():
                shutil.rmtree(leftover)
            else:
                leftover.unlink()
        yield folder
