"""Score tables in every format that an import reads."""

import gzip
import random

import pandas as pd

from cutline.files import import_file, import_frame

SUM = {"keep": "sum"}
FORMATS = ("csv", "csv.gz", "jsonl", "json", "parquet", "xlsx", "frame")


def get_totals(board):
    return {row.player: row.score for row in board.export()}


def sum_rows(rows):
    totals = {}
    for player, score, *_ in rows:
        totals[player] = totals.get(player, 0) + score
    return totals


def generate_rows(row_count, seed, player_count=1000, scores=range(1, 100), weights=None):
    rng = random.Random(seed)
    players = (f"p{rng.randrange(player_count)}" for _ in range(row_count))
    return list(zip(players, rng.choices(scores, weights, k=row_count), strict=True))


class Importer:
    """Writes rows to a file in `directory`, or puts them in a frame, and imports them."""

    def __init__(self, db, directory, file_format="csv", board="points"):
        self.db, self.directory, self.file_format, self.board = db, directory, file_format, board

    def write_rows(self, rows, name="log", columns=("player", "score")):
        """Write `rows`, and return the file's path or the frame."""
        frame, path = pd.DataFrame(rows, columns=list(columns)), self.directory / f"{name}.{self.file_format}"
        if any(isinstance(row[1], str) for row in rows):
            frame = frame.astype(str)
        match self.file_format:
            case "frame":
                return frame
            case "parquet":
                frame.to_parquet(path, index=False)
            case "xlsx":
                frame.to_excel(path, index=False)
            case "json":
                path.write_text(f'{{"count": {len(rows)}, "rows": {frame.to_json(orient="records")}}}')
            case "jsonl":
                frame.to_json(path, orient="records", lines=True)
            case "csv.gz":
                path.write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
            case _:
                frame.to_csv(path, index=False)
        return path

    def import_rows(self, rows, name="log", columns=("player", "score"), **arguments):
        import_source = import_frame if self.file_format == "frame" else import_file
        if self.board not in self.db.boards():
            arguments.setdefault("options", SUM)
        return import_source(self.db, self.board, self.write_rows(rows, name, columns), **arguments)

    def get_totals(self, period=None):
        board = self.db.board(self.board)
        return get_totals(board.period(period) if period else board)


def interrupt_import(done, total):
    """Return a `progress` callback that ends the import after its first write."""
    if done:
        raise KeyboardInterrupt
