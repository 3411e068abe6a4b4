"""What rewritten code calls, by the names in `syntax`."""

from __future__ import annotations

import types

from tecomp.frontends.python import calls
from tecomp.frontends.python.flow import choices, conditions, iterables, statements

HOOKS = types.SimpleNamespace(
    callee=calls.callee,
    indexable=calls.indexable,
    iterating=iterables.iterating,
    nothing=choices.NOTHING,
    **{name: getattr(conditions, name) for name in "truth not_ and_ or_ is_ in_ choose".split()},
    **{name: getattr(statements, name) for name in "load if_ for_ while_ catching".split()},
)
