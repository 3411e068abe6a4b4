"""The container of every stored format: a tar file whose bytes follow from its members alone.

A reader packs what it found again and compares, so a change to any byte is noticed, in headers and padding too.
Nothing is ever extracted to disk.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tecomp.errors import LibraryError
from tecomp.ir import dtypes
from tecomp.runtime.arrays import Array
from tecomp.storage.fields import below, expect, record, typed, word
from tecomp.storage.vocabulary import VERSION

KERNEL, OP_LIBRARY = "tecomp-kernel", "tecomp-op-library"
_LOADERS = {KERNEL: "tecomp.load_module", OP_LIBRARY: "tecomp.load_op_library"}

_BLOCK = 512
_NAME, _SIZE, _CHECKSUM = slice(0, 100), slice(124, 136), slice(148, 156)
_MANIFEST, _DOCUMENT = "manifest.json", "definition.json"
_MANIFEST_BYTES = 2048
_FOREIGN = "it is not a tecomp library, or it is damaged"


def pack(kind: str, document: Mapping[str, Any], arrays: Sequence[Array]) -> bytes:
    types = [{"dtype": array.dtype.name, "shape": list(array.shape)} for array in arrays]
    text = json.dumps({**document, "arrays": types}, separators=(",", ":"))
    return _tar(kind, VERSION, [text.encode(), *map(array_bytes, arrays)])


def array_bytes(array: Array) -> bytes:
    """Row-major and little-endian."""
    return array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()


def unpack(kind: str, data: bytes) -> tuple[dict[str, Any], list[Array]]:
    manifest, *members = _members(data)
    expect(len(manifest) <= _MANIFEST_BYTES, _FOREIGN)
    header = _object(manifest)
    found, version = header.get("format"), header.get("version")
    expect(isinstance(found, str) and found in _LOADERS and type(version) is int and version > 0, _FOREIGN)
    expect(found == kind, f"it is for {_LOADERS[str(found)]}")
    if header["version"] > VERSION:
        raise LibraryError(f"its format version {version} is newer than this tecomp's {VERSION}; upgrade tecomp")
    expect(members and _tar(kind, header["version"], members) == data, "it is damaged: truncated or altered")
    document = _object(members[0])
    types = typed(document.pop("arrays", None), list)
    expect(len(types) == len(members) - 1, "it has the wrong number of arrays")
    return document, [_array(*pair) for pair in zip(types, members[1:], strict=True)]


def _tar(kind: str, version: int, members: Sequence[bytes]) -> bytes:
    names = [_DOCUMENT, *[f"array{number}.bin" for number in range(len(members) - 1)]]
    rest = b"".join([part for pair in zip(names, members, strict=True) for part in _member(*pair)])
    manifest = json.dumps({"format": kind, "version": version, "sha256": hashlib.sha256(rest).hexdigest()})
    return b"".join([*_member(_MANIFEST, manifest.encode()), rest, bytes(2 * _BLOCK)])


def _member(name: str, content: bytes) -> tuple[bytes, bytes, bytes]:
    """A ustar header, the content and its padding. `tarfile`'s choice of bytes varies with Python's version."""
    size = (b"%011o" % len(content)).ljust(12, b"\0")
    fields = [name.encode().ljust(100, b"\0"), b"0000644\0", b"0000000\0" * 2, size, b"00000000000\0", b" " * 8, b"0"]
    header = bytearray(b"".join([*fields, bytes(100), b"ustar\x0000"]).ljust(_BLOCK, b"\0"))
    header[_CHECKSUM] = b"%06o\0 " % sum(header)
    return bytes(header), content, bytes(-len(content) % _BLOCK)


def _members(data: bytes) -> list[bytes]:
    expect(data[_NAME].rstrip(b"\0") == _MANIFEST.encode(), _FOREIGN)
    members, start = [], 0
    while size := re.match(b"[0-7]+", data[start : start + _BLOCK][_SIZE]):
        start += _BLOCK
        end = start + int(size[0], 8)
        members.append(data[start:end])
        start = end + -end % _BLOCK
    expect(members, _FOREIGN)
    return members


def _object(text: bytes) -> dict[str, Any]:
    try:
        return typed(json.loads(text), dict)
    except (ValueError, RecursionError):
        raise LibraryError(_FOREIGN) from None


def _array(description: Any, raw: bytes) -> Array:
    name, sizes = record(description, "dtype", "shape")
    dtype = dtypes.to_numpy(word(name, dtypes.ALL))
    shape = [below(size, 2**63) for size in typed(sizes, list)]
    expect(math.prod(shape) * dtype.itemsize == len(raw), "an array has the wrong length")
    try:
        return np.frombuffer(raw, dtype.newbyteorder("<")).astype(dtype).reshape(shape)
    except ValueError:
        raise LibraryError("an array has an impossible shape") from None
