"""Escapes exported text with an apostrophe so that a spreadsheet does not evaluate it as a formula.

Text that already looks escaped gets another apostrophe, so that an import can always remove exactly one.
"""

import re

# Leading blanks count too: spreadsheets and CSV readers may drop them and expose what follows.
_FORMULA_START = "[=+\\-@\\x00-\\x20\\x7f-\\xa0\uff1d\uff0b\uff0d\uff20]"
_NEEDS_ESCAPE = re.compile(f"'*{_FORMULA_START}")

#: `{0}` is the cell.
UNESCAPE_FORMULA_SQL = (
    f"CASE WHEN prefix({{0}}, '''') AND regexp_matches({{0}}, '^''+{_FORMULA_START}') "
    "THEN {0}[2:] ELSE {0} END"
)


def escape_formula(text: str) -> str:
    return "'" + text if _NEEDS_ESCAPE.match(text) else text
