"""The `insitu` command. Exit status: 0 success, 1 a fault in the program or its inputs, 2 usage."""

from __future__ import annotations

import atexit
import gc
import io
import sys
from collections.abc import Sequence

import click

from .. import __version__
from ..errors import InsituError
from ..outputs import settle_stdout
from ..system import default_float_mode
from .chat import chat
from .compile import compile, explain, import_
from .copy_examples import examples
from .examples import epilog
from .faults import continue_under_watch
from .plan import plan
from .profile import profile
from .run import bench, run
from .verify import verify


@click.group(
    commands=[run, compile, import_, verify, explain, bench, profile, chat, plan, examples],
    epilog=epilog("insitu"),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="insitu %(version)s")
@click.pass_context
def insitu(context: click.Context) -> None:
    """Compile tensor programs into native code that computes in place.

    A FILE is a .onnx, .tflite, .pt2 or .jax model, or MLIR text.
    """
    owns_the_process = context.obj
    if owns_the_process and context.invoked_subcommand in (
        "run",
        "verify",
        "bench",
        "profile",
        "chat",
    ):
        continue_under_watch()
    elif owns_the_process:  # It ends with the compilation, so collecting the IR would be in vain.
        gc.disable()
        atexit.register(gc.freeze)


def _report(message: object) -> int:
    settle_stdout()
    print(message, file=sys.stderr)
    return 1


@default_float_mode()
def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A program's strings may hold any bytes.
            stream.reconfigure(errors="surrogateescape")
    try:
        insitu.main(arguments, "insitu", standalone_mode=False, obj=arguments is None)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        return 130
    except InsituError as error:
        return _report(error)
    except ModuleNotFoundError as error:  # Of an extra. It says how to install that.
        return _report(f"error: {error}")
    except BrokenPipeError:
        settle_stdout()
        return 1
    except OSError as error:  # Such as a full disk under standard output.
        return _report(f"error: {error}")
    except MemoryError:
        return _report("error: out of memory")
    except RecursionError:
        return _report("error: the program is nested too deeply")
    except Exception as error:
        return _report(f"error: internal error, please report it: {type(error).__name__}: {error}")
    return 0
