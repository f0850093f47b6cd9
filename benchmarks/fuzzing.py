"""Damaged and adversarial files: each must give a result or an InputError, within caps on time and memory.

Every input is made from its number alone, so `python benchmarks/fuzzing.py NUMBER` repeats one.
"""

import gzip
import io
import itertools
import multiprocessing
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

from gapcast.data.tables import find_target, labelled_rows
from gapcast.errors import InputError
from gapcast.features.encoding import Encoder
from gapcast.io.formats import ReadOptions, read_table

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import spreadsheets

CPU_SECONDS = 240
MAX_SECONDS_PER_INPUT = 5
MAX_BYTES = 1e9
# At this length a pattern that takes quadratic time is far past the cap.
LONG = 100_000

NAMES = ["size", "price", "seen", "member", "colour", "label"]
ROWS = [
    [row * 0.37 - 1, 1200 + 13 * row**2, date(2020, 1 + row, 20), row % 3 == 0, colour, label]
    for row, (colour, label) in enumerate(zip(["red", "sky blue", "NA"] * 4, ["ant", "bee"] * 6, strict=True))
]
ARFF_HEADER = """% A survey
@relation my data
@attribute size numeric
@attribute 'unit price' integer [0,9]
@attribute seen date "dd/MM/yy HH:mm"
@attribute note string
@attribute label {ant,'b\\'ee'} % two classes
@data
"""
FRAGMENTS = [
    *(bytes([code]) for code in b"\0\xff\t\n\r \"'\\,;|:%#{}?@-+.e/<>&$("),
    *b"NA nan inf 1e999 -0 0 1,234 12% 31/02/2024 0001-01-01 9999-12-31 25:61 true qid:1 {2} {} ''".split(),
    *map(str.encode, ["²", "\N{ARABIC-INDIC DIGIT THREE}", "\N{LINE SEPARATOR}"]),
]
NUMBERS = [b"0", b"-1", b"255", b"16384", b"999999", b"1048576", b"2147483648", b"9" * 20, b"9" * 5000]
# What a long line repeats. Between them they prolong a partial match of every pattern that reads files.
RUNS = [
    *" \t1.,-:/'\"\\%#{ae\n",
    *[
        "1,",
        "1 ",
        "1:",
        "1.",
        "1-",
        ",000",
        " 1:1",
        '" ',
        "\\'",
        "' ",
        "a ",
        ", ",
        "% \n",
        "1\n",
        "jan",
        "(1",
    ],
]
# Where it stands: at the mark, in a file that is otherwise valid.
PLACES = [
    "§!\na,b\n1,x\n2,y\n",
    "a§!,b\n1,x\n2,y\n",
    "a,b\n1,x\n2,y\n1§!,x\n",
    'a;b\n1,5;x\n2,5;y\n"1§!";x\n',
    'a;b\n31 Jan 2024;x\n1 Feb 2024;y\n"1 Jan§!";x\n',
    'a;b\n1;x\n2;y\n3;"1§"\n',
    "1§!\n1 1:1\n0 2:1\n",
    "1 1:1§!\n0 2:1\n",
    "@relation r\n@attribute '§!\n@data\n",
    "@relation r\n@attribute a {x,§} % note\n@data\nx\n",
    '@relation r\n@attribute a date "yyyy§"\n@data\n2020\n',
    ARFF_HEADER + "1,2,'§!',x,ant\n",
    ARFF_HEADER + "1,2,§!\n",
]
LONG_LINES = list(itertools.product(PLACES, RUNS))


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


@cache
def valid_files():
    frame = pd.DataFrame(ROWS, columns=NAMES)
    spelt = frame.assign(
        price=frame["price"].map("${:,}".format), seen=frame["seen"].map("{:%d %b %Y} 10:30".format)
    )
    X, y = frame[["size", "price"]].to_numpy(), np.arange(len(frame)) % 2
    dense = "".join(f"{row}.5,{row % 4},'2{row}/01/64 10:30',\"a b\",ant,{{2}}\n" for row in range(9))
    sparse = "".join(f"{{0 {row}.5, 1 ?, 4 'b\\'ee'}}\n" for row in range(9))
    sheet, merged = [["Survey"], NAMES, *ROWS], [(0, 0, 0, 5), (2, 4, 3, 4)]
    sheet[3] = [*ROWS[1][:4], None, ROWS[1][5]]
    texts = {
        "csv": frame.to_csv(index=False),
        "semicolons": "Survey\n\n" + spelt.to_csv(sep=";", decimal=","),
        "no header": frame.to_csv(sep="\t", header=False, index=False),
        "R": frame.to_csv(sep=" ", index_label=False),
        "arff": ARFF_HEADER + dense + sparse,
        "libsvm": "# A note\n" + "".join(f"{row % 2} 1:{row / 4} {2 + row % 3}:1\n" for row in range(12)),
    }
    return {name: text.encode() for name, text in texts.items()} | {
        "gzip": gzip.compress(texts["csv"].encode(), mtime=0),
        "parquet": written(lambda to: frame.astype({"colour": "category"}).to_parquet(to, compression=None)),
        "npy": written(lambda to: np.save(to, X)),
        "npz": spreadsheets.zipped(spreadsheets.unzipped(written(lambda to: np.savez(to, X=X, y=y)))),
        "idx": bytes([0, 0, 8, 3]) + np.array([4, 2, 3], ">u4").tobytes() + bytes(range(24)),
        **{kind: getattr(spreadsheets, kind)(sheet, merged) for kind in ("xlsx", "xls", "ods")},
    }


def mutate(content, rng):
    """One small change, to an archive's member more often than to its packing."""
    if content.startswith(b"PK") and rng.random() < 0.9:
        with suppress(Exception):
            members = spreadsheets.unzipped(content)
            (name,) = rng.choices(
                list(members), [9 if re.search("sheet1|content", n) else 1 for n in members]
            )
            return spreadsheets.zipped(members | {name: mutate(members[name], rng)})
    start = rng.randrange(len(content) + 1)
    end = start + rng.choice([1, 1, 2, 4, 20])
    change = rng.choice(["overwrite", "overwrite", "insert", "insert", "delete", "repeat", "number", "cut"])
    if change == "number" and (numbers := list(re.finditer(rb"\d+", content))):
        start, end = rng.choice(numbers).span()
    replacement = {
        "overwrite": rng.randbytes(end - start),
        "insert": rng.choice(FRAGMENTS) + content[start:end],
        "repeat": content[start:end] * rng.choice([2, 3, 50]),
        "number": rng.choice(NUMBERS),
    }.get(change, b"")
    return content[:start] + replacement + (b"" if change == "cut" else content[end:])


def make_input(number):
    """The kind of file, its content and the options. The long lines come first, and then the mutations."""
    if number < len(LONG_LINES):
        place, run = LONG_LINES[number]
        return "long line", place.replace("§", run * (LONG // len(run))).encode(), ReadOptions()
    rng = random.Random(number)
    kind, content = rng.choice(list(valid_files().items()))
    for _ in range(rng.choice([1, 1, 2, 5])):
        content = mutate(content, rng)
    target, header = rng.choice([None, None, "label", "1"]), rng.choice([None, None, None, True, False])
    return kind, content, ReadOptions(target, header, labelled=rng.random() < 0.7)


def feed(path, content, options):
    """How far the file gets: "refused", "read" by `read_table` alone, or "encoded" as features too."""
    path.write_bytes(content)
    outcome = "refused"
    with suppress(InputError), warnings.catch_warnings(action="error"):
        table = read_table(path, options)
        outcome = "read"
        rows = labelled_rows(table, find_target(table, options.target))
        Encoder.fit_frame(rows.features, (), False, {})
        outcome = "encoded"
    return outcome


def serve(connection, path):
    """Answer each number with its outcome. In a process of its own, a crash or a hang can be survived."""
    for content in valid_files().values():
        feed(path, content, ReadOptions())
    connection.send("ready")
    while True:
        try:
            connection.send(feed(path, *make_input(connection.recv())[1:]))
        except Exception as error:
            place = [each for each in traceback.extract_tb(error.__traceback__) if "gapcast" in each.filename]
            where = f"{Path(place[-1].filename).name}:{place[-1].lineno}" if place else ""
            connection.send(f"{type(error).__name__} at {where}")


class Worker:
    def __init__(self, path):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, path), daemon=True)
        self.process.start()
        theirs.close()
        self.connection.recv()
        self.usage = psutil.Process(self.process.pid)

    def cpu_seconds(self):
        return sum(self.usage.cpu_times()[:2])

    def outcome(self, number):
        """The outcome, and the CPU seconds that it took. A worker that passes a cap is ended."""
        before, started = self.cpu_seconds(), time.monotonic()
        self.connection.send(number)
        while True:
            answered = self.connection.poll(0.02)
            seconds = self.cpu_seconds() - before
            if self.usage.memory_info().rss > MAX_BYTES:
                return self.stop("too much memory"), seconds
            # A deadlock uses no CPU.
            if seconds > MAX_SECONDS_PER_INPUT or time.monotonic() - started > 20 * MAX_SECONDS_PER_INPUT:
                return self.stop("too slow"), seconds
            if answered:
                try:
                    return self.connection.recv(), seconds
                except EOFError:
                    return self.stop("crash"), seconds

    def stop(self, reason=None):
        self.process.kill()
        self.process.join()
        return reason


def run(cpu_seconds=CPU_SECONDS, first=0):
    counts, failures, spent, slowest = Counter(), {}, 0.0, 0.0
    with tempfile.TemporaryDirectory() as folder:
        worker, number = Worker(Path(folder, "table")), first
        while spent < cpu_seconds:
            if not worker.process.is_alive():
                worker = Worker(Path(folder, "table"))
            kind, (outcome, seconds) = make_input(number)[0], worker.outcome(number)
            if outcome not in ("refused", "read", "encoded"):
                failures.setdefault(f"{kind}: {outcome}", []).append(number)
                outcome = "FAILED"
            counts[kind, outcome] += 1
            spent, slowest, number = spent + seconds, max(slowest, seconds), number + 1
        worker.stop()
    print(f"\n{counts.total():,} inputs in {spent:.0f} s of CPU time; the slowest took {slowest:.2f} s")
    print(pd.Series(counts).unstack(fill_value=0).to_string(), flush=True)
    if failures:
        sys.exit(
            "\n".join(f"{what}, {len(numbers)} inputs: {numbers[:8]}" for what, numbers in failures.items())
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(feed(Path(scratch, "table"), *make_input(int(sys.argv[1]))[1:]))
