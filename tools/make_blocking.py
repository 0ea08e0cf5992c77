"""Writes engine/cutline/client/blocking from engine/cutline/client/aio. With --check it only compares."""

import re
import subprocess
import sys
from pathlib import Path

CLIENT_DIRECTORY = Path(__file__).parent.parent / "engine" / "cutline" / "client"
HEADER = "# Made from ../aio/{name} by tools/make_blocking.py. Change that file, not this one.\n"
#: Patterns and their replacements, in order.
REPLACEMENTS = {
    r"\n    def __await__\(.*\n.*\n": "",
    r"\basync def\b": "def",
    r"\bawait ": "",
    r"\b__a(enter|exit)__\b": r"__\1__",
    r"\bAsyncExport\b": "Export",
    r"\bAsyncGenerator\b": "Generator",
    r"\bclient\.aio\b": "client.blocking",
    r"\bclient\.gathering_driver\b": "client.direct_driver",
    r"\bGatheringDriver\b": "DirectDriver",
}


def generate_blocking_source(source: Path) -> str:
    text = source.read_text(encoding="utf-8")
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    text = HEADER.format(name=source.name) + text
    for command in (["check", "--fix", "--quiet", "--select", "I,F401"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *command, "--stdin-filename", str(source), "-"]
        text = subprocess.run(ruff, input=text, capture_output=True, encoding="utf-8", check=True).stdout
    return text


def main() -> None:
    for source in sorted((CLIENT_DIRECTORY / "aio").glob("[!_]*.py")):
        target, text = CLIENT_DIRECTORY / "blocking" / source.name, generate_blocking_source(source)
        if "--check" not in sys.argv:
            target.write_text(text, encoding="utf-8")
        elif not target.exists() or target.read_text(encoding="utf-8") != text:
            sys.exit(f"{target} is out of date: run python tools/make_blocking.py")


if __name__ == "__main__":
    main()
