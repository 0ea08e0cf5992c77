"""Declares every key that Cutline stores, and what each operation on a whole board does with it.

Copy, archive and journal iterate over `DATASETS`, an erasure iterates over `ERASE_STEPS`, and a seed, an
audit and a board's drop take their keys from `select_keys`. A new key needs one row in `KEYS`, or else
tests/system/test_key_registry.py fails. docs/storage.md describes the contents of the keys.
"""

import re
from enum import Enum, Flag, auto
from typing import Literal, NamedTuple

from cutline.storage.keys import ASSIGNMENTS_PERIOD


class Scope(Enum):
    """What a key belongs to. The value is the pattern of its name's start, after the database's prefix."""

    DATABASE = rb":"
    SHARD = rb":\{[0-9a-f]+\}[^:]+:"
    #: A period on one shard. The segment assignments are stored as a period too.
    PERIOD = SHARD + rb"(?:[^:]+|%s):" % ASSIGNMENTS_PERIOD.encode()


class Dataset(Flag):
    """The data that a copy, an archive and a journal transfer, in the order in which it is read."""

    SCORES = auto()
    ASSIGNMENTS = auto()
    BANS = auto()
    IMPORT_HISTORY = auto()


class Seed(Enum):
    """How a seed gives the key to another region."""

    #: The target rebuilds the key, or the key applies only to the region that has it.
    SKIP = auto()
    #: The seeder converts the contents: segment codes, positions and close states differ between regions.
    CONVERT = auto()
    #: Scanned during writes. Scripts must log each change as an after-image, which the seeder replays.
    SCAN_AND_REPLAY = auto()
    #: Read whole in the transaction that ends the capture of after-images.
    SNAPSHOT = auto()
    #: Scanned after that transaction, so it may have newer entries than the records.
    FINAL_SCAN = auto()


class Erase(Enum):
    """What an erasure does about a player's id in the key."""

    #: The write script deletes the player's entry.
    DELETE = auto()
    #: The erasure is appended, and the worker that drains the stream deletes the player's history.
    APPEND_TO_JOURNAL = auto()
    #: The id or the player's segment values outlive the record, and are removed in a step of their own.
    SCRUB = auto()
    #: The entry is pending work, and is deleted when that work is done.
    TRANSIENT = auto()
    #: The id stays, because a ban outlives an erasure.
    KEEP = auto()
    #: The key has no id, and at most a digest of one.
    NO_ID = auto()


class AuditCheck(Enum):
    """How an audit checks the key."""

    SKIP = auto()
    #: The contents are compared with the records.
    CONTENTS = auto()
    #: The number of members is compared with the records.
    SIZE = auto()
    #: The key must exist if the board uses the sketch in `KeySpec.sketch`.
    EXISTS = auto()


_NO_DATASETS = Dataset(0)


class KeySpec(NamedTuple):
    scope: Scope
    #: The name after the scope's prefix. For a family of keys, it is a regular expression.
    name: bytes
    #: None for a key that scripts declare and that never exists.
    redis_type: Literal["string", "hash", "set", "zset", "stream", "module"] | None
    erase: Erase
    datasets: Dataset = _NO_DATASETS
    seed: Seed = Seed.SKIP
    audit: AuditCheck = AuditCheck.SKIP
    sketch: str | None = None
    is_family: bool = False


_DATABASE, _SHARD, _PERIOD = Scope
_RECORDS = Dataset.SCORES | Dataset.ASSIGNMENTS


KEYS = (
    # The records, from which every index is derived.
    KeySpec(_PERIOD, rb"p[0-9a-f]{8}", "string", Erase.DELETE, _RECORDS, Seed.CONVERT, is_family=True),
    # The records of an untracked board's tier, and buckets that have yet to be migrated.
    KeySpec(_PERIOD, rb"[rl][0-9a-f]{8}", "hash", Erase.DELETE, _RECORDS, Seed.CONVERT, is_family=True),
    KeySpec(_PERIOD, b"state", "string", Erase.SCRUB, Dataset.SCORES, Seed.CONVERT, AuditCheck.CONTENTS),
    KeySpec(_PERIOD, b"marks", "hash", Erase.NO_ID, Dataset.IMPORT_HISTORY, Seed.CONVERT),
    # Indexes over the records.
    KeySpec(_PERIOD, b"tier", "zset", Erase.DELETE, audit=AuditCheck.SIZE),
    KeySpec(_PERIOD, b"sample", "zset", Erase.DELETE, audit=AuditCheck.SIZE),
    KeySpec(_PERIOD, b"log", "string", Erase.NO_ID, audit=AuditCheck.CONTENTS),
    KeySpec(_PERIOD, b"summary", "string", Erase.NO_ID, audit=AuditCheck.CONTENTS),
    KeySpec(_PERIOD, b"hints", "string", Erase.NO_ID),
    KeySpec(_PERIOD, b"tails", "module", Erase.NO_ID, audit=AuditCheck.EXISTS, sketch="tdigest"),
    KeySpec(_PERIOD, b"ties", "module", Erase.NO_ID, audit=AuditCheck.EXISTS, sketch="cms"),
    KeySpec(_PERIOD, b"next:sample", "zset", Erase.DELETE),
    KeySpec(_PERIOD, rb"next:(log|summary|hints)", "string", Erase.NO_ID, is_family=True),
    KeySpec(_PERIOD, rb"next:(tails|ties)", "module", Erase.NO_ID, is_family=True),
    KeySpec(_PERIOD, rb"outline(:head|:claim)?", "string", Erase.NO_ID, is_family=True),
    KeySpec(_PERIOD, b"segments:log", "string", Erase.SCRUB, audit=AuditCheck.CONTENTS),
    KeySpec(_PERIOD, b"segments:parts", "hash", Erase.SCRUB, audit=AuditCheck.CONTENTS),
    KeySpec(_PERIOD, rb"segments:\d", "hash", Erase.NO_ID, audit=AuditCheck.CONTENTS, is_family=True),
    # Every board.
    KeySpec(_SHARD, b"revision", "string", Erase.NO_ID),
    KeySpec(_SHARD, b"fence", None, Erase.NO_ID),
    KeySpec(_SHARD, b"periods", "set", Erase.NO_ID),
    KeySpec(_SHARD, b"writers", "hash", Erase.NO_ID),
    KeySpec(_SHARD, b"marks", "hash", Erase.NO_ID, Dataset.IMPORT_HISTORY, Seed.CONVERT),
    KeySpec(_SHARD, b"idempotency", "zset", Erase.NO_ID, seed=Seed.FINAL_SCAN),
    KeySpec(_SHARD, rb"rate:[0-9a-f]+", "hash", Erase.NO_ID, is_family=True),
    KeySpec(_SHARD, b"journal", "stream", Erase.APPEND_TO_JOURNAL),
    KeySpec(_SHARD, b"bans", "set", Erase.KEEP, Dataset.BANS, Seed.SNAPSHOT),
    KeySpec(_SHARD, b"inherited", "set", Erase.KEEP, seed=Seed.SNAPSHOT),
    KeySpec(_SHARD, b"evictions", "set", Erase.TRANSIENT, seed=Seed.CONVERT),
    # Boards with segments.
    KeySpec(_SHARD, b"values", "hash", Erase.SCRUB, seed=Seed.CONVERT),
    KeySpec(_SHARD, b"reserved_values", "hash", Erase.SCRUB),
    KeySpec(_SHARD, b"value_owners", "hash", Erase.NO_ID),
    KeySpec(_SHARD, b"movers", "hash", Erase.TRANSIENT, seed=Seed.SNAPSHOT),
    # Boards with regions.
    KeySpec(_SHARD, b"regions", "hash", Erase.NO_ID, seed=Seed.CONVERT),
    KeySpec(_SHARD, b"outbox", "stream", Erase.TRANSIENT),
    KeySpec(_SHARD, b"unsettled", "hash", Erase.TRANSIENT, seed=Seed.CONVERT),
    KeySpec(_SHARD, b"clearing", "hash", Erase.TRANSIENT),
    KeySpec(_SHARD, b"images", "stream", Erase.TRANSIENT),
    KeySpec(_SHARD, b"counted", "zset", Erase.NO_ID, seed=Seed.SCAN_AND_REPLAY),
    KeySpec(_SHARD, b"submits", "hash", Erase.DELETE, seed=Seed.SCAN_AND_REPLAY),
    KeySpec(_SHARD, b"old_submits", "hash", Erase.DELETE, seed=Seed.SCAN_AND_REPLAY),
    KeySpec(_SHARD, b"key_uses", "hash", Erase.NO_ID, seed=Seed.SCAN_AND_REPLAY),
    KeySpec(_SHARD, b"exact_totals", "hash", Erase.NO_ID, seed=Seed.SCAN_AND_REPLAY),
    # The catalog and the profiles.
    KeySpec(_DATABASE, b"{catalog}boards", "hash", Erase.NO_ID),
    KeySpec(_DATABASE, b"{catalog}dropped", "hash", Erase.NO_ID),
    KeySpec(_DATABASE, b"{catalog}leases", "hash", Erase.NO_ID),
    KeySpec(_DATABASE, b"{catalog}journals", "set", Erase.NO_ID),
    KeySpec(_DATABASE, b"{catalog}erased", "zset", Erase.NO_ID),
    KeySpec(_DATABASE, b"{catalog}erasures", "set", Erase.TRANSIENT),
    KeySpec(_DATABASE, b"{catalog}erasing", "hash", Erase.TRANSIENT),
    KeySpec(_DATABASE, b"{catalog}bans", "set", Erase.KEEP),
    KeySpec(_DATABASE, b"{catalog}remote_bans", "hash", Erase.KEEP),
    KeySpec(_DATABASE, b"{catalog}banning", "hash", Erase.TRANSIENT),
    KeySpec(_DATABASE, rb"profile:.+", "hash", Erase.DELETE, is_family=True),
)

DATASETS = [dataset for dataset in Dataset if any(dataset in spec.datasets for spec in KEYS)]
#: The actions of an erasure on one board, in order.
ERASE_STEPS = [action for action in Erase if any(spec.erase is action for spec in KEYS)]


def select_keys(scope: Scope, action: Seed | AuditCheck | None = None) -> list[KeySpec]:
    """Return the keys of `scope` that have a fixed name, or only those that are declared with `action`."""
    return [
        spec
        for spec in KEYS
        if spec.scope is scope and not spec.is_family and action in (None, spec.seed, spec.audit)
    ]


def find_key_spec(prefix: bytes, key: bytes) -> KeySpec | None:
    """Return the declaration that covers `key` in the database with `prefix`, if there is one."""
    for spec in KEYS:
        name_pattern = spec.name if spec.is_family else re.escape(spec.name)
        if re.fullmatch(re.escape(prefix) + spec.scope.value + name_pattern, key, re.DOTALL):
            return spec
    return None
