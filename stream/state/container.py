"""Serializes a header and arrays: checksummed, compressed, and without pickle.

A snapshot is a sequence of chunks, each under 1 MB, so that it can be a file or Kafka messages and
is never fully in memory. All integers are little-endian:

    first chunk   "BUSYHOUR", format (u32), size of the header (u64), CRC-32 of those (u32)
    later chunks  size (u32), CRC-32 of this and all earlier payloads (u32), a zstd payload

The concatenated payloads hold a JSON header, followed by the arrays that it lists.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import zstandard
from numpy.typing import NDArray
from pydantic import BaseModel, Field, NonNegativeInt

from busyhour.algorithms.kernels.pages import allocate_paged_zeros
from busyhour.stream.errors import InputError

FORMAT_VERSION = 3
_MAGIC = b"BUSYHOUR"
_PREAMBLE = struct.Struct("<8sIQ")
_CHECKSUM = struct.Struct("<I")
_FRAME = struct.Struct("<II")
_BLOCK_BYTES = 768 * 1024


class SnapshotError(InputError):
    """The snapshot is corrupt, or incompatible with this release or its settings."""


class ArraySpec(BaseModel):
    """The dtype and shape of one stored array."""

    dtype: str = Field(pattern=r"^[<|][biuf][1248]$")
    shape: list[NonNegativeInt]


def encode_snapshot(header: BaseModel, arrays: Iterable[NDArray[Any]]) -> Iterator[bytes]:
    """Yield the chunks of a snapshot that holds `header` and then `arrays`."""
    text = header.model_dump_json().encode()
    preamble = _PREAMBLE.pack(_MAGIC, FORMAT_VERSION, len(text))
    yield preamble + _CHECKSUM.pack(zlib.crc32(preamble))
    compressor = zstandard.ZstdCompressor(level=1)
    checksum = 0
    for block in _iter_blocks([np.frombuffer(text, np.uint8), *arrays]):
        payload = compressor.compress(block)
        checksum = zlib.crc32(payload, checksum)
        yield _FRAME.pack(len(payload), checksum) + payload


def iter_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield the chunks of a `file` that was written by `file.writelines(dump_shard(shard))`."""
    yield file.read(_PREAMBLE.size + _CHECKSUM.size)
    while frame := file.read(_FRAME.size):
        yield frame + file.read(min(int.from_bytes(frame[:4], "little"), 2 * _BLOCK_BYTES))


def describe_arrays(arrays: Mapping[str, NDArray[Any]]) -> dict[str, ArraySpec]:
    """Return the spec of each of `arrays`, by name."""
    return {
        name: ArraySpec(dtype=array.dtype.newbyteorder("<").str, shape=list(array.shape))
        for name, array in arrays.items()
    }


def _view_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    return array.reshape(-1).view(np.uint8)


def _build_corruption_error(detail: str) -> SnapshotError:
    return SnapshotError(f"the snapshot is corrupt: {detail}")


@contextmanager
def translate_decode_errors() -> Iterator[None]:
    """Convert the errors that decoding raises to `SnapshotError`."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, zstandard.ZstdError) as error:
        raise _build_corruption_error("the header or arrays are invalid") from error
    except MemoryError:
        raise SnapshotError("there is not enough memory to open the snapshot") from None


def _read_preamble(chunk: bytes) -> tuple[int, int]:
    """Return the format and the size of the header."""
    preamble, checksum = chunk[: _PREAMBLE.size], chunk[_PREAMBLE.size :]
    if not chunk.startswith(_MAGIC):
        raise SnapshotError("the data is not a Busyhour snapshot")
    if checksum != _CHECKSUM.pack(zlib.crc32(preamble)):
        raise _build_corruption_error("a checksum does not match")
    _, version, size = _PREAMBLE.unpack(preamble)
    if not 1 <= version <= FORMAT_VERSION:
        raise SnapshotError(
            f"unsupported snapshot format {version}, expected at most {FORMAT_VERSION}: upgrade "
            "Busyhour to the release that wrote it"
        )
    return version, size


def _iter_blocks(arrays: Iterable[NDArray[Any]]) -> Iterator[bytearray]:
    """Yield the bytes of `arrays` in fixed-size blocks, copying only a few rows at a time."""
    pending = bytearray()
    for array in map(np.atleast_1d, arrays):
        rows_per_block = max(1, _BLOCK_BYTES // max(1, array[:1].nbytes))
        for start in range(0, len(array), rows_per_block):
            part = np.ascontiguousarray(
                array[start : start + rows_per_block], array.dtype.newbyteorder("<")
            )
            pending += _view_bytes(part).data
            while len(pending) >= _BLOCK_BYTES:
                yield pending[:_BLOCK_BYTES]
                del pending[:_BLOCK_BYTES]
    if pending:
        yield pending


class SnapshotReader:
    """Decompresses a snapshot's `chunks` sequentially, and verifies their checksums."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.format, self._header_size = _read_preamble(next(chunks, b""))
        self._chunks, self._checksum = chunks, 0
        self._unread = memoryview(b"")
        self._decompressor = zstandard.ZstdDecompressor()

    def read_header(self) -> bytes:
        """Return the JSON header. Call this before `read_arrays`."""
        return self._read_array(ArraySpec(dtype="|u1", shape=[self._header_size])).tobytes()

    def read_arrays(self, specs: Mapping[str, ArraySpec]) -> dict[str, NDArray[Any]]:
        """Read the next arrays, in the order of `specs`, and return them by name."""
        return {name: self._read_array(spec) for name, spec in specs.items()}

    def _read_array(self, spec: ArraySpec) -> NDArray[Any]:
        array = allocate_paged_zeros(spec.shape, spec.dtype)
        unfilled = _view_bytes(array).data
        while unfilled:
            self._unread = self._unread or self._read_block()
            count = min(len(unfilled), len(self._unread))
            unfilled[:count] = self._unread[:count]
            unfilled, self._unread = unfilled[count:], self._unread[count:]
        return array

    def check_exhausted(self) -> None:
        """Raise `SnapshotError` if any data remains unread."""
        if self._unread or next(self._chunks, None) is not None:
            raise _build_corruption_error("there is trailing data after the last array")

    def _read_block(self) -> memoryview:
        if (chunk := next(self._chunks, None)) is None:
            raise _build_corruption_error("the data is truncated")
        payload = memoryview(chunk)[_FRAME.size :]
        self._checksum = zlib.crc32(payload, self._checksum)
        if chunk[: _FRAME.size] != _FRAME.pack(len(payload), self._checksum):
            raise _build_corruption_error("a checksum does not match")
        if not 0 < zstandard.frame_content_size(payload) <= _BLOCK_BYTES:
            raise _build_corruption_error(f"a chunk's size is outside 1 to {_BLOCK_BYTES} bytes")
        return memoryview(self._decompressor.decompress(payload))
