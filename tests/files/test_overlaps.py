"""A file that overlaps an earlier import into a sum stops, and an ordinary daily file does not."""

import random
from datetime import UTC, datetime
from itertools import count

import pytest

import cutline
from cutline import ImportOverlap, InvalidInput
from cutline.bulk_load import row_sequences
from cutline.files import import_file
from cutline.files.batch_loader import BatchLoader
from cutline.ops.core.handle import BoardHandle
from support.fault_injection import FaultInjector, SimulatedKill
from support.import_sources import FORMATS, SUM, Importer, generate_rows, interrupt_import, sum_rows
from support.leaks import connect_raw

LOG = generate_rows(3000, seed=1)
TIMED_COLUMNS = ("player", "score", "at")


def assert_stops(importer, rows, new_row_count, **arguments):
    before = importer.get_totals()
    with pytest.raises(ImportOverlap, match=r"Nothing was written.*again=True") as raised:
        importer.import_rows(rows, **arguments)
    assert (raised.value.new_row_count, importer.get_totals()) == (new_row_count, before)
    return str(raised.value)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.slow
def test_small_overlaps_stop_in_every_format(db, tmp_path, file_format):
    cases = {
        "corrected": ([("ada", "5"), ("bo", "oops")], [("ada", 5), ("bo", 7)], "log", 1, {"ada": 5, "bo": 7}),
        "filled": ([("bo", None), ("ada", 5)], [("bo", 7), ("ada", 5)], "log", 1, {"ada": 5, "bo": 7}),
        "trimmed": ([("ada", 5), ("bo", 7)], [("bo", 7), ("cy", 2)], "log", 1, {"ada": 5, "bo": 7, "cy": 2}),
        "shorter": ([("ada", 5), ("bo", 7)], [("ada", 5)], "copy", 0, {"ada": 5, "bo": 7}),
        "extended": ([("ada", 5)], [("ada", 5), ("bo", 3)], "tuesday", 1, {"ada": 5, "bo": 3}),
    }
    for board, (first, second, name, new_row_count, expected) in cases.items():
        importer = Importer(db, tmp_path, file_format, board)
        importer.import_rows(first, skip_bad=tmp_path / "bad.csv")
        assert "only_new=True" in assert_stops(importer, second, new_row_count, name=name)
        assert importer.import_rows(second, name, only_new=True).rows_applied == new_row_count
        assert importer.get_totals() == expected
        assert importer.import_rows(second, name, only_new=True).rows_applied == 0


@pytest.mark.parametrize("tuesday", [[("ada", 5), ("bo", 3)], [("ada", 5)]], ids=["longer", "equal"])
@pytest.mark.slow
def test_again_adds_a_day_that_starts_like_the_day_before(importer, db, tmp_path, tuesday):
    importer.import_rows([("ada", 5)], "monday")
    assert_stops(importer, tuesday, len(tuesday) - 1, name="tuesday")
    with pytest.raises(ImportOverlap, match="import this file by itself with again=True"):
        import_file(db, "points", tmp_path / "*day.csv")
    importer.import_rows(tuesday, "tuesday", again=True)
    assert import_file(db, "points", tmp_path / "*day.csv").rows_applied == 0
    assert importer.get_totals() == sum_rows([("ada", 5), *tuesday])


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ((0, 2000), (1999, 3000), "log"),
        ((0, 2000), (1990, 3000), "other"),
        ((0, 2000), (1920, 3000), "other"),
        ((0, 2000), (500, 3000), "other"),
        ((1000, 3000), (0, 1010), "other"),
        ((1000, 2000), (0, 3000), "other"),
        ((0, 3000), (0, 3), "other"),
        ((0, 3000), (0, 1500), "other"),
        ((0, 3000), (1000, 1200), "other"),
    ],
    ids=str,
)
@pytest.mark.slow
def test_overlapping_ranges_of_a_log(importer, first, second, name):
    importer.import_rows(LOG[slice(*first)])
    importer.import_rows(unrelated := [("zed", 1)], "unrelated")
    new_indexes = set(range(*second)) - set(range(*first))
    assert_stops(importer, LOG[slice(*second)], len(new_indexes), name=name)
    importer.import_rows(LOG[slice(*second)], name, only_new=True)
    assert importer.get_totals() == sum_rows(unrelated + [LOG[i] for i in {*range(*first), *range(*second)}])


def test_a_trimmed_log_keeps_growing(importer, monkeypatch):
    monkeypatch.setattr(row_sequences, "_CHUNK_ROWS", 170)
    importer.import_rows(LOG[:1000])
    importer.import_rows(LOG[600:1500], only_new=True)
    assert importer.import_rows(LOG[600:2000]).rows_applied == 500
    importer.import_rows(LOG[900:], only_new=True)
    assert importer.get_totals() == sum_rows(LOG)


def test_many_corrected_rows_of_which_some_were_imported_by_themselves(importer, tmp_path):
    damaged = [
        (player, "oops" if i % 10 == 0 else str(score)) for i, (player, score) in enumerate(LOG[:2000])
    ]
    importer.import_rows(damaged, skip_bad=tmp_path / "bad.csv")
    importer.import_rows([LOG[10], LOG[500]], "corrections")
    assert_stops(importer, LOG[:2500], 698)
    importer.import_rows(LOG[:2500], only_new=True)
    assert importer.import_rows(LOG).rows_applied == 500
    assert importer.get_totals() == sum_rows(LOG)


@pytest.mark.parametrize("row_count", [2, 20, 3000])
@pytest.mark.parametrize("change", ["edited", "shuffled", "deleted"])
def test_a_changed_file_stops_and_is_imported_after_a_drop(importer, db, row_count, change):
    rows = LOG[: row_count + (change == "deleted")]
    changed, middle = rows.copy(), len(rows) // 2
    if change == "shuffled":
        changed = [
            changed[middle],
            *random.Random(1).sample(changed[:middle] + changed[middle + 1 :], len(rows) - 1),
        ]
    else:
        changed[middle : middle + 1] = [("new", 1)] * (change == "edited")
    importer.import_rows(rows)
    with pytest.raises(ImportOverlap):
        importer.import_rows(changed)
    if row_count > 2:
        assert "cannot be determined" in assert_stops(importer, changed, None, only_new=True)
    db.board("points").period("all").drop()
    importer.import_rows(changed)
    assert importer.get_totals() == sum_rows(changed)


def test_an_edited_file_that_was_added_again_can_grow(importer):
    edited = [*LOG[:500], ("new", 1), *LOG[501:1000]]
    importer.import_rows(LOG[:1000])
    importer.import_rows(edited, again=True)
    assert importer.import_rows(edited + LOG[1000:1100]).rows_applied == 100


def test_the_same_rows_in_another_format_or_with_another_time_column(importer, db, tmp_path):
    rows = [(*row, "2025-03-03") for row in LOG[:100]]
    importer.import_rows(rows, columns=TIMED_COLUMNS)
    assert "time or tiebreak" in assert_stops(importer, rows, 0, columns=TIMED_COLUMNS, time="at")
    for file_format in ("parquet", "frame"):
        assert_stops(Importer(db, tmp_path, file_format), LOG[:150], 50)


def test_exports_by_time_that_share_their_boundary_row(importer):
    rows = [(*row, f"2025-03-03 10:{i // 60:02}:{i % 60:02}") for i, row in enumerate(LOG[:400])]
    arguments = {"columns": TIMED_COLUMNS, "time": "at"}
    importer.import_rows(rows[:200], "first", **arguments)
    assert_stops(importer, rows[199:], 200, name="second", **arguments)


def test_overlapping_files_of_one_import(importer, db, tmp_path):
    importer.write_rows(LOG[:2000], "a")
    importer.write_rows(LOG[1000:], "b")
    with pytest.raises(ImportOverlap, match=r"b\.csv shares 1,000 rows, from line 2, with .*a\.csv"):
        import_file(db, "points", tmp_path / "*.csv", options=SUM)
    assert db.boards() == []
    import_file(db, "points", tmp_path / "*.csv", options=SUM, only_new=True)
    assert import_file(db, "points", tmp_path / "*.csv").rows_applied == 0
    assert importer.get_totals() == sum_rows(LOG)


def test_a_directory_whose_files_were_compacted(db, tmp_path):
    importer = Importer(db, tmp_path, "parquet")
    parts = [importer.write_rows(LOG[start : start + 700], f"part-{start}") for start in (0, 700, 1400)]
    import_file(db, "points", tmp_path, options=SUM)
    for part in parts:
        part.unlink()
    importer.write_rows(LOG, "compacted")
    with pytest.raises(ImportOverlap, match="only the 900 rows"):
        import_file(db, "points", tmp_path)
    import_file(db, "points", tmp_path, only_new=True)
    assert importer.get_totals() == sum_rows(LOG)


def test_overlaps_between_filtered_imports(importer):
    rows = [(*row, 2024 + i // 100) for i, row in enumerate(LOG[:300])]
    arguments = {"columns": ("player", "score", "year")}
    importer.import_rows(rows, where={"year": 2024}, **arguments)
    assert_stops(importer, rows, 100, where={"year": [2024, 2025]}, **arguments)
    assert_stops(importer, rows[50:], 0, where={"year": 2024}, **arguments)
    importer.import_rows(rows, where={"year": 2026}, **arguments)
    assert importer.import_rows(rows, only_new=True, **arguments).rows_applied == 100
    assert_stops(importer, rows, 0, where={"year": 2025}, **arguments)
    assert importer.get_totals() == sum_rows(rows)


def test_an_interrupted_import_must_be_completed_before_a_trimmed_copy(importer, monkeypatch):
    # With a fixed size of 100 rows per call, the first progress report comes long before the last row.
    monkeypatch.setattr(BoardHandle, "batch_rows", property(lambda _: 100, lambda *_: None), raising=False)
    with pytest.raises(KeyboardInterrupt):
        importer.import_rows(LOG[:2000], progress=interrupt_import, options=SUM | {"shards": 2, "exact": 10})
    assert "is incomplete" in assert_stops(importer, LOG[1000:], None, only_new=True)
    importer.import_rows(LOG[:2000])
    with pytest.raises(KeyboardInterrupt):
        importer.import_rows(LOG[1000:], only_new=True, progress=interrupt_import)
    assert 0 < importer.import_rows(LOG[1000:]).rows_applied < 1000
    assert importer.get_totals() == sum_rows(LOG)


def test_of_two_concurrent_overlapping_imports_one_stops(importer, db, tmp_path, monkeypatch):
    load_batches = BatchLoader.load_batches

    def import_other_first(*arguments, **keywords):
        monkeypatch.undo()
        importer.import_rows(LOG[:200], "other")
        return load_batches(*arguments, **keywords)

    monkeypatch.setattr(BatchLoader, "load_batches", import_other_first)
    with pytest.raises(cutline.Conflict):
        importer.import_rows(LOG[:300])
    assert importer.get_totals() == sum_rows(LOG[:200])


def test_an_untracked_board_counts_each_row_once(importer, db):
    rows = [(f"p{i}", i % 3) for i in range(300)]
    importer.import_rows(rows[:200], options={"track": False, "exact": 5})
    with pytest.raises(ImportOverlap):
        importer.import_rows(rows[100:])
    importer.import_rows(rows[100:], only_new=True)
    assert db.board("points").count() == 300


def generate_player_scores(seed, player_count, scores, weights):
    rng = random.Random(seed)
    return [(f"p{i}", *rng.choices(scores, weights)) for i in range(player_count)]


DAILY_FILES = {
    "few distinct rows": lambda day: generate_rows(2000, day, 20, (1, 2, 3)),
    "one score": lambda day: generate_rows(1000 + 100 * day, day, 300, (1,)),
    "bursts": lambda day: [row for row in generate_rows(20, day, 40, (1, 2)) for _ in range(70)],
    "roster": lambda day: generate_player_scores(day, 1000, (1, 2, 3), (7, 2, 1)),
    "roster of mostly zeros": lambda day: generate_player_scores(day, 1000, (0, 1, 2), (95, 3, 2)),
    "small roster": lambda day: generate_player_scores(day, 20, (1, 2, 3), None),
}


@pytest.mark.parametrize("kind", DAILY_FILES)
@pytest.mark.slow
def test_ordinary_daily_files_do_not_stop(importer, kind):
    days = [DAILY_FILES[kind](day) for day in range(8)]
    for day, rows in enumerate(days):
        importer.import_rows(rows, "today" if day % 2 else f"day-{day}")
    assert importer.get_totals() == sum_rows(row for rows in days for row in rows)


def test_a_column_that_is_not_imported_distinguishes_equal_scores(importer):
    for match in (1, 2):
        importer.import_rows([(f"p{i}", 1, match) for i in range(100)], columns=("player", "score", "match"))
    assert set(importer.get_totals().values()) == {2}


def test_the_record_is_bounded_and_has_no_id(importer, default_url, prefix):
    importer.import_rows([(f"secret-{i % 50}", i) for i in range(40_000)], "secret-0")
    with connect_raw(default_url) as raw:
        stored = repr([raw.hgetall(key) for key in raw.scan_iter(f"{prefix}:*marks")])
    assert "import:" in stored and "secret" not in stored and len(stored) < 7000


def test_again_and_only_new_exclude_each_other(importer):
    with pytest.raises(InvalidInput, match="exclude each other"):
        importer.import_rows(LOG[:1], again=True, only_new=True)


@pytest.mark.parametrize("period", ["7d", "daily", None])
def test_a_log_that_grows_after_midnight(default_url, prefix, db, tmp_path, period):
    now = [datetime(2025, 3, 3, 23, tzinfo=UTC).timestamp()]
    with cutline.connect(default_url, prefix=prefix, clock=lambda: now[0]) as clocked:
        importer = Importer(clocked, tmp_path)
        importer.import_rows(
            [("ada", 5)], period=period, options=SUM | {"periods": [cutline.Rolling(7), "daily"]}
        )
        now[0] += 7200
        assert importer.import_rows([("ada", 5), ("bo", 3)], period=period).rows_applied == 1
        assert importer.get_totals(period) == ({"bo": 3} if period == "daily" else {"ada": 5, "bo": 3})


@pytest.mark.parametrize("periods", [("all", "all"), ("all", None), (None, "all")], ids=str)
def test_a_log_that_grows_after_a_kind_of_period_was_added(importer, db, periods):
    importer.import_rows([("ada", 5)], period=periods[0])
    db.board("points").configure(periods=["all", "weekly"])
    importer.import_rows([("ada", 5), ("bo", 3)], period=periods[1])
    assert importer.get_totals("all") == {"ada": 5, "bo": 3}


def test_a_file_counts_once_in_each_period_however_that_is_named(importer, db):
    rows, arguments = [("ada", 5, "2025-03-03")], {"columns": TIMED_COLUMNS, "time": "at"}
    importer.import_rows(rows, period="daily", options=SUM | {"periods": ["all", "daily"]}, **arguments)
    assert importer.import_rows(rows, period="2025-03-03", **arguments).rows_applied == 0
    assert "wrote only to daily" in assert_stops(importer, rows, 0, **arguments)
    assert importer.import_rows(rows, period="all", **arguments).rows_applied == 1
    assert importer.get_totals("all") == importer.get_totals("2025-03-03") == {"ada": 5}
    for period in ("2025-04-01", "2025-04-02"):
        assert importer.import_rows([("bo", 1)], "bonus", period=period).rows_applied == 1


@pytest.mark.slow
def test_an_import_that_is_killed_at_any_round_trip(importer, default_url, prefix, tmp_path):
    importer.import_rows(LOG[:20], options=SUM | {"shards": 2})
    for round_trip_index in count():
        rows = LOG[10 * round_trip_index + 10 : 10 * round_trip_index + 30]
        with cutline.connect(default_url, prefix=prefix) as killed_db:
            killed_db.board("points")
            FaultInjector(killed_db).kill(round_trip_index, delivered=0.5)
            try:
                import_file(killed_db, "points", importer.write_rows(rows), only_new=True)
                break
            except SimulatedKill:
                importer.import_rows(rows, only_new=True)
    assert round_trip_index > 10
    assert importer.get_totals() == sum_rows(LOG[: 10 * round_trip_index + 30])
