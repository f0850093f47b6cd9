from dataclasses import asdict

from gapcast.features.encoding import Encoder
from gapcast.features.scaling import Scaler
from gapcast.features.transformation import Transformation
from gapcast.io.columns import Column


def describe_transformation(t):
    return asdict(t)


def migrate_transformation(s):
    return s


def read_transformation(saved):
    columns = tuple(
        Column(**{k: tuple(v) if isinstance(v, list) else v for k, v in c.items()})
        for c in saved["encoder"]["columns"]
    )
    return Transformation(Encoder(**saved["encoder"] | {"columns": columns}), Scaler(**saved["scaler"]))
