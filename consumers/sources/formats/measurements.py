"""3GPP performance measurements: the XML of TS 32.435 and TS 28.532, and VES events."""

import gzip
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache, lru_cache
from io import BufferedIOBase
from pathlib import Path
from xml.parsers import expat

from pydantic import TypeAdapter

from busyhour.consumers.schema.ids import normalize_name
from busyhour.consumers.sources.formats import ves
from busyhour.consumers.sources.formats.names import format_list, validate_name
from busyhour.stream.errors import InputError, Setting

MAX_BYTES = 8 * 2**30
MAX_DEPTH = 16
MAX_ELEMENT_BYTES = 4 * 2**20
MAX_COUNTERS = 100_000
_BLOCK_SIZE = 2**18
_ROOTS = ("measCollecFile", "measDataFile")

Result = tuple[str, str, int, str, str, bool]
"""Distinguished name, period start, period in seconds, counter, value text and suspect flag."""


def is_measurement_directory(path: Path) -> bool:
    """Return whether `path` is a directory, other than one with Parquet files and no XML."""

    def has_matching_file(pattern: str) -> bool:
        return any(path.rglob(pattern, case_sensitive=False))

    return path.is_dir() and (
        has_matching_file("*.xml")
        or has_matching_file("*.xml.gz")
        or not has_matching_file("*.parquet")
    )


def find_measurement_files(directory: Path) -> tuple[list[str], int]:
    """Return the sorted XML files under `directory`, recursively, and the count of other files."""

    def raise_input_error(error: OSError) -> None:
        raise InputError(str(error))

    paths, skipped_count = [], 0
    for parent, _, names in os.walk(directory, onerror=raise_input_error):
        visible = [name for name in names if not name.startswith(".")]
        xml_names = [name for name in visible if name.lower().endswith((".xml", ".xml.gz"))]
        paths += [f"{parent}/{name}" for name in xml_names]
        skipped_count += len(visible) - len(xml_names)
    if not paths:
        raise InputError(
            "the directory contains no .xml, .xml.gz or .parquet files: for other formats, "
            "specify the file paths"
        )
    return sorted(paths), skipped_count


class MeasurementParser:
    """A streaming parser that retains only the results of the `requested` counters.

    If `requested` is empty, the files must have exactly one counter.
    """

    def __init__(self, requested: Sequence[str]) -> None:
        self._requested = requested
        self.counters: dict[str, str | None] = {}
        """Every counter seen, with the requested name that it matches, or None."""

    def iter_results(self, path: Path) -> Iterator[list[Result]]:
        """Yield the results in `path`, which may be gzipped, in a list for each block read."""
        try:
            with path.open("rb") as file:
                if not file.peek(1).startswith((b"<", b"\x1f")) and ves.is_ves(path):
                    yield from map(self._extract_event_results, ves.iter_events(path))
                    return
                is_compressed = file.peek(2).startswith(b"\x1f\x8b")
                yield from self._parse_stream(
                    gzip.GzipFile(fileobj=file) if is_compressed else file
                )
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                getattr(error, "strerror", "") or f"the file is corrupt: {error}"
            ) from None
        except InputError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:  # or an unknown encoding
            raise InputError(f"the XML is malformed: {error}") from None

    def _parse_stream(self, file: BufferedIOBase) -> Iterator[list[Result]]:
        parser = expat.ParserCreate(intern=None)
        document = _Document(parser, self._is_counter_requested)
        size = 0
        while block := file.read(_BLOCK_SIZE):
            parser.Parse(block)
            size += len(block)
            if size > MAX_BYTES:
                raise InputError(
                    f"the decompressed file exceeds the limit of {MAX_BYTES >> 30} GiB"
                )
            if size - parser.CurrentByteIndex + sum(map(len, document.text)) > MAX_ELEMENT_BYTES:
                raise InputError(f"an element exceeds the limit of {MAX_ELEMENT_BYTES >> 20} MiB")
            yield document.pop_results()
        parser.Parse(b"", True)
        yield document.pop_results()

    def _extract_event_results(self, event: ves.Event) -> list[Result]:
        results, period = [], event.compute_period()
        for info in event.fields.meas_data_collection.meas_info_list:
            counters = {
                p: n for p, n in enumerate(info.counters, 1) if self._is_counter_requested(n)
            }
            for measured in info.meas_values_list if counters else []:
                name = _join_distinguished_name(event.element, measured.meas_obj_inst_id)
                texts = measured.get_value_texts()
                for position, counter in counters.items():
                    text = _validate_scalar(counter, texts.get(position, ""))
                    results.append(
                        (validate_name(name), *period, counter, text, measured.is_suspect)
                    )
        return results

    def _is_counter_requested(self, counter: str) -> bool:
        if counter not in self.counters:
            if len(self.counters) == MAX_COUNTERS:
                raise InputError(f"the input exceeds the limit of {MAX_COUNTERS:,} counters")
            matches = (
                name for name in self._requested if normalize_name(name) == normalize_name(counter)
            )
            self.counters[validate_name(counter)] = next(matches, None)
        return self.counters[counter] is not None if self._requested else len(self.counters) == 1

    def check_requested_counters(self) -> None:
        """Raise InputError if a requested counter is absent, or none of several was requested."""
        known = format_list(list(self.counters), 30) or "none"
        if not self._requested and len(self.counters) > 1:
            raise InputError(t"the counters are {known}: choose with {Setting('value_column')}")
        for name in self._requested:
            if name not in self.counters.values():
                raise InputError(t"{Setting('value_column')} {name}: the counters are {known}")


class _Document:
    """The expat handlers for one file. A result's attribute `p` identifies its counter."""

    def __init__(self, parser: expat.XMLParserType, is_requested: Callable[[str], bool]) -> None:
        self._is_counter_requested = is_requested
        self._depth = 0
        self._prefix = self._element = self._object = self._position = ""
        self._period: tuple[str, int] | None = None
        self._counters: dict[str, str] = {}
        self._counter_count = 0
        self._values: dict[str, str] = {}
        self._suspect = False
        self._results: list[Result] = []
        self.text: list[str] = []
        parser.buffer_text = True
        parser.StartElementHandler = self._on_start_element
        parser.EndElementHandler = self._on_end_element
        parser.CharacterDataHandler = self.text.append
        parser.StartDoctypeDeclHandler = _reject_doctype

    def pop_results(self) -> list[Result]:
        """Return and clear the results parsed so far."""
        results, self._results = self._results, []
        return results

    def _on_start_element(self, tag: str, attributes: dict[str, str]) -> None:
        self.text.clear()
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise InputError(f"the XML is nested more than {MAX_DEPTH} levels deep")
        if tag != "r":  # fast path: nearly every element is <r>
            tag = tag.rpartition(":")[2]
        if self._depth == 1 and tag not in _ROOTS:
            raise InputError(
                f"unsupported XML root element <{tag[:40]}>, expected a 3GPP TS 32.435 file"
            )
        if tag in ("r", "measType"):
            self._position = attributes.get("p", "")
        elif tag == "measValue":
            self._object = validate_name(
                _join_distinguished_name(self._element, attributes.get("measObjLdn", ""))
            )
            self._values, self._suspect = {}, False
        elif tag == "measInfo":
            self._counters, self._counter_count, self._period = {}, 0, None
        elif tag == "granPeriod":
            self._period = _parse_period(
                attributes.get("endTime", ""), attributes.get("duration", "")
            )
        elif tag in ("managedElement", "measEntity"):
            self._element = _join_distinguished_name(self._prefix, attributes.get("localDn", ""))
            self._element = self._element or attributes.get("userLabel", "")
        elif tag == "fileHeader":
            self._prefix = self._element = attributes.get("dnPrefix", "")

    def _on_end_element(self, tag: str) -> None:
        self._depth -= 1
        if tag != "r":
            tag = tag.rpartition(":")[2]
        if tag == "r":
            if self._position in self._counters:
                self._values[self._position] = "".join(self.text)
        elif tag == "measResults":
            self._store_result_list("".join(self.text).split())
        elif tag == "measValue":
            self._finalize_object()
        elif tag == "suspect":
            self._suspect = self._suspect or "".join(self.text).strip().lower() in ("true", "1")
        elif tag == "measType":
            self._register_counter(self._position, "".join(self.text).strip())
        elif tag == "measTypes":
            for position, counter in enumerate("".join(self.text).split(), 1):
                self._register_counter(str(position), counter)
        self.text.clear()

    def _register_counter(self, position: str, counter: str) -> None:
        self._counter_count += 1
        if self._is_counter_requested(counter):
            self._counters[position] = counter

    def _store_result_list(self, results: list[str]) -> None:
        if self._counters and results and len(results) != self._counter_count:
            raise InputError(
                f"{self._object!r:.200} has {len(results)} results "
                f"for {self._counter_count} counters"
            )
        self._values = {str(n): text for n, text in enumerate(results, 1)}

    def _finalize_object(self) -> None:
        for position, counter in self._counters.items():
            if self._period is None:
                raise InputError(f"the counter {counter!r:.80} has no granPeriod")
            text = _validate_scalar(counter, self._values.get(position, ""))
            self._results.append((self._object, *self._period, counter, text, self._suspect))


def _validate_scalar(counter: str, text: str) -> str:
    if "," in text:
        raise InputError(
            f"the counter {counter!r:.80} contains a list, such as {text!r:.40}: choose a scalar "
            "counter"
        )
    return text


def _reject_doctype(name: str, *_: object) -> None:
    raise InputError(
        f"the XML document <{name[:40]}> has a DOCTYPE, which can declare entities: expected a "
        "3GPP TS 32.435 file, which has none"
    )


def _join_distinguished_name(outer: str, inner: str) -> str:
    """Join two parts of a distinguished name, where `inner` may repeat the end of `outer`."""
    first = inner.partition(",")[0]
    index = f",{outer},".find(f",{first},")
    if index >= 0 and f"{inner},".startswith(f"{outer[index:]},"):
        return outer[:index] + inner
    return f"{outer},{inner}" if outer and inner else outer or inner


@cache
def _get_duration_adapter() -> TypeAdapter[timedelta]:
    return TypeAdapter(timedelta)


@lru_cache(maxsize=4096)
def _parse_period(end: str, duration: str) -> tuple[str, int]:
    try:
        length = _get_duration_adapter().validate_python(duration.strip())
        if length.total_seconds() >= 1:
            start = datetime.fromisoformat(end.strip()) - length
            return start.isoformat(), round(length.total_seconds())
    except ValueError, OverflowError:
        pass
    raise InputError(
        f"invalid granPeriod with the endTime {end!r:.40} and the duration {duration!r:.40}"
    )
