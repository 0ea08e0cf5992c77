"""Reads JSON Lines, or the rows of a JSON document, into the table `cells`."""

import json
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cutline.errors import InvalidInput
from cutline.formats.columns import (
    CellTable,
    OriginalRow,
    find_columns,
    normalize_name,
    quote_list,
    quote_text,
    select_indexes,
)
from cutline.formats.json_documents import ROOT_KEY, RowSet, RowShape, find_row_sets, reject_nonstandard_json
from cutline.formats.source import COPY_BUFFER_BYTES, SourceFile
from cutline.formats.spec import SEGMENT_ROLE, WHERE_ROLE
from cutline.formats.workspace import Workspace, quote_literal, quote_path
from cutline.model.keywords import format_keyword

_KEY_SEARCH_LIMITS = (1_000, 2**62)
_MAX_ROW_SETS = 100


def _read_objects_sql(path: Path, is_array: bool) -> str:
    """Return SQL that reads the JSON objects in `path`. In JSON Lines, an invalid line gives NULL."""
    form = "'array'" if is_array else "'newline_delimited', ignore_errors = true"
    return f"read_json_objects({quote_path(path)}, hive_partitioning = false, format = {form})"


def read_json_lines(source: SourceFile, workspace: Workspace) -> CellTable:
    import duckdb

    body, notes = source.path.with_name("body.json"), []
    with source.open_text(newline=None) as stream, body.open("w", encoding="utf-8", newline="") as copy:
        for _ in zip(range(source.spec.skip), source.iter_lines(stream), strict=False):
            pass
        opening = stream.read(COPY_BUFFER_BYTES)
        copy.write(opening)
        shutil.copyfileobj(stream, copy, COPY_BUFFER_BYTES)
    is_array = opening.lstrip().startswith("[")
    if opening.strip() and (nested := _find_nested_array(source, workspace, body)):
        (key, body), is_array = nested, True
        notes += [f"the rows were read from the key {quote_text(key)}"] * (
            source.spec.rows_key is None and key != ROOT_KEY
        )
    elif re.match(r"\s*\{[ \t]*\n", opening):
        # An indented document, for which an error about JSON Lines would name the wrong line.
        reject_nonstandard_json(source, body)
    try:
        objects = _read_objects_sql(body, is_array)
        names, indexes = _find_keys(source, workspace, objects)
        _load_cells(workspace, objects, {role: names[index] for role, index in indexes.items()})
    except duckdb.InvalidInputException as error:
        raise _build_syntax_error(source, is_array) from error
    except InvalidInput:
        if not is_array and workspace.fetch_one(
            f"SELECT 1 FROM {_read_objects_sql(body, False)} WHERE json IS NULL LIMIT 1"
        ):
            raise _build_syntax_error(source, False) from None
        if not is_array and workspace.fetch_one(f"SELECT count(*) FROM {objects}") == (1,):
            reject_nonstandard_json(source, body)
        raise

    def read_originals(requested: Iterable[int]) -> Iterator[OriginalRow]:
        if is_array:
            rows = select_indexes(
                enumerate(workspace.stream(f"SELECT json::VARCHAR FROM {objects}"), 1), requested
            )
            return ((f"record {number}", _parse_members(text)) for number, (text,) in rows)
        return (
            (f"line {number}", _parse_members(line))
            for number, line in select_indexes(_iter_numbered_lines(source), requested)
        )

    def dump_rows(path: Path) -> None:
        workspace.sql.execute(
            f"COPY (SELECT json(json) FROM {objects}) TO {quote_literal(str(path))} (FORMAT csv, "
            "HEADER false)"
        )

    return CellTable(indexes, names, read_originals, dump_rows, has_row_errors=True, notes=notes)


def _find_nested_array(source: SourceFile, workspace: Workspace, body: Path) -> tuple[str, Path] | None:
    """Return the key of the one set of rows that has the requested columns, and a file with those rows."""
    import duckdb

    def has_columns(path: Path, is_array: bool = True) -> bool:
        with suppress(InvalidInput, duckdb.InvalidInputException):
            return bool(_find_keys(source, workspace, _read_objects_sql(path, is_array)))
        return False

    row_sets, path = find_row_sets(body), body.with_name("rows.json")

    def find_matching(shape: RowShape) -> list[RowSet]:
        candidates = islice((each for each in row_sets if each.shape is shape), _MAX_ROW_SETS)
        return [each for each in candidates if has_columns(each.write_array(path))]

    if source.spec.rows_key is not None:
        matching_sets = [_get_named_row_set(source, row_sets)]
    elif not row_sets:
        return None
    elif not (matching_sets := find_matching(RowShape.ARRAY)):
        # The document may itself be the only row.
        if has_columns(body, is_array=False):
            return None
        matching_sets = find_matching(RowShape.KEYED_OBJECTS)
        if not matching_sets and normalize_name(str(source.spec.player)) == "key":
            matching_sets = find_matching(RowShape.KEYED_SCALARS)
        matching_sets = matching_sets or _guess_row_sets(row_sets)
    if len(matching_sets) > 1:
        keys = quote_list([each.key for each in matching_sets])
        raise source.build_error(
            f"it has rows under several keys: {keys}. Choose one with {format_keyword('rows_key')}",
            field="rows_key",
        )
    return (matching_sets[0].key, matching_sets[0].write_array(path)) if matching_sets else None


def _guess_row_sets(row_sets: list[RowSet]) -> list[RowSet]:
    """Return the row sets whose columns the error should list, when none has the requested columns."""
    keyed = [each for each in reversed(row_sets) if each.shape is RowShape.KEYED_OBJECTS]
    arrays = [each for each in row_sets if each.shape is RowShape.ARRAY]
    largest = sorted(keyed, key=lambda each: -each.member_count)[:1]
    return largest if largest and (largest[0].member_count > 1 or not arrays) else arrays


def _get_named_row_set(source: SourceFile, row_sets: list[RowSet]) -> RowSet:
    if found := next((each for each in row_sets if each.key == source.spec.rows_key), None):
        return found
    keys = quote_list([each.key for each in row_sets if each.shape is not RowShape.KEYED_SCALARS])
    hint = f"Those that do are {keys}" if keys else "The file must be one whole JSON object"
    raise source.build_error(
        f"{format_keyword('rows_key')} {quote_text(str(source.spec.rows_key))} leads to no rows. {hint}",
        field="rows_key",
    )


def _load_cells(workspace: Workspace, objects: str, keys: dict[str, str]) -> None:
    pointers = {
        role: quote_literal("/" + key.replace("~", "~0").replace("/", "~1")) for role, key in keys.items()
    }
    select_list = [
        f'{_extract_cell_sql(role, f"found[{position}]", pointer)} AS "{role}"'
        for position, (role, pointer) in enumerate(pointers.items(), 1)
    ]
    row_error = quote_literal("this is not one JSON value. JSON Lines has one whole object a line")
    found = f"json_extract_string(json, [{', '.join(pointers.values())}]) AS found"
    workspace.sql.execute(
        f"CREATE OR REPLACE TABLE cells AS SELECT {', '.join(select_list)}, CASE WHEN json IS NULL "
        f"THEN {row_error} "
        f"END AS row_error "
        f"FROM (SELECT json, {found} FROM {objects})"
    )


def _parse_members(text: str) -> dict[str, str | None]:
    with suppress(ValueError, RecursionError):
        if isinstance(members := json.loads(text, parse_int=str, parse_float=str, parse_constant=str), dict):
            return {key: x if isinstance(x, str | None) else json.dumps(x) for key, x in members.items()}
    return {"text": text.rstrip("\n")}


def _find_keys(source: SourceFile, workspace: Workspace, objects: str) -> tuple[list[str], dict[str, int]]:
    """Return the keys in order of first use, and each role's index. The first records usually suffice."""

    def search_records(records: int) -> tuple[list[str], dict[str, int]]:
        keys = workspace.sql.execute(
            "SELECT key FROM (SELECT key, row_number() OVER () AS key_index "
            "FROM (SELECT unnest(json_keys(json)) "
            f"AS key FROM (FROM {objects} LIMIT {records}))) GROUP BY key ORDER BY min(key_index) LIMIT 10000"
        )
        names = [key for (key,) in keys.fetchall()]
        if not names:
            raise source.build_error('there are no JSON objects, such as {"player": "ada", "score": 1}')
        return names, find_columns(source, names, len(names))

    sample_limit, full_limit = _KEY_SEARCH_LIMITS
    try:
        return search_records(sample_limit)
    except InvalidInput:
        return search_records(full_limit)


def _extract_cell_sql(role: str, text: str, pointer: str) -> str:
    if role == "player":
        # An id is a string or an integer. As text, 1e5 and 1.10 would not read back as they were written.
        kind = f"json_type(json, {pointer})"
        return (
            f"CASE WHEN NOT regexp_matches({text}, '^([\\[{{]|true$|false$|NaN$|-?Inf|-?\\d+[.eE])') "
            f"THEN {text} WHEN {kind} = 'VARCHAR' THEN {text} "
            f"WHEN {kind} = 'DOUBLE' THEN nullif(regexp_extract({text}, '^(-?\\d{{1,15}})\\.0$', 1), '') END"
        )
    if role.startswith((SEGMENT_ROLE, WHERE_ROLE)):
        # pandas writes whole numbers as 25.0 as soon as one is missing.
        whole = f"regexp_replace({text}, '\\.0$', '')"
        return f"CASE WHEN json_type(json, {pointer}) = 'DOUBLE' THEN nullif({whole}, 'NaN') ELSE {text} END"
    # A record that is not an object, or has the key in another case, must not be read as having no score.
    return (
        f"coalesce({text}, CASE WHEN json_exists(json, {pointer}) THEN NULL WHEN prefix(json, '{{') "
        f"THEN json_extract_string(lower(json), lower({pointer})) ELSE json::VARCHAR END)"
    )


def _iter_numbered_lines(source: SourceFile) -> Iterator[tuple[int, str]]:
    with source.open_text(newline=None) as stream:
        for number, line in enumerate(source.iter_lines(stream), 1):
            if number > source.spec.skip and line.strip():
                yield number, line


def _build_syntax_error(source: SourceFile, is_array: bool) -> InvalidInput:
    """Build the error for the first invalid line. DuckDB's line numbers are relative to its buffer."""
    for number, line in () if is_array else _iter_numbered_lines(source):
        try:
            json.dumps(json.loads(line.rstrip()), ensure_ascii=False).encode()
        except json.JSONDecodeError as error:
            problem = f"this is not one JSON value ({error.msg}). JSON Lines has one whole object a line"
            return source.build_error(problem, f"line {number}, column {error.colno}")
        except (ValueError, RecursionError) as error:
            return source.build_error(f"this JSON cannot be read ({type(error).__name__})", f"line {number}")
    return source.build_error(
        f"this is neither JSON Lines nor one array of objects. Check it, or pass {format_keyword('format')}"
    )
