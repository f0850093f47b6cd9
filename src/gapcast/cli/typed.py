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
from gapcast.store.paths import user_path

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
    path = user_path(path)
    with one_message():
        try:
            entries = tomllib.loads(path.read_text(UTF8))
        except UnicodeError as error:
            raise InputError(f"{path} cannot be read as UTF-8 text. Save it as UTF-8.") from error
        except tomllib.TOMLDecodeError as error:
            raise InputError(
                f'{path} is not TOML: {error}. Words and ranges need quotes, as in "0-4".'
            ) from error
        grid = entries.pop("grid") if isinstance(entries.get("grid"), dict) else {}
        options = {_key(name): each for each in context.command.params for name in each.opts}
        del options["config"]
        context.default_map = defaults = {}
        for key, value in [*entries.items(), *grid.items()]:
            if _key(key) == "no_header" and isinstance(value, bool):
                key, value = "header", not value
            if (option := options.get(_key(key))) is None:
                raise InputError(f"{path}: {key!r} is no option. The keys are {', '.join(options)}.")
            if option.name in defaults:
                raise InputError(f"{path} gives {key!r} twice.")
            defaults[str(option.name)] = _as_typed(path, str(option.name), option.multiple, value)
    return path


def _as_typed(path: Path, name: str, multiple: bool, value: Any) -> str | list[str]:
    """As text, so that each value is checked exactly as if it had been typed."""
    if isinstance(value, dict):
        raise InputError(f"{path}: {name!r} takes a value or a list, not a table.")
    typed = [str(each) for each in (value if isinstance(value, list) else [value])]
    if name == "classes" and isinstance(value, list):
        return ['"{}"'.format(each.replace('"', '""')) for each in typed]
    if multiple and (typed or name not in settings.AXES):
        return typed
    if len(typed) != 1:
        raise InputError(f"{path}: {name!r} cannot take {len(typed)} values.")
    is_path = name in _PATHS and not (name == "data" and typed[0] in settings.IMAGE_SETS)
    return str(path.parent / user_path(typed[0])) if is_path else typed[0]


def _key(name: str) -> str:
    return name.lstrip("-").replace("-", "_").lower()
