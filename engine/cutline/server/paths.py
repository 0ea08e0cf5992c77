"""Where an embedded server keeps its files, and how a client reaches its socket."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from cutline.errors import InvalidInput, UnsuitableServer

SOCKET_NAME = "redis.sock"
# `sun_path` holds 104 bytes on macOS and 108 on Linux.
_MAX_SOCKET_PATH_BYTES = 100


def get_cache_dir() -> Path:
    import platformdirs

    return Path(os.environ.get("CUTLINE_CACHE_DIR") or platformdirs.user_cache_dir("cutline")).absolute()


def resolve_data_dir(data_dir: str | Path | None) -> Path:
    if os.name != "posix":
        raise UnsuitableServer("The embedded server needs Linux or macOS. Give the URL of a Redis instead.")
    if data_dir is None:
        data_dir = os.environ.get("CUTLINE_DATA_DIR") or _get_user_data_dir()
    if not isinstance(data_dir, str | os.PathLike) or data_dir == "" or "\0" in str(data_dir):
        raise InvalidInput(f"data_dir must be the path of a directory, not {data_dir!r}", "data_dir")
    return Path(data_dir).expanduser().resolve()


def _get_user_data_dir() -> str:
    import platformdirs

    return platformdirs.user_data_dir("cutline")


def ensure_private_directory(directory: Path) -> None:
    """Create `directory`, or restrict it to mode 0700. This is the passwordless server's only protection."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    found = directory.lstat()
    if found.st_uid != os.geteuid() or directory.stat().st_uid != os.geteuid():
        raise UnsuitableServer(f"{directory} belongs to another user, so it cannot hold a private server")
    if stat.S_IMODE(found.st_mode) != 0o700:
        directory.chmod(0o700)


def get_socket_path(data_directory: Path) -> str:
    """Return a path to the socket in `data_directory` that fits a socket address and a URL.

    The socket is always in `data_directory`, so every process finds the same server regardless of its
    environment. A path that does not fit goes through a short symbolic link, which any caller can recreate.
    """
    direct = str(data_directory / SOCKET_NAME)
    if direct.isprintable() and len(direct.encode()) <= _MAX_SOCKET_PATH_BYTES:
        return direct
    import hashlib

    links = Path(f"/tmp/cutline-{os.geteuid()}")
    ensure_private_directory(links)
    link = links / hashlib.sha256(bytes(data_directory)).hexdigest()[:32]
    with suppress(FileExistsError):
        link.symlink_to(data_directory)
    return str(link / SOCKET_NAME)


def to_socket_url(path: str) -> str:
    return f"unix://{quote(path)}"
