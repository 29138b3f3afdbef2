"""Finds promtool. conda-forge's Prometheus lacks it, so on Debian and Ubuntu it is unpacked into .tools."""

import fcntl
import shutil
import subprocess
import tempfile
from pathlib import Path

from sandbox.tools import TOOLS, ToolError


def promtool() -> Path:
    if found := shutil.which("promtool"):
        return Path(found)
    path = TOOLS.resolve() / "promtool"
    if not path.exists():
        if not shutil.which("apt-get"):
            raise ToolError("promtool is not on PATH: it comes with every release of Prometheus")
        path.parent.mkdir(parents=True, exist_ok=True)
        with (path.parent / ".promtool.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                _unpack_from_apt(path)
    return path


def _unpack_from_apt(path: Path) -> None:
    """With package lists of its own, so that it needs no root, and installs and starts nothing."""
    with tempfile.TemporaryDirectory(dir=path.parent) as name:
        folder = Path(name)
        (folder / "lists" / "partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]

        def succeeds(*command: str | Path) -> bool:
            return subprocess.run(command, cwd=folder, capture_output=True).returncode == 0

        succeeds(*apt, "update")  # one broken source among several does no harm
        # Later releases give it a package of its own.
        if not any(succeeds(*apt, "download", package) for package in ("promtool", "prometheus")):
            raise ToolError("promtool is not on PATH, and apt could not download it")
        subprocess.run(["dpkg-deb", "--extract", next(folder.glob("*.deb")), folder / "root"], check=True)
        (folder / "root" / "usr" / "bin" / "promtool").replace(path)
