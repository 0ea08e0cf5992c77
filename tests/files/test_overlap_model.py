"""Random imports of parts of one log count each row at most once, and omit none without an error."""

import os
import random
from contextlib import suppress

import pytest

from cutline import Conflict
from support.import_sources import SUM, interrupt_import


@pytest.mark.parametrize("seed", range(int(os.environ.get("CUTLINE_IMPORT_SEEDS", "3"))))
@pytest.mark.slow
def test_random_imports_of_one_log(importer, tmp_path, seed):
    rng = random.Random(seed)
    step = rng.choice([3, 40, 300])
    # Each row has a player of its own, so a total shows how often that row was counted.
    scores = [rng.randint(1, 9) for _ in range(12 * step)]
    bad_indexes, expected = set(rng.sample(range(1, len(scores)), step // 3)), dict[str, int]()
    start, stop = 0, step
    for _ in range(10):
        action = rng.choice(["grow", "grow", "trim", "correct", "interrupt"])
        stop += rng.randint(1, step) * (action != "correct")
        start = rng.randrange(start, stop - 1) if action == "trim" else start
        bad_indexes = {index for index in bad_indexes if action != "correct" or rng.random() < 0.5}
        rows = [(f"p{i}", "oops" if i in bad_indexes else str(scores[i])) for i in range(start, stop)]
        arguments = {"options": SUM, "skip_bad": tmp_path / "bad.csv", "only_new": rng.random() < 0.8}
        with suppress(Conflict):
            if action == "interrupt":
                with suppress(KeyboardInterrupt):
                    importer.import_rows(rows, progress=interrupt_import, **arguments)
            importer.import_rows(rows, **arguments)
            expected |= {player: int(score) for player, score in rows if score != "oops"}
        assert importer.get_totals() == expected
