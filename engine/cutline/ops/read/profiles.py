"""Player profiles, such as names and avatars: one hash per player, independent of any board."""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from cutline.errors import FormatError, InvalidInput
from cutline.model.results import Standings
from cutline.model.values import Player
from cutline.storage.codec.values import decode_id, encode_id
from cutline.storage.keys import CatalogKeys
from cutline.transport.effects import CommandArgument, Op, build_command, build_transaction
from cutline.transport.redispy import key_slot
from cutline.transport.session import Session

#: False for none, True for Cutline's own hashes as dicts, or a redis-om `HashModel` class.
type ProfileOption = bool | type

MAX_PROFILE_FIELDS = 64
MAX_PROFILE_BYTES = 16_384


def get_profile_key(session: Session, player: Player, model: Any = True) -> bytes:
    name = decode_id(encode_id(player))
    if model is True:
        return CatalogKeys(session.prefix).profile_prefix + name.encode()
    key: str = model.make_primary_key(name)
    return key.encode()


def set_profile(session: Session, player: Player, fields: Mapping[str, str | int | float]) -> Op[None]:
    key = get_profile_key(session, player)
    if not isinstance(fields, Mapping) or len(fields) > MAX_PROFILE_FIELDS:
        raise InvalidInput(f"a profile is a mapping of at most {MAX_PROFILE_FIELDS} fields", "profile")
    flat_fields: list[bytes] = []
    for name, value in fields.items():
        if not isinstance(name, str) or isinstance(value, bool) or not isinstance(value, str | int | float):
            raise InvalidInput(
                f"profile field {name!r} needs a text name and a text or number value", "profile"
            )
        try:
            flat_fields += name.encode(), str(value).encode()
        except ValueError:
            raise InvalidInput(f"profile field {name!r} is not valid Unicode text", "profile") from None
    if sum(map(len, flat_fields)) > MAX_PROFILE_BYTES:
        raise InvalidInput(f"a profile holds at most {MAX_PROFILE_BYTES:,} bytes", "profile")
    commands: list[tuple[CommandArgument, ...]] = [("DEL", key), ("HSET", key, *flat_fields)]
    yield from session.ensure_ready()
    yield from session.executor.execute(
        build_transaction(key_slot(key), commands[: 2 if flat_fields else 1], writes=True)
    )


def check_profile_model(model: object) -> None:
    # Compare class names, so that redis-om need not be imported.
    bases = [base.__name__ for base in model.__mro__] if isinstance(model, type) else []
    if not isinstance(model, bool) and "HashModel" not in bases:
        raise InvalidInput(f"profiles must be True, False or a redis-om HashModel, not {model!r}", "profiles")


def _fetch_profiles(session: Session, players: Sequence[Player], model: Any) -> Op[list[Any]]:
    check_profile_model(model)
    keys = [get_profile_key(session, player, model) for player in players]
    yield from session.ensure_ready()
    replies = yield from session.executor.execute_all(
        [build_command(key_slot(key), "HGETALL", key) for key in keys]
    )
    return [
        _parse_profile(player, key, reply, model) if reply else None
        for player, key, reply in zip(players, keys, replies, strict=True)
    ]


def _build_model_instance(model: Any, player: Player, fields: dict[str, str]) -> Any:
    """Convert `fields` as `model.get` does. redis-om has no call for a hash that is already read."""
    om = import_module("redis_om.model.model")
    for convert in (
        om.convert_empty_strings_to_none,
        om.convert_timestamp_to_datetime,
        om.convert_base64_to_bytes,
    ):
        fields = convert(fields, model.model_fields)
    return model.model_validate({**fields, model._meta.primary_key.name: player})  # noqa: SLF001


def _parse_profile(player: Player, key: bytes, reply: list[bytes], model: Any) -> Any:
    try:
        flat_fields = [item.decode() for item in reply]
        fields = dict(zip(flat_fields[::2], flat_fields[1::2], strict=True))
        return fields if model is True else _build_model_instance(model, player, fields)
    except ValueError as error:
        raise FormatError(f"the profile at {key.decode()!r} does not fit its model: {error}") from error


def read_profile(session: Session, player: Player) -> Op[dict[str, str] | None]:
    profile: dict[str, str] | None = (yield from _fetch_profiles(session, [player], True))[0]
    return profile


def attach_profiles(session: Session, rows: Standings, model: ProfileOption) -> Op[Standings]:
    """Return `rows` with their profiles, which are fetched in one pipeline."""
    if model is False:
        return rows
    profiles = yield from _fetch_profiles(session, [row.player or "" for row in rows], model)
    return Standings(replace(row, profile=each) for row, each in zip(rows, profiles, strict=True))
