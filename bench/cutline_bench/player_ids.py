"""Player ids of each shape, as pure functions of a seed and a player number. No two numbers share an id."""

import string
from collections.abc import Callable
from typing import Any

import numpy as np

from cutline_sketches.arrays import IntArray

_GOLDEN_GAMMA = 0x9E3779B97F4A7C15
#: Sparse ids use one of every this many integers.
_SPARSE_STRIDE = 100
_BASE62_DIGITS = np.frombuffer((string.digits + string.ascii_letters).encode(), np.uint8)
_SYLLABLES = [consonant + vowel for consonant in "bcdfghjklmnprstv" for vowel in "aeiou"]
_NAME_ENDINGS = ("", "", "", "{:02}", "{:02}", "19{:02}", "_x", "_gamer")
_MAIL_DOMAINS = ("example.com", "example.com", "example.org", "mail.example.net")


def hash_numbers(numbers: IntArray, *salts: int) -> Any:
    """Hash `numbers` with SplitMix64, which is a bijection and so has no collisions."""
    bits = numbers.astype(np.uint64)
    for salt in salts:
        bits = bits * np.uint64(_GOLDEN_GAMMA) + np.uint64((salt + 1) * _GOLDEN_GAMMA % 2**64)
        bits = (bits ^ bits >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> 27) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> 31
    return bits


def _format_numbers(prefix: str, numbers: Any) -> list[str]:
    return [f"{prefix}{number}" for number in numbers.tolist()]


def _spread_numbers(numbers: IntArray, seed: int) -> Any:
    return _SPARSE_STRIDE * numbers + (hash_numbers(numbers, seed, -2) % _SPARSE_STRIDE).astype(np.int64)


def _generate_128_bits(numbers: IntArray, seed: int) -> Any:
    return np.stack([hash_numbers(numbers, seed, salt) for salt in (-2, -3)], axis=1)


def _generate_hex_digits(numbers: IntArray, seed: int) -> Any:
    return np.frombuffer(_generate_128_bits(numbers, seed).tobytes().hex().encode(), np.uint8).reshape(-1, 32)


def _join_characters(characters: Any) -> list[str]:
    """Return each row of a matrix of ASCII codes as a string."""
    text: str = np.insert(characters, characters.shape[1], ord(" "), axis=1).tobytes().decode()
    return text.split()


def _generate_uuids(numbers: IntArray, seed: int) -> list[str]:
    return _join_characters(np.insert(_generate_hex_digits(numbers, seed), [8, 12, 16, 20], ord("-"), axis=1))


def _generate_base62_ids(numbers: IntArray, seed: int) -> list[str]:
    digits = _generate_128_bits(numbers, seed)[:, :, None] // 62 ** np.arange(11, dtype=np.uint64) % 62
    return _join_characters(_BASE62_DIGITS[digits.reshape(-1, 22)])


def _generate_names(numbers: IntArray, seed: int) -> list[str]:
    """Spell each number in syllables, and give most names an ending such as a year."""
    names = []
    for number, bits in zip(numbers.tolist(), hash_numbers(numbers, seed, -2).tolist(), strict=True):
        name, remaining = _NAME_ENDINGS[bits % len(_NAME_ENDINGS)].format((bits >> 8) % 100), number + 1
        while remaining:
            remaining, syllable_index = divmod(remaining, len(_SYLLABLES))
            name = _SYLLABLES[syllable_index] + name
        names.append(name)
    return names


def _generate_email_addresses(numbers: IntArray, seed: int) -> list[str]:
    domain_indexes = (hash_numbers(numbers, seed, -3) % len(_MAIL_DOMAINS)).tolist()
    return [
        f"{name}@{_MAIL_DOMAINS[index]}"
        for name, index in zip(_generate_names(numbers, seed), domain_indexes, strict=True)
    ]


#: Each function takes player numbers and a seed.
ID_GENERATORS: dict[str, Callable[[IntArray, int], list[str]]] = {
    "numeric": lambda numbers, _: _format_numbers("", numbers),
    "sparse-numeric": lambda numbers, seed: _format_numbers("", _spread_numbers(numbers, seed)),
    "prefixed": lambda numbers, _: _format_numbers("player_", numbers),
    "sparse-prefixed": lambda numbers, seed: _format_numbers("player_", _spread_numbers(numbers, seed)),
    "uuid": _generate_uuids,
    "64-bit": lambda numbers, seed: _format_numbers("", hash_numbers(numbers, seed, -2)),
    "hexadecimal": lambda numbers, seed: _join_characters(_generate_hex_digits(numbers, seed)[:, :24]),
    "base62": _generate_base62_ids,
    "name": _generate_names,
    "email": _generate_email_addresses,
}
