"""How a command ends on bad input."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

from gapcast.errors import InputError
from gapcast.text import printable


@contextmanager
def one_message(if_interrupted: str = "Interrupted.") -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo(if_interrupted, err=True)
        raise typer.Exit(130) from None
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. Typer ends quietly.
        raise
    except (InputError, OSError) as error:
        typer.echo(f"Error: {printable(str(error))}", err=True)
        raise typer.Exit(2) from None
