"""A file that repeats some rows of an earlier import, or repeats them for other periods or options."""

import random

import pytest

from cutline import ImportOverlap
from support.import_sources import SUM, generate_rows, interrupt_import, sum_rows

LOG = generate_rows(3000, seed=3)
EVENTS = [(*row, f"2025-03-03 10:{index // 60:02}:{index % 60:02}") for index, row in enumerate(LOG)]
DATED_LOG = [(*row, f"2025-03-0{1 + index // 1000}") for index, row in enumerate(LOG)]
TIMED = {"columns": ("player", "score", "at"), "time": "at"}
WEEKLY = SUM | {"periods": ["all", "weekly"]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (EVENTS[:60], EVENTS[:60:2]),
        (EVENTS, EVENTS[1::10]),
        (EVENTS[:2000], sorted(EVENTS[1600:])),
        (DATED_LOG, [row for row in DATED_LOG if row[1] > 70]),
    ],
    ids=["short subset", "subset", "sorted time window", "subset with dates"],
)
def test_scattered_rows_with_event_times_stop(importer, first, second):
    importer.import_rows(first, **TIMED)
    importer.import_rows(unrelated := [("zed", 1, "2025-03-09")], "unrelated", **TIMED)
    with pytest.raises(ImportOverlap):
        importer.import_rows(second, "other", **TIMED)
    assert importer.get_totals() == sum_rows(first + unrelated)


def test_a_filtered_copy_of_a_recent_file_stops(importer):
    importer.import_rows(LOG)
    with pytest.raises(ImportOverlap):
        importer.import_rows([row for row in LOG if row[1] > 50], "filtered")
    assert importer.get_totals() == sum_rows(LOG)


@pytest.mark.parametrize("time_kind", ["none", "date", "second"])
@pytest.mark.slow
def test_unrelated_files_of_one_day_do_not_stop(importer, time_kind):
    rng, all_rows = random.Random(1), []
    for number in range(6):
        rows = [
            (
                player,
                *rng.choices((1, 2, 3), (7, 2, 1)),
                f"2025-03-03 10:{rng.randrange(60):02}:{index % 60:02}",
            )
            for index, player in enumerate(rng.sample([f"p{x}" for x in range(200)], 200 - 30 * number))
        ]
        rows = [(*row[:2], row[2][:10]) for row in rows] if time_kind == "date" else rows
        if time_kind == "none":
            importer.import_rows([row[:2] for row in rows], f"match-{number}")
        else:
            importer.import_rows(rows, f"match-{number}", **TIMED)
        all_rows += rows
    assert importer.get_totals() == sum_rows(all_rows)


def test_a_grown_log_fills_a_kind_of_period_that_was_added(importer, db):
    importer.import_rows(EVENTS[:60], **TIMED)
    db.board("points").configure(periods=["all", "monthly"])
    importer.import_rows(EVENTS[:100], **TIMED)
    importer.import_rows(EVENTS[:130], **TIMED)
    for expected_count in (60, 0):
        assert importer.import_rows(EVENTS[:130], period="2025-03", **TIMED).rows_applied == expected_count
    assert importer.import_rows(EVENTS[:150], **TIMED).rows_applied == 20
    assert importer.get_totals("all") == importer.get_totals("2025-03") == sum_rows(EVENTS[:150])


@pytest.mark.parametrize("is_only_new_first", [False, True])
@pytest.mark.slow
def test_rows_of_one_kind_of_period_are_added_to_the_other(importer, is_only_new_first):
    importer.import_rows(EVENTS[:60], period="weekly", options=WEEKLY, **TIMED)
    with pytest.raises(ImportOverlap, match=r"wrote only to weekly.*period='all'"):
        importer.import_rows(EVENTS[:100], **TIMED)
    if is_only_new_first:
        importer.import_rows(EVENTS[:100], only_new=True, **TIMED)
    for period in ("all", "weekly"):
        importer.import_rows(EVENTS[:100], period=period, **TIMED)
    assert importer.import_rows(EVENTS[:130], **TIMED).rows_applied == 30
    assert importer.get_totals("all") == importer.get_totals("2025-W10") == sum_rows(EVENTS[:130])


def test_other_values_for_the_same_cells_stop(importer, db):
    rows = [("ada", "W"), ("bo", "L"), ("cy", "D")]
    importer.import_rows(rows, values={"W": 2, "D": 1, "L": 0})
    values = {"W": 3, "D": 1, "L": 0}
    with pytest.raises(ImportOverlap, match="read other values"):
        importer.import_rows(rows, values=values)
    importer.import_rows(rows := [*rows, ("bo", "W")], values=values, only_new=True)
    importer.import_rows(rows := [*rows, ("cy", "D")], values=values)
    assert importer.get_totals() == {"ada": 2, "bo": 3, "cy": 2}
    db.board("points").period("all").drop()
    importer.import_rows(rows, values=values)
    assert importer.get_totals() == {"ada": 3, "bo": 3, "cy": 2}


def test_an_interrupted_file_that_was_edited_is_imported_after_a_drop(importer, db):
    with pytest.raises(KeyboardInterrupt):
        importer.import_rows(LOG, progress=interrupt_import, options=SUM | {"shards": 2, "exact": 10})
    edited = [*LOG[:-5], ("new", 1), *LOG[-4:]]
    with pytest.raises(ImportOverlap, match=r"is incomplete.*drop its periods"):
        importer.import_rows(edited)
    db.board("points").period("all").drop()
    importer.import_rows(edited)
    assert importer.get_totals() == sum_rows(edited)


def test_include_erased_explains_how_to_add_rows_that_were_left_out(importer, db):
    db.erase("eve")
    importer.import_rows(rows := [("eve", 9), ("ada", 5)])
    (note,) = importer.import_rows(rows, include_erased=True).notes
    assert "1 row of erased players" in note and "again=True" in note
    assert not importer.import_rows(rows, include_erased=True, where={"player": "eve"}, again=True).notes
    importer.import_rows([*rows, ("eve", 1)], include_erased=True)
    assert importer.get_totals() == {"eve": 10, "ada": 5}
