"""The `merlin-lite` command. Its commands, flags and JSON keys are public; this package is not."""

import io
import re
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

from merlin_lite._errors import DeviceError
from merlin_lite._sources.text.options import CSV_OPTIONS
from merlin_lite.cli._bench import bench
from merlin_lite.cli._compile import compile_kernels
from merlin_lite.cli._doctor import doctor
from merlin_lite.cli._inspect import inspect
from merlin_lite.cli._prepare import prepare
from merlin_lite.cli._terminal import one_line

# What the library raises for bad input. Anything else is a bug, and keeps its traceback.
_REFUSALS = DeviceError, ImportError, MemoryError, OSError, TypeError, ValueError
_INTERRUPTED = 130

_FLAGS = {name: f"--option {name}=..." for name in CSV_OPTIONS} | {
    name: f"--{name.replace('_', '-')}"
    for name in ("append", "columns", "decoder", "device", "engine", "overwrite", "partition_on")
}
_PARTITIONS = 'overwrite="partitions"'


@click.group(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="merlin-lite", message="merlin-lite %(version)s")
def _commands() -> None:
    """Look at data, time it, shuffle it, compile the kernels, and check the GPU libraries."""


for _command in inspect, bench, prepare, compile_kernels, doctor:
    _commands.add_command(_command)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
        sys.exit(_run(arguments or ["--help"]))


def _run(arguments: Sequence[str]) -> int:
    try:
        # click itself ends the process, without a word, when the reader of a pipe has gone.
        return int(_commands.main(arguments, "merlin-lite", standalone_mode=False) or 0)
    except click.Abort:
        _say("error", "Interrupted.")
        return _INTERRUPTED
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "merlin-lite"
        message = error.format_message()
        if "extra argument" in message:
            message += ". If the shell has expanded a glob, quote it."
        _say("error", f"{message} See `{command} --help`.")
        return error.exit_code
    except _REFUSALS as error:
        lines = [str(error) or type(error).__name__, *getattr(error, "__notes__", ())]
        _say("error", _with_flags(" ".join(lines)))
        return 1


def _with_flags(message: str) -> str:
    """The library's remedies name Python's keywords."""
    message = message.replace(_PARTITIONS, "--overwrite-partitions")
    keywords = dict.fromkeys(re.findall(r"(?<= )([a-z_]+)=", message))
    flags = [f"{name}= is {_FLAGS[name]}" for name in keywords if name in _FLAGS]
    return f"{message} (On the command line, {'; '.join(flags)})" if flags else message


def _say(kind: str, message: str) -> None:
    click.echo(f"{kind}: {one_line(message)}", err=True)
