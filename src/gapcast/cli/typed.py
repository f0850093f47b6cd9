"""Values as users type them, on the command line or in a TOML file of options."""

import re
import tomllib
from pathlib import Path
from typing import Any

import typer

from gapcast import settings
from gapcast.cli.options import UTF8
from gapcast.cli.refusal import one_message
from gapcast.errors import InputError

_PATHS = ("data", "test", "data_dir", "out")


def number(typed: str) -> Any:
    """A number where the text is one, 1e4 as a whole one. Other text is left for the estimator to judge."""
    try:
        value = float(typed)
    except ValueError:
        return typed.strip()
    return int(value) if value.is_integer() else value


def numbers(option: str, lists: list[str]) -> list[Any]:
    """From any number of "64,128", "auto" and "0-4"."""
    values: list[Any] = []
    for typed in filter(None, re.split(r"[,\s]+", ",".join(lists))):
        if re.match(r"0\d", typed):
            raise InputError(f"{option} takes values with commas between them, so write 1000 and 0.05.")
        if span := re.fullmatch(r"(\d{1,10})-(\d{1,10})", typed):
            whole = range(int(span[1]), int(span[2]) + 1)
            if not 0 < len(whole) <= settings.MAX_CELLS:
                raise InputError(f"{option} {typed} must rise, over at most {settings.MAX_CELLS:,} values.")
            values += whole
        else:
            values.append(number(typed))
    return values


def read_config(context: typer.Context, path: Path | None) -> Path | None:
    """Make the file's entries the defaults of the command's options."""
    if path is None or context.resilient_parsing:
        return path
    with one_message():
        try:
            entries = tomllib.loads(path.read_text(UTF8))
        except (tomllib.TOMLDecodeError, UnicodeError) as error:
            raise InputError(f"{path} is not TOML in UTF-8: {error}") from error
        grid = entries.pop("grid") if isinstance(entries.get("grid"), dict) else {}
        options = {_key(name): each for each in context.command.params for name in each.opts}
        del options["config"]
        context.default_map = defaults = {}
        for key, value in [*entries.items(), *grid.items()]:
            if (option := options.get(_key(key))) is None or isinstance(value, dict):
                raise InputError(f"{path}: {key!r} is no option. The keys are {', '.join(options)}.")
            if (name := str(option.name)) in defaults:
                raise InputError(f"{path} gives {key!r} twice.")
            # As text, so that each value is checked exactly as if it had been typed.
            typed = [str(each) for each in (value if isinstance(value, list) else [value])]
            if name in _PATHS and typed and not (name == "data" and typed[0] in settings.IMAGE_SETS):
                typed = [str(path.parent / Path(each).expanduser()) for each in typed]
            if (not typed and name in settings.AXES) or (
                len(typed) != 1 and not (option.multiple or name == "classes")
            ):
                raise InputError(f"{path}: {key!r} cannot take {len(typed)} values.")
            if name == "classes" and isinstance(value, list):
                typed = ['"{}"'.format(each.replace('"', '""')) for each in typed]
            defaults[name] = typed if option.multiple else ",".join(typed)
    return path


def _key(name: str) -> str:
    return name.lstrip("-").replace("-", "_").lower()
