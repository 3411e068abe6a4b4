"""Run programs in child processes, so that a crash or a hang is one more result."""

import faulthandler
import linecache
import multiprocessing
import re
import signal
import traceback
from multiprocessing.connection import wait
from pathlib import Path
from typing import NamedTuple

from tecomp import ScheduleError
from tests.fuzz.twins import Refused

# A program hangs if it takes this much CPU time, or this long on however busy a machine.
CPU_SECONDS, WALL_SECONDS = 60, 600


class Outcome(NamedTuple):
    """`verdict` is "right", "illegal" (a refused schedule or function) or "failed". One `cause` suggests one fault."""

    verdict: str
    cause: str = ""
    details: str = ""
    source: str = ""
    refusals: int = 0  # calls that were rightly refused
    results: int = 0  # calls that gave the right result


def _gist(message):
    """The first words of a message, without its numbers and generated names."""
    return " ".join(re.sub(r"[(\[].*|\S*\d\S*", "", message.partition("\n")[0]).split()[:6])


def _cause(error):
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = re.sub(r"^expected .* but got", "unexpected", str(error))
    return f"{type(error).__name__} in {Path(frame.filename).stem}.{frame.name}: {_gist(message)}"


def run(source):
    answers = []
    checks = re.sub(r"^(trial\.check\(.*)$", r"record(\1)", source, flags=re.MULTILINE)
    linecache.cache["<program>"] = len(checks), None, checks.splitlines(keepends=True), "<program>"
    try:
        exec(compile(checks, "<program>", "exec"), {"record": answers.append, "__name__": "__main__"})
    except Refused as error:
        return Outcome("illegal", _gist(re.sub(r"^<program>:\d+: ", "", str(error))), str(error), source)
    except Exception as error:
        if isinstance(error, ScheduleError) and "create_schedule" in source:
            return Outcome("illegal", _gist(str(error).partition(": ")[2]), str(error), source)
        return Outcome("failed", _cause(error), "".join(traceback.format_exception(error, limit=-4)), source)
    return Outcome("right", source=source, refusals=len(answers) - answers.count(None), results=answers.count(None))


def _child(make_source, argument, pipe):
    faulthandler.disable()
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    signal.alarm(WALL_SECONDS)
    source = make_source(argument)
    pipe.send(Outcome("failed", source=source))
    pipe.send(run(source))


def _finish(process, outcome):
    process.join()
    if process.exitcode == 0:
        return outcome
    cause = f"exit status {process.exitcode}" if process.exitcode > 0 else signal.Signals(-process.exitcode).name
    cause = "a hang" if cause in ("SIGPROF", "SIGALRM") else cause
    return Outcome("failed", cause, f"the process ended with {cause}\n", outcome.source)


def run_all(make_source, arguments, jobs=1):
    """Yield each argument with the outcome of `make_source(argument)`, as they finish."""
    context, pending, running = multiprocessing.get_context("fork"), list(arguments)[::-1], {}
    while pending or running:
        while pending and len(running) < jobs:
            (reader, writer), argument = context.Pipe(duplex=False), pending.pop()
            process = context.Process(target=_child, args=(make_source, argument, writer))
            process.start()
            writer.close()
            running[reader] = [argument, process, Outcome("failed")]
        for reader in wait(list(running)):
            try:
                running[reader][2] = reader.recv()
            except EOFError:
                argument, process, outcome = running.pop(reader)
                reader.close()
                yield argument, _finish(process, outcome)


def run_apart(source):
    ((_, outcome),) = run_all(str, [source])
    return outcome
