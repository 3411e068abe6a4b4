"""Running programs, for what only a new process shows."""

import os
import subprocess
import sys
import textwrap

from tests.support.pages import ROOT

PRELUDE = "import os, pickle, sys; import numpy as np; import tecomp; from tecomp import ops, te\n"


def run(*command, **options):
    """What the command printed. It must succeed."""
    done = subprocess.run(command, text=True, capture_output=True, timeout=600, **options)
    assert done.returncode == 0, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout


def environment(**variables):
    """This process's, with these variables set and the checkout importable."""
    return {**os.environ, "PYTHONPATH": str(ROOT), **{name: str(value) for name, value in variables.items()}}


def run_python(code, cwd=None, **variables):
    """With `PRELUDE`'s names in scope."""
    return run(sys.executable, "-c", PRELUDE + textwrap.dedent(code), cwd=cwd, env=environment(**variables))
