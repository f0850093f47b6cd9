"""A fitted transformation as plain data, and back.

Every key is spelt out here, so that renaming an attribute never changes a user's files.
"""

import math
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from gapcast.features.blocks import LevelBlock, ValueBlock
from gapcast.features.encoding import Encoder
from gapcast.features.scaling import Scaler
from gapcast.features.transformation import Transformation
from gapcast.io.columns import USED, Column, Kind
from gapcast.io.schema import FrameSchema
from gapcast.settings import Scaling
from gapcast.store.blend import VECTOR_BLOCKS
from gapcast.store.codecs import ARRAY, FLAG, NUMBER, TEXT, WHOLE, one_of, optional, sequence

Description = dict[str, Any]
# Format 1 read the two-digit years as 1969 to 2068.
_FORMAT_1_FIRST_YEAR = 1969
_KIND, _SCALING = one_of(*get_args(Kind)), one_of(*get_args(Scaling), "robust")
_CONVENTION = optional(one_of(".", ",", "dmy", "mdy"))


def describe_transformation(transformation: Transformation) -> Description:
    """Describe a transformation for saving.

    Parameters
    ----------
    transformation : Transformation

    Returns
    -------
    dict
        Strict JSON values, and NumPy arrays of numbers.

    Examples
    --------
    >>> rows = np.array([[3.0, 4.0], [0.0, 2.0]])
    >>> saved = describe_transformation(Transformation(Encoder.fit_matrix(rows), Scaler.fit("unit", rows)))
    >>> read_transformation(saved).transform(rows).tolist()
    [[0.6, 0.8], [0.0, 1.0]]
    """
    encoder, scaler = transformation.encoder, transformation.scaler
    blocks = iter(encoder.blocks)
    return {
        "columns": [
            {"name": column.name, "kind": column.kind, "has_gaps": column.has_gaps}
            | (_describe_used(column, next(blocks)) if column.kind in USED else {})
            for column in encoder.columns
        ],
        "named": encoder.named,
        "given_conventions": dict(encoder.schema.given),
        "notes": list(encoder.notes),
        "sparse_width": encoder.schema.sparse_width,
        "vectors": VECTOR_BLOCKS.write(encoder.vector_blocks),
        "scaling": {
            "kind": scaler.kind,
            "centre": scaler.centre,
            "factor": scaler.factor,
            "compressed_centre": scaler.compressed_centre,
            "radius": scaler.radius,
            "indicators": scaler.indicators,
            "anchors": scaler.anchors,
        },
    }


def read_transformation(description: Mapping[str, Any]) -> Transformation:
    """Rebuild the transformation that `describe_transformation` described.

    Parameters
    ----------
    description : dict

    Returns
    -------
    Transformation

    Raises
    ------
    KeyError, TypeError or ValueError
        If the description is incomplete, or its parts do not fit together.
    """
    saved, scaling = description["columns"], description["scaling"]
    schema = FrameSchema(
        tuple(map(_read_column, saved)),
        FLAG.read(description["named"]),
        description["given_conventions"],
        WHOLE.read(description["sparse_width"]),
    )
    blocks = tuple(_read_block(column) for column in saved if column["kind"] in USED)
    encoder = Encoder(schema, blocks, tuple(description["notes"]), VECTOR_BLOCKS.read(description["vectors"]))
    scaler = Scaler(
        kind=_SCALING.read(scaling["kind"]),
        centre=ARRAY.read(scaling["centre"]),
        factor=ARRAY.read(scaling["factor"]),
        compressed_centre=ARRAY.read(scaling["compressed_centre"]),
        radius=NUMBER.read(scaling["radius"]),
        indicators=WHOLE.read(scaling["indicators"]),
        anchors=WHOLE.read(scaling["anchors"]),
    )
    if len(scaler.centre) not in (0, encoder.width):
        raise ValueError(f"the columns give {encoder.width} features, and {len(scaler.centre)} are scaled")
    return Transformation(encoder, scaler)


def migrate_transformation(saved: Mapping[str, Any]) -> Description:
    """Turn format 1's `fitted.scaler_` into a description that gives the same features.

    Parameters
    ----------
    saved : dict
        That entry of run.json, with its arrays in place.

    Returns
    -------
    dict
        What `read_transformation` takes.
    """
    encoder = saved["encoder"]
    # Format 1 had one convention for the whole table, and "both" where its columns disagreed.
    conventions = {name: value for name, value in encoder["conventions"].items() if value != "both"}
    return {
        "columns": [_migrate_column(column, conventions) for column in encoder["columns"]],
        "named": encoder["named"],
        "given_conventions": {},
        "notes": [],
        "sparse_width": 0,
        "vectors": [],
        "scaling": dict(saved["scaler"]),
    }


def _describe_used(column: Column, block: ValueBlock | LevelBlock) -> Description:
    if isinstance(block, LevelBlock):
        return {
            "levels": list(column.levels),
            "indicated": block.indicated.tolist(),
            "shares": block.shares.tolist(),
            "shared": {"width": block.shared_width, "levels": block.coded, "codes": block.codes}
            if block.shared_width
            else None,
        }
    return {
        "convention": column.convention,
        "unit": column.unit,
        "numbers": column.numbers,
        "largest": column.largest,
        "first_year": column.first_year,
        "fill": block.fill,
        "low": block.low,
        "high": block.high,
        "floor": block.floor if math.isfinite(block.floor) else None,
        "ceiling": block.ceiling if math.isfinite(block.ceiling) else None,
        "periods": list(block.periods),
    }


def _read_column(saved: Mapping[str, Any]) -> Column:
    name, kind, has_gaps = TEXT.read(saved["name"]), _KIND.read(saved["kind"]), FLAG.read(saved["has_gaps"])
    if kind not in USED:
        return Column(name, kind, has_gaps)
    if kind == "category":
        return Column(name, kind, has_gaps, levels=sequence(TEXT, tuple).read(saved["levels"]))
    return Column(
        name,
        kind,
        has_gaps,
        convention=_CONVENTION.read(saved["convention"]),
        unit=TEXT.read(saved["unit"]),
        numbers=saved["numbers"],
        largest=NUMBER.read(saved["largest"]),
        first_year=WHOLE.read(saved["first_year"]),
    )


def _read_block(saved: Mapping[str, Any]) -> ValueBlock | LevelBlock:
    if saved["kind"] == "category":
        shared = saved["shared"] or {"width": 0, "levels": [], "codes": []}
        return LevelBlock(
            indicated=np.array(saved["indicated"], dtype=np.intp),
            shares=np.array(sequence(NUMBER).read(saved["shares"]), dtype=np.float64),
            coded=np.array(shared["levels"], dtype=np.intp),
            codes=np.array(shared["codes"], dtype=np.int32),
            shared_width=shared["width"],
        )
    return ValueBlock(
        fill=NUMBER.read(saved["fill"]),
        low=NUMBER.read(saved["low"]),
        high=NUMBER.read(saved["high"]),
        floor=-math.inf if saved["floor"] is None else saved["floor"],
        ceiling=math.inf if saved["ceiling"] is None else saved["ceiling"],
        periods=sequence(NUMBER, tuple).read(saved["periods"]),
    )


def _migrate_column(old: Mapping[str, Any], conventions: Mapping[str, str]) -> Description:
    column = {"name": old["name"], "kind": old["kind"], "has_gaps": old["has_gaps"]}
    if old["kind"] == "category":
        # Its levels are already merged, so each later spelling is like just one of them, as it was then.
        indicated = list(range(len(old["levels"])))
        return column | {
            "levels": old["levels"],
            "indicated": indicated,
            "shares": old["shares"],
            "shared": None,
        }
    if old["kind"] not in USED:
        return column
    is_date = old["kind"] == "date"
    return column | {
        "convention": conventions.get("date_order" if is_date else "decimal"),
        "unit": old["unit"],
        "numbers": "binary" if (old["low"], old["high"]) == (0, 1) else "any",
        "largest": old["high"],
        "first_year": _format_1_first_year(old["high"]) if is_date else 0,
        "fill": old["fill"],
        "low": old["low"],
        "high": old["high"],
        "floor": None,
        "ceiling": None,
        "periods": old["cycles"],
    }


def _format_1_first_year(latest: float) -> int:
    """Beside a month's name, format 1 read years up to the 2070s. The latest date shows if it did."""
    year = int(np.datetime64(math.floor(latest), "D").astype("datetime64[Y]").astype(int)) + 1970
    return year - 99 if 2069 <= year < 2080 else _FORMAT_1_FIRST_YEAR
