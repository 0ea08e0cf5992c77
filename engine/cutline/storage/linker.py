"""Renders a Lua script, and joins it with the modules that it requires into one text.

Redis keeps nothing between calls, so every call builds every function anew, which can cost more than the
work itself. The linker therefore leaves out whatever a call does not need:

- A module that is required only inside a function is built when that line runs.
- A function that nothing refers to is removed.
- A script can be specialised with constants, which describe the board's shape and the kind of call. A line
  that starts with `--%` is then a Jinja statement, and `rules.NAME` is replaced by the constant of that name.
  Without constants those lines are ordinary comments, so a shared module must be correct with every block.

Each line of the text can be traced to its file and line, for error messages.
"""

import json
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

LUA_DIRECTORY = Path(__file__).parent / "lua"
_REQUIRE = re.compile(r'require\("(\w+)"\)')
_EAGER_REQUIRE = re.compile(r'^local \w+ = require\("(\w+)"\)$', re.MULTILINE)
_COMMENT = re.compile(r"^ *--.*", re.MULTILINE)
_STATEMENT = re.compile(r" *--% (.*)")
_RULE = re.compile(r"\b(?:shard\.)?rules\.(\w+)")
_EXPORT = re.compile(r"^return (\w+)\n\Z", re.MULTILINE)
_FUNCTION = re.compile(r"^function (?!makers)\w+(\.\w+)\(.*?^end\n", re.MULTILINE | re.DOTALL)
_FIELD = re.compile(r"\.\w+")
_FUNCTION_NAME = re.compile(r"^function (\w+)\.(\w+)\(", re.MULTILINE)
_MODULE_TABLE = re.compile(r"^local (\w+) = \{", re.MULTILINE)
_ERROR_LOCATION = re.compile(r"@?user_script: ?(\d+)")

#: These surround the lazy modules. Even the functions that make them are built only when one is needed.
_LOADER_START = """local made, makers
local function load(name)
if not made then
made, makers = {}, {}
"""
_LOADER_END = """end
made[name] = made[name] or makers[name]()
return made[name]
end
"""

type Constants = Mapping[str, str | int | bool]


class _Source(NamedTuple):
    path: Path
    text: str
    #: For each line of `text`, its number in the file.
    line_numbers: list[int]


class LinkedScript(NamedTuple):
    text: str
    #: The line of `text` at which each source starts, ascending, and that source.
    start_lines: list[int]
    sources: list[_Source]

    def map_error_lines(self, message: str) -> str:
        """Return a Redis error message with each line number of `text` replaced by its file and line."""

        def format_location(location: re.Match[str]) -> str:
            index = max(0, bisect_right(self.start_lines, int(location[1])) - 1)
            path, _, line_numbers = self.sources[index]
            offset = min(max(0, int(location[1]) - self.start_lines[index]), len(line_numbers) - 1)
            return f"lua/{path}:{line_numbers[offset]}"

        return _ERROR_LOCATION.sub(format_location, message)


@cache
def _list_modules() -> dict[str, Path]:
    """Return each file's path below `LUA_DIRECTORY` by its name, which is unique across subdirectories."""
    return {path.stem: Path(path.parent.name, path.name) for path in LUA_DIRECTORY.glob("*/*.lua")}


def _render_source(path: Path, constants: Constants) -> _Source:
    lines = (LUA_DIRECTORY / path).read_text(encoding="utf-8").splitlines()
    line_numbers = list(range(1, len(lines) + 1))
    if constants and any(map(_STATEMENT.match, lines)):
        from minijinja import Environment

        # The template outputs line numbers instead of code, so Lua needs no escaping and stays traceable.
        template = "".join(
            f"{{% {statement[1]} %}}" if (statement := _STATEMENT.match(line)) else f"{number} "
            for number, line in enumerate(lines, 1)
        )
        rendered = Environment(undefined_behavior="strict").render_str(template, **constants)
        line_numbers = list(map(int, rendered.split()))
    text = _COMMENT.sub("", "".join(lines[number - 1] + "\n" for number in line_numbers))
    text = _RULE.sub(lambda rule: json.dumps(constants[rule[1]]) if rule[1] in constants else rule[0], text)
    return _Source(path, text, line_numbers)


def _list_dependencies(
    text: str, pattern: re.Pattern[str], sources: dict[str, _Source], constants: Constants
) -> list[str]:
    """Return the modules that `text` requires, directly or not, each after those that it needs."""
    seen, ordered = set(), []

    def visit(text: str) -> None:
        for name in pattern.findall(text):
            if name not in seen:
                seen.add(name)
                if name not in sources:
                    sources[name] = _render_source(_list_modules()[name], constants)
                visit(sources[name].text)
                ordered.append(name)

    visit(text)
    return ordered


def _strip_unused_functions(modules: str, body: str) -> str:
    reference_counts = Counter(_FIELD.findall(modules + body))

    def strip_function(function: re.Match[str]) -> str:
        is_used = reference_counts[function[1]] > 1
        return function[0] if is_used else "\n" * function[0].count("\n")

    shorter = _FUNCTION.sub(strip_function, modules)
    return modules if shorter == modules else _strip_unused_functions(shorter, body)


def _presize_module_tables(modules: str) -> str:
    """List each module's functions in its table's constructor, so that Lua need not grow the table."""
    fields_by_table = defaultdict[str, str](str)
    for table, name in _FUNCTION_NAME.findall(modules):
        fields_by_table[table] += f"{name} = false, "
    return _MODULE_TABLE.sub(lambda table: table[0] + fields_by_table[table[1]], modules)


@cache
def _link_as_fallback(script: str, first_line: str) -> LinkedScript:
    return link_script(script, f"{first_line}\nlocal function run_fallback(KEYS, ARGV)", {})


def link_with_fallback(script: str, fallback: str, first_line: str, constants: Constants) -> LinkedScript:
    """Link `script` after the script `fallback`, which it can call as `run_fallback(KEYS, ARGV)`."""
    first = _link_as_fallback(fallback, first_line)
    second, offset = link_script(script, "end", constants), first.text.count("\n")
    start_lines = first.start_lines + [offset + line for line in second.start_lines]
    return LinkedScript(first.text + second.text, start_lines, first.sources + second.sources)


def link_script(script: str, first_line: str, constants: Constants, eager_module: str = "") -> LinkedScript:
    """Return the text of `script`. `eager_module` names a lazy module that every call will require."""
    body, sources = _render_source(Path(f"{script}.lua"), constants), dict[str, _Source]()
    roots = body.text + f'local _ = require("{eager_module}")\n' * bool(eager_module)
    eager = _list_dependencies(roots, _EAGER_REQUIRE, sources, constants)
    lazy = [name for name in _list_dependencies(body.text, _REQUIRE, sources, constants) if name not in eager]

    def format_reference(required: re.Match[str]) -> str:
        return f"module_{required[1]}" if required[1] in eager else f'load("{required[1]}")'

    modules = first_line + "\n" + "".join(f"local module_{name}\n" for name in eager)
    start_lines = []

    def add_module(name: str, opening: str, export: str) -> str:
        start_lines.append(modules.count("\n") + 2)
        return f"{opening}\n{_EXPORT.sub(export, sources[name].text)}end\n"

    modules += _LOADER_START
    for name in lazy:
        modules += add_module(name, f"function makers.{name}()", r"return \1\n")
    modules += _LOADER_END
    for name in eager:
        modules += add_module(name, "do", rf"module_{name} = \1\n")
    start_lines.append(modules.count("\n") + 1)
    text = _presize_module_tables(_strip_unused_functions(modules, body.text)) + body.text
    ordered_sources = [*map(sources.__getitem__, lazy + eager), body]
    return LinkedScript(_REQUIRE.sub(format_reference, text), start_lines, ordered_sources)
