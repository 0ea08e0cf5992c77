"""Installs a conda-forge package into the user's cache, once."""

import asyncio
import hashlib
import logging
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from cutline.errors import UnsuitableServer
from cutline.server.paths import get_cache_dir

log = logging.getLogger("cutline.server")


def install_package(spec: str) -> Path:
    """Return the install prefix of `spec`. Concurrent callers wait; an interrupted install is repeated."""
    cache = get_cache_dir()
    prefix = cache / "servers" / f"{spec.split()[0]}-{hashlib.sha256(spec.encode()).hexdigest()[:8]}"
    # Packages embed their prefix, so an atomic rename is impossible. A marker file completes the install.
    marker = prefix / "installed"
    if marker.exists():
        return prefix
    try:
        prefix.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(cache / "servers" / "install.lock"):
            if not marker.exists():
                log.warning("Installing %s from conda-forge into %s (first run only)", spec, prefix)
                shutil.rmtree(prefix, ignore_errors=True)
                # A thread of its own, because the caller's may be running an event loop.
                with ThreadPoolExecutor(1) as thread:
                    thread.submit(asyncio.run, _download(spec, prefix, cache / "conda")).result()
                marker.write_text(spec)
    except Exception as error:  # rattler's errors share no base class
        raise UnsuitableServer(
            f"Could not install {spec} from conda-forge into {cache}: {error}. "
            "Put a recent redis-server on PATH, or give the URL of a running Redis."
        ) from error
    return prefix


async def _download(spec: str, prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [spec],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
