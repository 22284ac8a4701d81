"""Programs from conda-forge, installed once into the user's cache. Needs no root."""

import asyncio
import fcntl
import hashlib
import os
import subprocess
import sys
from pathlib import Path

USER_CACHE_DIRECTORY = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
# Under root, Postgres runs as user nobody, which cannot access root's home directory.
CACHE_DIRECTORY = (Path("/var/cache") if os.geteuid() == 0 else USER_CACHE_DIRECTORY) / "trainshed"


def install_packages(*packages: str) -> Path:
    """Install `packages` and their dependencies if necessary, and return the prefix."""
    prefix = (
        CACHE_DIRECTORY / "programs" / hashlib.sha256(" ".join(packages).encode()).hexdigest()[:12]
    )
    prefix.mkdir(parents=True, exist_ok=True)
    with (prefix / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".complete").exists():
            subprocess.run([sys.executable, __file__, prefix, *packages], check=True)
            (prefix / ".complete").touch()
    return prefix


async def _solve_and_install(prefix, *packages):
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache_dir=CACHE_DIRECTORY / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=CACHE_DIRECTORY / "packages", show_progress=False
    )


if __name__ == "__main__":
    asyncio.run(_solve_and_install(*sys.argv[1:]))
    os._exit(0)  # rattler's threads can crash interpreter shutdown, hence the subprocess
