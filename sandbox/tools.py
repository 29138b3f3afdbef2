"""Installs the pinned programs that the sandbox runs, from conda-forge into `.tools`."""

import asyncio
import fcntl
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
TOOLS = REPOSITORY / ".tools"
CHANNEL = "conda-forge"
PACKAGES = (
    "actionlint==1.7.12",
    "etcd==3.4.16",
    "kubernetes-client==1.34.3",
    "kubernetes-helm==4.2.0",
    "kubernetes-server==1.34.3",
    "prometheus==2.34.0",
)


class ToolError(RuntimeError):
    """A program could not be installed, or is not among those installed."""


def tool(name: str) -> Path:
    """The path of a program in PACKAGES, such as `kubectl` or `helm`; installs them on first use."""
    path = install("cluster", PACKAGES) / "bin" / name
    if not path.exists():
        raise ToolError(f"none of {', '.join(PACKAGES)} provides {name}")
    return path


def install(name: str, packages: Sequence[str]) -> Path:
    """Install pinned packages, such as `buildah==1.43.0`, into a prefix of their own, and return it."""
    # Packages write their prefix into their files, so it must not pass through a link that may go.
    root = TOOLS.resolve()
    prefix = root / name
    stamp = prefix / ".pins"
    pins = "\n".join(sorted(packages))

    def installed() -> bool:
        return stamp.exists() and stamp.read_text() == pins

    if installed():
        return prefix
    if sys.platform != "linux":
        raise ToolError("the sandbox needs Linux")
    root.mkdir(parents=True, exist_ok=True)
    with (root / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed():
            print(f"Installing {', '.join(packages)} from {CHANNEL} into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                asyncio.run(_download(packages, prefix, root / ".cache"))
            except Exception as error:  # rattler's errors share no base class
                raise ToolError(f"could not install from {CHANNEL}: {error}") from error
            stamp.write_text(pins)
    return prefix


async def _download(packages: Sequence[str], prefix: Path, cache: Path) -> None:
    import rattler

    records = await rattler.solve(
        [CHANNEL],
        packages,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        install("cluster", PACKAGES)
    except ToolError as error:
        sys.exit(str(error))
