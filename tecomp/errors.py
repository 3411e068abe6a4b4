"""The error classes, and the boundary between a user's code and ours."""

from __future__ import annotations

import functools
import gc
import linecache
import os
import sys
import threading
import warnings
from collections.abc import Callable
from traceback import walk_tb
from types import TracebackType
from typing import NamedTuple, ParamSpec, TypeVar, cast

from tecomp import system

P = ParamSpec("P")
R = TypeVar("R")


class TecompError(Exception):
    """The base of every error that tecomp raises.

    >>> issubclass(tecomp.ShapeError, tecomp.TecompError)
    True
    """

    __module__ = "tecomp"


class DefinitionError(TecompError):
    """A formula or an argument list makes no sense, or is past a stated limit.

    >>> bool(te.var("n") > 0)
    Traceback (most recent call last):
    tecomp.DefinitionError: ...
    """

    __module__ = "tecomp"


class ScheduleError(TecompError):
    """A schedule directive is illegal.

    >>> B = te.compute((8,), lambda i: i)
    >>> te.create_schedule(B.op)[B].split(B.op.axis[0], factor=0)
    Traceback (most recent call last):
    tecomp.ScheduleError: ...
    """

    __module__ = "tecomp"


class ShapeError(TecompError, ValueError):
    """A rank or a size is wrong, missing, negative or unsolvable; a divisor is zero; a `requires` is unmet.

    >>> A = te.placeholder((4,))
    >>> tecomp.build([A, A + 1])(np.zeros(5, "float32"))
    Traceback (most recent call last):
    tecomp.ShapeError: ...
    """

    __module__ = "tecomp"


class ArgumentError(TecompError, TypeError):
    """A call has the wrong count, kind or dtype of arguments, or an output that cannot be written.

    >>> A = te.placeholder((4,))
    >>> tecomp.build([A, A + 1])(np.zeros(4, "int8"))
    Traceback (most recent call last):
    tecomp.ArgumentError: ...
    """

    __module__ = "tecomp"


class BoundsError(TecompError, IndexError):
    """A formula reaches outside a tensor.

    >>> A = te.placeholder((4,))
    >>> tecomp.build([A, te.compute((4,), lambda i: A[i + 1])])
    Traceback (most recent call last):
    tecomp.BoundsError: ...
    """

    __module__ = "tecomp"


class GradientError(TecompError, LookupError):
    """No gradient is defined for a stage.

    >>> A = te.placeholder((4,))
    >>> te.gradient(te.callback((4,), [A], np.sort, dtype="float32"), [A])
    Traceback (most recent call last):
    tecomp.GradientError: ...
    """

    __module__ = "tecomp"


class LibraryError(TecompError):
    """A target, device or op is unknown, or a library is damaged, too new or for another CPU.

    >>> tecomp.get_op("NoSuchOp")
    Traceback (most recent call last):
    tecomp.LibraryError: ...
    """

    __module__ = "tecomp"


class PerformanceWarning(UserWarning):
    """The result is right, but slow: a stage runs in Python or PyTorch, or a function is traced again and again.

    >>> import warnings
    >>> warnings.simplefilter("default", tecomp.PerformanceWarning)
    """

    __module__ = "tecomp"


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def text(self) -> str:
        """Empty if the source is not at hand."""
        return linecache.getline(_cell_files.get(self.file, self.file), self.line).strip()


_PACKAGE = os.path.dirname(__file__) + os.sep
_cell_files: dict[str, str] = {}  # by the names that locations have for them


def user_location() -> Location | None:
    """The innermost line on the stack that is neither ours nor NumPy's dispatch."""
    frame = sys._getframe(1)
    while frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__", "").startswith("numpy."):
        if frame.f_back is None:
            return None
        frame = frame.f_back
    return Location(_cell_name(frame.f_code.co_filename), frame.f_lineno)


def warn(message: str) -> None:
    """A `PerformanceWarning`, at the user's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, PerformanceWarning, stacklevel=level)


def _cell_name(file: str) -> str:
    """`In[3]` for the temporary file of a notebook's cell; any other file itself."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    found = getattr(getattr(shell, "compile", None), "format_code_name", lambda file: None)(file)
    if not found:
        return file
    _cell_files[str(found[1])] = file
    return str(found[1])


def _user_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            entries.append(traceback)
        traceback = traceback.tb_next
    kept = None
    for entry in reversed(entries):
        kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return kept


# These raise nothing on purpose but a `TecompError`, and call no code of the user's.
_COMPILER = tuple(
    _PACKAGE + part
    for part in "ir arith autodiff contract auto lowering transforms codegen compiler runtime/llvm.py".split()
)
_OUR_FAULT = "This is a bug in tecomp, not in your code. Please report it, with this traceback."


def _own_up(error: Exception) -> None:
    """Add a note to an error that only a fault of ours can have raised."""
    files = [frame.f_code.co_filename for frame, _ in walk_tb(error.__traceback__)]
    ours = [file for file in files if file.startswith(_PACKAGE)]
    if not ours or isinstance(error, MemoryError | Warning):
        return
    internal = ours[-1].startswith(_COMPILER) or (isinstance(error, AssertionError) and files[-1] == ours[-1])
    if internal and _OUR_FAULT not in getattr(error, "__notes__", ()):
        error.add_note(_OUR_FAULT)


class _DeepStack:
    """Raises Python's recursion limit, and makes its collections rarer, while any thread is inside the compiler.

    Passes recurse once per level of an expression, whose depth `ir.limits` bounds. They make many objects and few
    cycles, so frequent collections would only visit the same graph again and again.
    """

    FRAMES = 50_000
    COLLECTIONS = 100  # times rarer; trades time for the memory that cycles hold meanwhile

    def __init__(self) -> None:
        self._reset()
        system.around_fork(in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._users = 0
        self._saved, self._threshold = sys.getrecursionlimit(), gc.get_threshold()[0]

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._saved, self._threshold = sys.getrecursionlimit(), gc.get_threshold()[0]
                sys.setrecursionlimit(self._saved + self.FRAMES)
                gc.set_threshold(min(self._threshold * self.COLLECTIONS, 2**31 - 1))
            self._users += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            if self._users == 1:
                sys.setrecursionlimit(self._saved)
                gc.set_threshold(self._threshold)
            self._users = max(self._users - 1, 0)


deep_stack = _DeepStack()


_DYNAMO = "torch._C._dynamo.eval_frame"


def _is_watched() -> bool:
    """Whether `torch.compile` would trace the frames that follow. It cannot make sense of a compiler's."""
    return bool(getattr(sys.modules[_DYNAMO], "get_eval_frame_callback", bool)())


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a way into tecomp: our errors leave it with the user's frames alone, and deep formulas fit the stack."""

    @functools.wraps(function)
    def entry(*args: P.args, **kwargs: P.kwargs) -> R:
        if _DYNAMO in sys.modules and _is_watched():
            return cast("R", sys.modules["torch"].compiler.disable(entry)(*args, **kwargs))
        try:
            with deep_stack:
                return function(*args, **kwargs)
        except TecompError as error:
            error.__traceback__ = _user_frames(error.__traceback__)
            raise  # a bare `raise` adds no frame of its own
        except Exception as error:
            _own_up(error)
            raise

    return entry
