"""Runs a check on many seeds in a child process, which may crash or hang."""

import faulthandler
import gc
import itertools
import multiprocessing
import resource
import signal
import traceback
from pathlib import Path

_SECONDS_ASLEEP = 600


def describe(error):
    """One line: the error, and where in the product it arose."""
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((f for f in reversed(frames) if "insitu" in Path(f.filename).parts), frames[-1])
    message = str(error).strip().partition("\n")[0][:200]
    return f"{Path(frame.filename).name}:{frame.lineno}: {type(error).__name__}: {message}"


def _cap_memory(more_bytes):
    """Beyond what this process has. Only Linux says how much that is."""
    if (sizes := Path("/proc/self/statm")).exists():
        most = int(sizes.read_text().split()[0]) * resource.getpagesize() + more_bytes
        resource.setrlimit(resource.RLIMIT_AS, (most, resource.getrlimit(resource.RLIMIT_AS)[1]))


def _serve(check, seeds, seconds, more_bytes, connection):
    if more_bytes:
        _cap_memory(more_bytes)
    gc.freeze()
    gc.disable()  # Collections would take a fifth of the time. One for each seed sees only its own.
    faulthandler.enable(2)
    faulthandler.register(signal.SIGPROF, 2, chain=True)
    for seed in seeds:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            answer = check(seed), None
        except Exception as error:
            answer = None, describe(error)
        connection.send(answer)
        gc.collect()
        gc.freeze()


def outcomes(check, seeds, seconds, more_bytes=None):
    """For each seed: the seed, what `check` returned, and the fault or None.

    A check has `seconds` of processor time, so that a busy machine does not look like a hang.
    """
    context, done = multiprocessing.get_context("fork"), 0
    while done < len(seeds):
        ours, theirs = context.Pipe(duplex=False)
        arguments = check, seeds[done:], seconds, more_bytes, theirs
        child = context.Process(target=_serve, args=arguments)
        child.start()
        theirs.close()
        try:
            for seed in itertools.islice(seeds, done, None):
                done += 1
                if not ours.poll(_SECONDS_ASLEEP):
                    child.kill()
                yield seed, *ours.recv()
        except EOFError:
            child.join()
            yield seed, None, _ending(child.exitcode)
        finally:
            child.kill()
            child.join()
            ours.close()


def in_a_child(function):
    """What it returns, or else its fault."""
    ((_, answer, fault),) = outcomes(lambda _: function(), [0], 60)
    return fault or answer


def _ending(status):
    if status in (-signal.SIGPROF, -signal.SIGKILL):
        return "hang"
    return f"crash: {signal.Signals(-status).name if status < 0 else f'status {status}'}"
