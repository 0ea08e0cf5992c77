"""Repairs the append-only file (AOF) of a server that died in the middle of a write."""

import re
from pathlib import Path

from cutline.server.process import LOG_NAME

_TRUNCATED_AOF_PATTERN = re.compile(r"Unexpected end of file reading the append only file (\S+?)\. ")


def repair_truncated_aof(binary: Path, data_directory: Path) -> bool:
    """Remove the incomplete last write if it made the server fail to start, and return whether it did.

    That write was never acknowledged. Any other damage is left for an operator to inspect.
    """
    import subprocess

    match = _TRUNCATED_AOF_PATTERN.search((data_directory / LOG_NAME).read_text(errors="replace"))
    if match is None:
        return False
    # Under this name, the server executable checks an AOF and truncates it at a transaction boundary.
    command = ["redis-check-aof", "--fix", f"appendonlydir/{match[1]}"]
    return not subprocess.run(
        command, executable=binary, cwd=data_directory, input=b"y\n", capture_output=True
    ).returncode
