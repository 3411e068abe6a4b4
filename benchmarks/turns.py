"""Contestants that take short turns at one piece of work, so that a machine whose speed drifts treats them alike.

Each lives in a process of its own, which is stopped between its turns: idle thread pools spin.
"""

import importlib
import json
import signal
import subprocess
import sys

from benchmarks.measure import KEEP_MEMORY, MARK, ROOT, child_environment, median_time, python_command

_HOPELESS = 10  # times the best so far; such a contestant gets no further turn


class Contestant:
    """`prepare(*args)` runs in the child. It gives a call to time, or None, and a dict of figures of its own."""

    def __init__(self, prepare, env=None, checkout=None):
        command = [*python_command(__name__, checkout), prepare.__module__, prepare.__name__]
        environment, pipe = child_environment(KEEP_MEMORY | (env or {})), subprocess.PIPE
        self._process = subprocess.Popen(command, cwd=ROOT, env=environment, text=True, stdin=pipe, stdout=pipe)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.communicate()

    def ask(self, *request):
        if self._process.poll() is not None:
            return {"error": f"its process ended with status {self._process.returncode}"}
        self._process.send_signal(signal.SIGCONT)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        reply = next((line for line in self._process.stdout if line.startswith(MARK)), None)
        if reply is None:
            return {"error": f"its process ended with status {self._process.wait()}"}
        self._process.send_signal(signal.SIGSTOP)
        return json.loads(reply.removeprefix(MARK))


def take_turns(entries, rounds, seconds):
    """`entries` maps names to a contestant and its arguments. Gives the figures of each that has a right result.

    Its "run" is the best of the medians of its turns, which last `seconds` together.
    """
    results = {name: contestant.ask("prepare", *args) for name, (contestant, *args) in entries.items()}
    for _ in range(rounds):
        for name, figures in results.items():
            times = [each["run"] for each in results.values() if "run" in each]
            if figures.get("ready") and ("run" not in figures or figures["run"] < _HOPELESS * min(times)):
                turn = entries[name][0].ask("time", seconds / rounds)
                figures.update(turn if "error" in turn else {"run": min(turn["run"], figures.get("run", turn["run"]))})
    for name, figures in results.items():
        if "error" in figures:
            print(f"{name} failed at {entries[name][1:]}: {figures['error']}", file=sys.stderr)
    return {name: figures for name, figures in results.items() if "run" in figures and "error" not in figures}


def _serve(prepare):
    call = None
    for line in sys.stdin:
        request, *args = json.loads(line)
        try:
            if request == "prepare":
                call, figures = prepare(*args)
                reply = {**figures, "ready": call is not None}
            else:
                reply = {"run": median_time(call, *args)}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"}
        print(MARK + json.dumps(reply), flush=True)


if __name__ == "__main__":
    _serve(getattr(importlib.import_module(sys.argv[1]), sys.argv[2]))
