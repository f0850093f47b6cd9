"""From a request to training and test rows."""

import csv
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gapcast.cli.request import DataRequest
from gapcast.data.dataset import Dataset
from gapcast.data.images import IMAGE_SETS, load_images
from gapcast.data.tables import read_table
from gapcast.errors import InputError


@dataclass(frozen=True)
class Job:
    name: str
    train: Dataset
    test: Dataset | None


def load_job(request: DataRequest, seed: int) -> Job:
    images = request.source in IMAGE_SETS
    train, test = _read_images(request) if images else _read_tables(request)
    if request.classes is not None:
        classes = train.find_classes(next(csv.reader([request.classes], skipinitialspace=True), []))
        train = train.keep_classes(classes)
        test = test and test.keep_classes(test.matching_classes(classes))
    _refuse_unusable_labels(train)
    if test and not len(test.labels):
        raise InputError("The test set has no rows of the chosen classes.")
    test = test and test.spelt_like(train)
    if request.rows is not None:
        train = train.sample(request.rows, seed)
    if images:
        train, test = _in_unit_interval(train), test and _in_unit_interval(test)
    return Job(Path(request.source).name, train, test)


def demo_job() -> Job:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, digits = load_digits(return_X_y=True)
    X, test_X, y, test_y = train_test_split(
        X, np.where(digits < 5, "0-4", "5-9"), train_size=800, random_state=0
    )
    return Job("digits", Dataset(X, y, target="digit"), Dataset(test_X, test_y))


def _read_images(request: DataRequest) -> tuple[Dataset, Dataset | None]:
    for option in ("target", "test", "group", "drop", "keep"):
        if getattr(request, option):
            raise InputError(
                f"--{option} is for CSV files; {request.source} has its own labels and test set."
            )
    return load_images(request.source, request.data_dir)


def _in_unit_interval(images: Dataset) -> Dataset:
    return replace(images, features=images.features / 255)


def _read_tables(request: DataRequest) -> tuple[Dataset, Dataset | None]:
    path = Path(request.source)
    if not path.is_file():
        raise InputError(f"There is no file {path}. Give a CSV file, or one of: {', '.join(IMAGE_SETS)}.")
    table = read_table(path, request.target, request.header)
    train = table.training_set(request.drop, request.keep, request.group)
    if request.test is None:
        return train, None
    return train, table.read_companion(request.test).test_set(train)


def _refuse_unusable_labels(train: Dataset) -> None:
    classes, rows = train.classes, len(train.labels)
    if len(classes) < 2:
        raise InputError(
            f"Training needs at least two classes, and column {train.target!r} has {len(classes)}."
        )
    if len(classes) > max(10, rows / 2) or (len(classes) > 10 and train.has_fractions):
        raise InputError(
            f"Column {train.target!r} has {len(classes):,} different values in {rows:,} rows, so it "
            "looks like a measurement and not a class. Name the label column with --target."
        )
