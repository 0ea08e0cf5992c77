"""The manual's examples run and print the documented output, and its links resolve.

A page runs from top to bottom, in an empty directory and on a server of its own:

    python   with `cutline`, `db` and `url` defined
    pycon    likewise, as a doctest
    sh       under `bash -e`, with CUTLINE_REDIS_URL set; not in the README, whose commands install
    text     straight after a python or sh block, it is that block's output, with ... for anything
"""

import contextlib
import doctest
import io
import os
import re
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import cutline
import cutline.server
from cutline.cli import COMMANDS
from support.datasketches_proxy import import_datasketches

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").rglob("*.md"))]
INHERITED_VARIABLES = (
    "CUTLINE_CACHE_DIR",
    "CUTLINE_SERVER_BINARY",
    "CUTLINE_DATASKETCHES_PYTHON",
    "CUTLINE_REQUIRE_SERVERS",
)
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def parse_tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def run_python(block, page, names):
    # Blank lines in front give a traceback the page's own line numbers.
    code = compile("\n" * (block.map[0] + 1) + block.content, str(page), "exec", dont_inherit=True)
    if "redis_om" in block.content:
        pytest.importorskip("redis_om", reason="the rest of the page needs redis_om")
    if "datasketches" in block.content:
        import_datasketches()
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(code, names)
    return output.getvalue()


def run_doctest(block, page, names):
    test = doctest.DocTestParser().get_doctest(block.content, names, page.name, str(page), block.map[0] + 1)
    report = io.StringIO()
    result = doctest.DocTestRunner(optionflags=LOOSELY).run(test, out=report.write, clear_globs=False)
    assert result.attempted and not result.failed, report.getvalue()
    names.update(test.globs)


def run_shell(block, page):
    command = ["bash", "-e", "-c", block.content]
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert process.returncode == 0, f"{page.name}, line {block.map[0] + 1}:\n{process.stdout}{process.stderr}"
    return process.stdout


@pytest.fixture
def names(request, tmp_path, monkeypatch):
    """Set up the environment of one page, and yield the global names of its examples."""
    monkeypatch.chdir(tmp_path)
    for name in [
        name for name in os.environ if name.startswith("CUTLINE_") and name not in INHERITED_VARIABLES
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CUTLINE_DATA_DIR", str(tmp_path / "default"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if sys.dont_write_bytecode:
        # Without a bytecode cache each command compiles its imports, which takes several times as long.
        monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(request.config.cache.mkdir("bytecode")))
    with cutline.server.scratch() as url, cutline.connect(url) as db:
        monkeypatch.setenv("CUTLINE_REDIS_URL", url)
        yield {"__name__": "example", "cutline": cutline, "db": db, "url": url}
    for server_directory in tmp_path.rglob("cutline-server"):
        cutline.server.stop(server_directory.parent)


@every_page
def test_the_examples_run_and_show_their_real_results(page, names):
    output = None
    for token in parse_tokens(page):
        language = token.info if token.type == "fence" else None
        if language == "text" and output is not None:
            same = doctest.OutputChecker().check_output(token.content, output, LOOSELY)
            assert same, f"{page.name}, line {token.map[0] + 1}: the output was\n{output}"
        output = None
        if language == "python":
            output = run_python(token, page, names)
        elif language == "pycon":
            run_doctest(token, page, names)
        elif language == "sh" and page != README:
            output = run_shell(token, page)


def get_anchors(page):
    """Return the anchors that GitHub generates for the headings of `page`."""
    tokens = parse_tokens(page)
    titles = [tokens[i + 1].content for i, token in enumerate(tokens) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@every_page
def test_relative_links_resolve(page):
    inline = [child for token in parse_tokens(page) for child in token.children or ()]
    broken = []
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in inline)):
        parts = urlsplit(link)
        target = page.parent / unquote(parts.path) if parts.path else page
        if not parts.scheme and not (
            target.exists() and (not parts.fragment or unquote(parts.fragment) in get_anchors(target))
        ):
            broken.append(link)
    assert broken == []


def test_the_pages_that_the_code_names_exist():
    directories = [ROOT / name for name in ("engine", "sketches", "bench")]
    sources = [
        path for directory in directories for path in directory.rglob("*") if path.suffix in (".py", ".lua")
    ]
    named = {name for path in sources for name in re.findall(r"docs/[\w-]+\.md", path.read_text("utf-8"))}
    assert named and [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_names_every_command_method_option_and_field():
    def find_undocumented(names, pattern, pages):
        text = "".join(page.read_text(encoding="utf-8") for page in pages)
        return [name for name in names if name[0] != "_" and not re.search(pattern.format(name), text)]

    reference = [*cutline.Options.__struct_fields__, *cutline.Standing.__struct_fields__]
    assert find_undocumented([*reference, *cutline.errors.__all__], "`{}`", [ROOT / "docs/boards.md"]) == []
    assert find_undocumented(COMMANDS, "`{}[` ]", [ROOT / "docs/cli.md"]) == []
    assert find_undocumented([*dir(cutline.Board), *dir(cutline.Database)], r"[`.]{}[`(]", PAGES) == []
