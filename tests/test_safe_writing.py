"""No failure to write loses a finished fit, and no write touches a file of the user's."""

import errno
import itertools
import json
import os
import stat
import sys
import tempfile
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path

import matplotlib
import pytest
from commands import fit_json, gapcast, refusal
from samples import assert_same_fit, blobs

from gapcast import InputError, TangentClassifier, load, sweep

QUICK = ("--model", "tangent", "--width", 4, "--folds", 2, "--steps", 2)
NAMES = ["history.csv", "rows.csv", "suspects.csv", "curves.png", "report.html"]
FAILURES = pytest.mark.parametrize(
    ("owner", "call"), [(os, "fsync"), (os, "replace"), (Path, "open"), (Path, "unlink"), (Path, "mkdir")]
)


@pytest.fixture
def quick_figures(monkeypatch):
    """These tests are about writing the files, and drawing them takes a second."""
    monkeypatch.setattr("gapcast.cli.fitting.save_curves", lambda result, title, path: path.write_text("c"))
    monkeypatch.setattr("gapcast.cli.fitting.render_report", lambda audit: b"r")


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@contextmanager
def failing(owner, call, number, error):
    """Make that call fail once. Yields a list that holds the error once it has."""
    real, calls, raised = getattr(owner, call), itertools.count(), []

    def fail(*arguments, **options):
        reads = call == "open" and "w" not in str([*arguments[1:], *options.values()])
        if not reads and next(calls) == number:
            raised.append(error)
            raise error
        return real(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(owner, call, fail)
        yield raised


def each_failure(owner, call, error=None):
    """One context for each write, until one is reached at which nothing fails."""
    for number in itertools.count():
        context = failing(owner, call, number, error or OSError(errno.ENOSPC, "No space left"))
        raised = []

        @contextmanager
        def watched(context=context, raised=raised):
            with context as errors:
                yield
            raised.extend(errors)

        yield watched()
        if not raised:
            assert number, "The call was never made."
            return


@FAILURES
def test_a_failed_write_of_fit_loses_no_finished_fit(table, owner, call, monkeypatch, quick_figures):
    monkeypatch.setattr(tempfile, "tempdir", str(Path("rescue").absolute()))
    Path("rescue").mkdir()
    expected, trained = load(fit_json("train.csv", *QUICK)["out"]), []
    fit = TangentClassifier.fit
    monkeypatch.setattr(TangentClassifier, "fit", lambda *a, **k: trained.append(fit(*a, **k)))
    for number, failure in enumerate(each_failure(owner, call)):
        folder = Path(f"run{number}")
        folder.mkdir()
        (folder / "rows.csv").write_text("mine")
        trained.clear()
        with failure:
            result = gapcast("fit", "train.csv", *QUICK, "--out", folder, "--overwrite", "--save-every", 0)
        assert (folder / "rows.csv").read_text() == "mine"
        if trained:
            rescued = [path for path in Path("rescue").iterdir() if path.name in result.stderr]
            assert result.exit_code == (2 if rescued else 0)
            assert_same_fit(load(rescued[0] if rescued else folder), expected)


@FAILURES
@pytest.mark.parametrize("error", [None, KeyboardInterrupt()])
def test_a_failed_write_of_save_leaves_a_whole_run(owner, call, error):
    old, new = (TangentClassifier(width=4, steps=steps).fit(*blobs(20, 2)) for steps in (1, 2))
    old.save("run")
    Path("run/report.html").write_text("mine")
    for failure in each_failure(owner, call, error):
        returned = False
        with failure, suppress(OSError, KeyboardInterrupt):
            new.save("run", overwrite=True)
            returned = True
        saved = load("run")
        assert_same_fit(saved, new if returned or saved.steps_ == 2 else old)
        assert Path("run/report.html").read_text() == "mine"
        old.save("run", overwrite=True)


@FAILURES
@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failed_write_of_predict_leaves_the_old_file_or_the_new_one(table, owner, call, name):
    TangentClassifier(width=4, steps=1).fit(table.iloc[:, :-1], table["kind"]).save("run")
    gapcast("predict", "run", "train.csv", "--out", name)
    whole = Path(name).read_bytes()
    for failure in each_failure(owner, call):
        Path(name).write_bytes(b"old")
        with failure:
            result = gapcast("predict", "run", "train.csv", "--out", name, "--overwrite")
        assert Path(name).read_bytes() == (b"old" if result.exit_code else whole)
        assert names_in(".") == [name, "run", "train.csv"]


def test_a_figure_that_fails_is_a_warning(table, monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: 1 / 0)
    with pytest.warns(UserWarning, match="saved, but without (curves.png|report.html)") as caught:
        result = fit_json("train.csv", *QUICK, "--report")
    assert (len(caught), result["report"], load(result["out"]).steps_) == (2, None, 2)


def test_the_users_matplotlib_settings_do_not_reach_the_figures(table):
    with matplotlib.rc_context({"text.usetex": True, "savefig.bbox": "tight"}):
        fit_json("train.csv", *QUICK, "--report", "--out", "run")
        sweep(TangentClassifier(steps=1), *blobs(20, 2), {"seed": [0]}, folder="sweep", jobs=1)
    assert all(Path(path).exists() for path in ["sweep/sweep.png", *(f"run/{name}" for name in NAMES)])
    # All five are known as the run's own, so none stays to pass for the next run's.
    TangentClassifier(steps=1, forecast=None).fit(*blobs(20, 2)).save("run", overwrite=True)
    assert [name for name in NAMES if Path("run", name).exists()] == ["history.csv"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8(table):
    name = os.fsdecode(b"caf\xe9")
    Path("train.csv").rename(f"{name}.csv")
    fit_json(f"{name}.csv", *QUICK, "--report", "--save-every", 0, "--out", name)
    assert all(Path(name, each).exists() for each in NAMES)
    for out in ("p.csv", "p.parquet"):
        assert gapcast("predict", name, f"{name}.csv", "--out", Path(name, out)).exit_code == 0


def test_a_tilde_is_the_home_folder(table, monkeypatch, tmp_path, quick_figures):
    home = tmp_path / "home"
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(home))
    home.mkdir()
    Path("train.csv").rename(home / "train.csv")
    fit_json("~/train.csv", *QUICK, "--test=~/train.csv", "--out=~/run")
    assert gapcast("predict", "~/run", "~/train.csv", "--out=~/p.csv").exit_code == 0
    assert gapcast("sweep", "~/train.csv", *QUICK, "--jobs=1", "--out=~/sweep").exit_code == 0
    load("~/run").save("~/copy")
    TangentClassifier(steps=3).fit(*blobs(20, 2), progress_file="~/progress", save_every=0)
    assert names_in(home) == ["copy", "p.csv", "progress", "run", "sweep", "train.csv"]
    assert names_in(".") == ["home"]


def test_a_file_system_that_cannot_sync(monkeypatch):
    def refuse(descriptor):
        raise OSError(errno.EIO if stat.S_ISDIR(os.fstat(descriptor).st_mode) else errno.EINVAL, "No sync")

    monkeypatch.setattr(os, "fsync", refuse)
    TangentClassifier(steps=2).fit(*blobs(20, 2)).save("run")
    assert load("run").steps_ == 2


def test_whatever_a_kill_leaves_during_a_progress_save_is_resumed(table, monkeypatch, quick_figures):
    command, left = ["train.csv", *QUICK, "--save-every", 0, "--out", "run"], {}

    def kill(descriptor):
        left.update({path: path.read_bytes() for path in Path("run").iterdir()})
        raise KeyboardInterrupt

    # safetensors' own writer makes a temporary file of a name that nothing else knows.
    monkeypatch.delattr("safetensors.numpy.save_file")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", kill)
        assert gapcast("fit", *command).exit_code == 130
    Path("run").mkdir(exist_ok=True)
    for path, content in left.items():
        path.write_bytes(content[:99])
    assert fit_json(*command, "--resume")["steps"] == 2
    assert left
    assert not any(path.exists() for path in left)


def test_damaged_progress_is_refused():
    clf, rows = TangentClassifier(steps=3), blobs(20, 2)
    clf.fit(*rows, progress_file="p", save_every=0)
    content = Path("p").read_bytes()
    Path("p").write_bytes(content[:-9000] + bytes([content[-9000] ^ 1]) + content[-8999:])
    with pytest.raises(InputError, match="damaged"):
        clf.fit(*rows, progress_file="p")


def test_overwrite_spares_the_users_files_of_the_same_names(table, quick_figures):
    Path("run").mkdir()
    for name in NAMES:
        Path("run", name).write_text("mine")
    # The second time, the folder holds a run.
    for options in (["--report"], ["--forecast", "none"]):
        with pytest.warns(UserWarning, match="not a file that gapcast wrote"):
            result = fit_json("train.csv", *QUICK, "--out", "run", "--overwrite", *options)
        assert (result["report"], load("run").steps_) == (None, 2)
    assert "not a file that gapcast wrote" in refusal("report", "run")
    assert {Path("run", name).read_text() for name in NAMES} == {"mine"}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("run.json", ["fit", "train.csv", "--overwrite"]),
        ("sweep.csv", ["sweep", "train.csv", "--overwrite"]),
        ("sweep.json", ["sweep", "train.csv", "--overwrite"]),
        ("figure4.png", ["reproduce", "figure4"]),
    ],
)
def test_a_folder_whose_own_names_are_taken_is_refused_before_any_work(table, name, command):
    Path(name).write_text(json.dumps({"mine": 1}))
    assert "not a file that gapcast wrote" in refusal(*command, "--out", ".")
    assert names_in(".") == [name, "train.csv"]


def test_save_never_overwrites_unasked():
    clf = TangentClassifier(steps=1).fit(*blobs(20, 2))
    clf.save("run")
    with pytest.raises(InputError, match="not empty"):
        clf.save("run")
