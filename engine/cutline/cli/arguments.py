"""Argument types and options that several commands share."""

import math
import re
from collections.abc import Callable, Iterable
from datetime import datetime
from decimal import Decimal, InvalidOperation
from functools import wraps
from typing import Any, get_args

import click

from cutline.model.options import SKETCHES, Keep, Options, Order, Ties
from cutline.model.periods import Period, Schedule, Season, get_period_name
from cutline.model.values import Score, check_score
from cutline_base.tables import DURATION_PATTERN

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
period_only_option = click.option(
    "--period", help="Select a period: all, a kind such as weekly, or a name such as 2027-W01."
)
#: `cli.connection.select_period` applies this option.
ago_option = click.option(
    "--ago",
    type=click.IntRange(0),
    default=0,
    metavar="N",
    expose_value=False,
    callback=lambda context, _option, ago: context.meta.update(ago=ago),
    help="Select the period that is N periods before --period.",
)
profiles_option = click.option("--profiles", is_flag=True, help="Add each player's profile.")


def period_option(command: Callable[..., None]) -> Callable[..., None]:
    return period_only_option(ago_option(command))


def parse_segment(text: str) -> tuple[str, str]:
    dimension, has_value, value = text.partition("=")
    if not has_value:
        raise ValueError(f"{text!r} is not DIMENSION=VALUE, such as country=DE")
    return dimension, value


def to_segment_values(pairs: Iterable[tuple[str, str]]) -> dict[str, str | None]:
    """Return the values by dimension. An empty value becomes None."""
    values: dict[str, str | None] = {}
    for dimension, value in pairs:
        if values.setdefault(dimension, value or None) != (value or None):
            raise click.UsageError(f"dimension {dimension!r} is given two values")
    return values


def _require_single_segment(_context: click.Context, _option: click.Parameter, given: tuple[Any, ...]) -> Any:
    if len(given) > 1:
        raise click.BadParameter("segments cannot be crossed, so give only one")
    return given[0] if given else None


segment_option = click.option(
    "--segment",
    type=parse_segment,
    multiple=True,
    callback=_require_single_segment,
    metavar="DIMENSION=VALUE",
    help="Use only this segment, such as country=DE.",
)


class NegativeNumberCommand(click.Command):
    """Accepts a negative score such as -5, which click would otherwise parse as an option."""

    ignore_unknown_options = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # Any other unknown option stays an error, or a mistyped one could become a player's id.
        strict = self.make_parser(ctx)
        strict.ignore_unknown_options = False
        strict.parse_args(["0" if re.match(r"-[0-9.]", word) else word for word in args])
        return super().parse_args(ctx, args)


class FiniteFloatRange(click.FloatRange):
    """A `FloatRange` that rejects NaN, which passes the range's comparisons, and infinity."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not math.isfinite(number := super().convert(value, param, ctx)):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


def interval_option(default_s: float) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--interval",
        type=FiniteFloatRange(0.01, 86400),
        default=default_s,
        help="Wait this many seconds when there is no work.",
    )


def parse_number(text: str) -> Score:
    try:
        value = Decimal(text)
    except InvalidOperation:
        raise ValueError(f"{text!r} is not a number") from None
    return check_score(value, "the value")


def parse_score(text: str) -> Score:
    """Parse a number, or a duration such as 58:30 into seconds."""
    if not re.fullmatch(DURATION_PATTERN, text):
        return parse_number(text)
    seconds = Decimal(0)
    for part in text.lstrip("-+").replace(",", ".").split(":"):
        seconds = 60 * seconds + Decimal(part)
    return check_score(-seconds if text.startswith("-") else seconds, "the value")


def parse_integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a whole number") from None


def parse_datetime(text: str) -> datetime:
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f"{text!r} is not an ISO 8601 time such as 2027-01-31T18:00Z") from None
    if parsed.tzinfo is None:
        raise ValueError(f"{text!r} has no time zone; add Z or an offset")
    return parsed


def _make_keyword_parser(word: str, value: Any, parse: Callable[[str], Any]) -> Callable[[str], Any]:
    return wraps(parse)(lambda text: value if text == word else parse(text))


def _make_list_parser(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [parse(item.strip()) for item in text.split(",") if item.strip()]


# Click treats None as "not given", so this sentinel represents the value "none".
_EXPLICIT_NONE = object()
_parse_limit = _make_keyword_parser("none", _EXPLICIT_NONE, parse_score)


def _parse_retain(text: str) -> object:
    if "=" not in text:
        return _EXPLICIT_NONE if text == "none" else parse_integer(text)
    pairs = (item.rpartition("=") for item in text.split(","))
    return {kind.strip(): parse_integer(count) for kind, _, count in pairs}


_BOARD_OPTIONS = [
    click.option(
        "--order",
        type=click.Choice(get_args(Order)),
        help="Choose whether high or low scores win. Default: high.",
    ),
    click.option(
        "--keep",
        type=click.Choice(get_args(Keep)),
        help="Choose whether the best score, the latest or the sum is kept. Default: best.",
    ),
    click.option(
        "--ties",
        type=click.Choice(get_args(Ties)),
        help="Choose who ranks higher among equal scores. Default: first.",
    ),
    click.option(
        "--tiebreak",
        type=click.Choice(get_args(Order)),
        help="Break ties by a second metric, of which high or low values win.",
    ),
    click.option(
        "--exact",
        type=_make_keyword_parser("all", "all", parse_integer),
        metavar="N|all",
        help="Keep exact ranks for the top N players. Default: 10000.",
    ),
    click.option(
        "--shards", type=int, help="Split the board into this many shards. Default: 1, or 16 on a cluster."
    ),
    click.option("--track/--no-track", default=None, help="Keep a record of every player. Default: yes."),
    click.option(
        "--periods",
        type=_make_list_parser(str),
        metavar="LIST",
        help="Keep these kinds of period, such as all,hourly,weekly,yearly,7d.",
    ),
    click.option(
        "--schedule",
        type=(str, str),
        multiple=True,
        metavar="NAME CRON",
        help="Add periods that start at each match of a cron expression.",
    ),
    click.option(
        "--remove-season", multiple=True, metavar="NAME", help="Remove a season that has not started."
    ),
    click.option(
        "--season",
        type=(str, parse_datetime, parse_datetime),
        multiple=True,
        metavar="NAME START END",
        help="Add or replace a season. START and END are ISO 8601 times with a zone.",
    ),
    click.option("--timezone", metavar="ZONE", help="Start periods in this IANA time zone. Default: UTC."),
    click.option(
        "--retain", type=_parse_retain, metavar="N|KIND=N,...|none", help="Keep this many past periods."
    ),
    click.option("--min-score", type=_parse_limit, metavar="X|none", help="Reject scores below X."),
    click.option("--max-score", type=_parse_limit, metavar="X|none", help="Reject scores above X."),
    click.option(
        "--max-gain",
        type=_parse_limit,
        metavar="X|none",
        help="Reject a write that adds more than X to a sum.",
    ),
    click.option("--decimals", type=int, help="Round sums to this many decimal places. Default: 9."),
    click.option(
        "--badges",
        type=_make_list_parser(parse_number),
        metavar="LIST",
        help="Award badges at these top percentages, such as 1,5,10.",
    ),
    click.option(
        "--idempotency-window",
        type=int,
        metavar="SECONDS",
        help="Remember idempotency keys for this long. Default: 3600.",
    ),
    click.option("--journal/--no-journal", default=None, help="Record every change in a stream."),
    click.option(
        "--journal-limit",
        type=int,
        metavar="N",
        help="Reject writes while a shard's journal has N undrained changes.",
    ),
    click.option(
        "--sketches",
        type=_make_list_parser(str),
        metavar="LIST",
        help=f"Maintain these sketches, out of {','.join(SKETCHES)}.",
    ),
    click.option("--durations/--no-durations", default=None, help="Show scores as 58:30, not as seconds."),
    click.option(
        "--segments",
        type=_make_list_parser(str),
        metavar="LIST",
        help="Rank players within these dimensions, such as country,age.",
    ),
    click.option(
        "--regions",
        type=_make_list_parser(str),
        metavar="LIST",
        help="Replicate between these regions, such as east,west. This needs --region.",
    ),
    click.option(
        "--relay-limit",
        type=int,
        metavar="N",
        help="Keep at most N changes on each shard for the other regions.",
    ),
    click.option(
        "--segment-exact",
        type=int,
        metavar="N",
        help="Keep exact ranks for the top N of each segment. Default: 100.",
    ),
]


def with_board_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each board option. The command receives those that were given as `options`.

    Pass them through `merge_season_options` before passing them to the library.
    """

    @wraps(command)
    def run_command(*args: Any, season: Any, schedule: Any, remove_season: Any, **arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in Options.__struct_fields__}
        options = {
            name: None if value is _EXPLICIT_NONE else value
            for name, value in given.items()
            if value is not None
        }
        if season or schedule or remove_season:
            named_periods = [*(Schedule(*each) for each in schedule), *(Season(*each) for each in season)]
            options["seasons"] = named_periods, remove_season
        command(*args, options=options, **arguments)

    for option in reversed(_BOARD_OPTIONS):
        run_command = option(run_command)
    return run_command


def merge_season_options(options: dict[str, Any], current: Options | None = None) -> dict[str, Any]:
    """Return `options` with the season and schedule flags merged into `periods`.

    --season and --schedule add a period, or replace the one of that name. --periods changes neither seasons
    nor schedules.
    """
    options = dict(options)
    (named_periods, removed) = options.pop("seasons", ([], ()))
    current_periods = (current or Options()).periods
    for name in removed:
        if name not in [period.name for period in current_periods if isinstance(period, Season)]:
            raise click.UsageError(f"there is no season {name!r} to remove")
    if named_periods or removed or "periods" in options:
        kinds = iter(
            options.get("periods", [x for x in current_periods if not isinstance(x, Season | Schedule)])
        )
        replacements: dict[str, Period | None] = {x.name: x for x in named_periods} | dict.fromkeys(removed)
        # Named periods keep their positions, because the first period is the one that a write reports.
        merged = [
            replacements.get(get_period_name(x), x) if isinstance(x, Season | Schedule) else next(kinds, None)
            for x in current_periods
        ]
        options["periods"] = [*filter(None, merged), *kinds, *named_periods]
    return options
