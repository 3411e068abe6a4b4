"""The end of an exported shared library: its definition, which a loader ignores and `load_module` reads."""

from __future__ import annotations

import hashlib
import struct

from tecomp.storage.fields import expect

_ELF = b"\x7fELF"
_MARK = b"tecomp-library\0\0"
_FOOTER = struct.Struct("<Q32s16s")  # the length of the code, its SHA-256, the mark


def is_shared_library(data: bytes) -> bool:
    return data.startswith(_ELF)


def attach(code: bytes, archive: bytes) -> bytes:
    return code + archive + _FOOTER.pack(len(code), hashlib.sha256(code).digest(), _MARK)


def detach(data: bytes) -> bytes:
    """The archive, which vouches for itself."""
    marked = len(data) >= _FOOTER.size and data.endswith(_MARK)
    expect(marked, "it is not a tecomp library, or it was truncated or stripped")
    length, digest, _ = _FOOTER.unpack(data[-_FOOTER.size :])
    expect(hashlib.sha256(data[:length]).digest() == digest, "it is damaged: its code was altered")
    return data[length : -_FOOTER.size]
