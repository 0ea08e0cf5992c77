"""DuckDB SQL that encodes ids as values.py does, and that converts scores for exact sums."""

from cutline.storage.codec.values import UUID_PATTERN

_LOWER_UUID, _UPPER_UUID = UUID_PATTERN.replace("X", "a-f"), UUID_PATTERN.replace("X", "A-F")
ENCODED_ID_SQL = f"""CASE
    WHEN strlen(player) != 36 THEN encode(player)
    WHEN regexp_full_match(player, '{_LOWER_UUID}') THEN unhex('ff' || replace(player, '-', ''))
    WHEN regexp_full_match(player, '{_UPPER_UUID}') THEN unhex('fe' || replace(player, '-', ''))
    ELSE encode(player) END"""


def build_decimal_sql(column: str, decimals: int) -> str:
    """Return SQL that casts a double to its shortest decimal. Integers skip the slow cast to text."""
    sql_type = f"DECIMAL(38, {decimals})"
    is_integer = f"{column} = trunc({column})"
    return f"CASE WHEN {is_integer} THEN {column}::BIGINT::{sql_type} ELSE {column}::VARCHAR::{sql_type} END"
