"""The option `decimals` applies only to boards with `keep="sum"`."""

import msgspec
import pytest

from cutline import InvalidInput, Options


@pytest.mark.parametrize("keep", ["best", "latest"])
def test_decimals_is_refused_where_it_has_no_effect(db, keep):
    with pytest.raises(InvalidInput, match="`decimals` rounds totals, so it needs keep='sum'"):
        db.create_board("arena", keep=keep, decimals=0)


def test_stored_options_with_an_ineffective_decimals_equal_the_defaults():
    stored = msgspec.json.decode(b'{"keep": "best", "decimals": 0}', type=Options)
    assert stored == Options() == Options().replace(msgspec.structs.asdict(stored))


def test_a_copy_with_another_keep_rule_drops_decimals():
    assert Options(keep="sum", decimals=2).replace({"keep": "best"}) == Options()
    assert Options().replace({"keep": "sum", "decimals": 2}).decimals == 2
