"""A player's standing as a small SVG image."""

import re
import unicodedata
from html import escape

from cutline.model.results import Standing

_MAX_LABEL_CHARS = 32
_PADDING_PX = 8
#: Characters that are invalid in XML even when escaped, line breaks, and bidirectional controls.
_UNSAFE_CHARACTERS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ufffe\uffff]")
_OUTER_SPACES = re.compile("^ +| +$")
_TEMPLATE = """\
<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="20" role="img" aria-label="{label}: {value}">
<title>{label}: {value}</title>
<rect width="{width}" height="20" rx="3" fill="{colour}"/>
<path d="M3 0H{left}V20H3a3 3 0 0 1-3-3V3a3 3 0 0 1 3-3z" fill="#3d444d"/>
<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11" text-anchor="middle">
<text x="{label_x}" y="14" xml:space="preserve">{label}</text>
<text x="{value_x}" y="14">{value}</text>
</g>
</svg>
"""


def _get_text_and_colour(standing: Standing | None) -> tuple[str, str]:
    if standing is None:
        return "unranked", "#656d76"
    if standing.badge is not None:
        return standing.badge, "#1a7f37"
    if standing.exact:
        return f"#{standing.rank:,}", "#0969da"
    return "no badge yet", "#656d76"


def _estimate_width_px(text: str) -> int:
    """Return an overestimate of the rendered width, because the viewer's font is unknown."""
    wide = sum(each in "MWmw@%…" or unicodedata.east_asian_width(each) in "WF" for each in text)
    letters = sum(unicodedata.category(each) not in ("Mn", "Me", "Cf") for each in text)
    return 7 * letters + sum(map(str.isupper, text)) + 5 * wide + 2 * _PADDING_PX


def render_badge(player: str, standing: Standing | None) -> bytes:
    label = player
    if len(label) > _MAX_LABEL_CHARS:
        label = label[: _MAX_LABEL_CHARS - 1].rstrip("\N{ZERO WIDTH JOINER}") + "…"
    label = _UNSAFE_CHARACTERS.sub("\N{REPLACEMENT CHARACTER}", label)
    label = _OUTER_SPACES.sub(lambda spaces: "\N{OPEN BOX}" * len(spaces[0]), label)
    value, colour = _get_text_and_colour(standing)
    left, right = _estimate_width_px(label), _estimate_width_px(value)
    return _TEMPLATE.format(
        label=escape(label),
        value=escape(value),
        colour=colour,
        width=left + right,
        left=left,
        label_x=left / 2,
        value_x=left + right / 2,
    ).encode()
