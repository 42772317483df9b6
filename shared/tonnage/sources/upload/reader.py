"""From an upload's bytes to an inventory and its row errors."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from tonnage.model.errors import InvalidUploadError, RowError
from tonnage.model.inventory import Inventory
from tonnage.model.notices import Notice
from tonnage.model.units import MIB
from tonnage.sources.upload import csv_sections, json_sections
from tonnage.sources.upload.columns import Batch
from tonnage.sources.upload.csv_rows import detect_delimiter, read_pieces
from tonnage.sources.upload.encoding import detect_encoding, open_text
from tonnage.sources.upload.gaps import mark_unlisted_pods
from tonnage.sources.upload.json_stream import JsonStream, looks_like_json
from tonnage.sources.upload.limits import MAX_BYTES, too_large
from tonnage.sources.upload.nodes import NodeRows
from tonnage.sources.upload.numerals import Numerals
from tonnage.sources.upload.report import Report, SkippedRow, refusal
from tonnage.sources.upload.workloads import WorkloadRows

_GZIP_MAGIC = b"\x1f\x8b"
# Reaches the second header even past 50,000 nodes that have only a name.
_START_CHARACTERS = 4 * MIB
# Spreadsheets separate with semicolons where the comma is the decimal mark. A tab tells nothing.
_USUAL_DECIMAL_MARK = {",": ".", ";": ","}
# A file past either is checked against the limits before memory is spent on its rows.
_LARGE_BYTES = 48 * MIB
_LARGE_LINES = 400_000


# PART: Gzip, recognised by its content.


def decompress(data: bytes, max_bytes: int = MAX_BYTES) -> bytes:
    """Gunzip `data` if it is gzip. Either way, refuse more than `max_bytes`."""
    if data.startswith(_GZIP_MAGIC):
        data = _inflate(data, max_bytes + 1)
    if len(data) > max_bytes:
        limit = f"{max_bytes // MIB} MB" if max_bytes % MIB == 0 else f"{max_bytes:,} bytes"
        raise too_large(f"the upload is past the limit of {limit} after decompression")
    if data.startswith(_GZIP_MAGIC):
        raise refusal("unsupported_format", "the file was gzipped twice; compress it only once")
    return data


def _inflate(data: bytes, most_bytes: int) -> bytes:
    inflated = io.BytesIO()
    try:
        with gzip.GzipFile(fileobj=io.BytesIO(data)) as stream:
            while piece := stream.read(min(MIB, most_bytes - inflated.tell())):
                inflated.write(piece)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise refusal(
            "invalid_gzip", "the gzip data is damaged or cut off; compress the file again"
        ) from error
    return inflated.getvalue()


# PART: From an upload's bytes to an inventory and its row errors.


class Upload(Struct, frozen=True, kw_only=True):
    """`inventory` holds the valid rows; `errors` the first 1,000 of `error_count`, by line."""

    inventory: Inventory
    errors: list[RowError]
    error_count: int
    skipped_rows: int

    def accepted(self, skip_invalid: bool) -> Inventory:
        """The inventory, if the upload has no errors or its invalid rows may be skipped."""
        if not self.error_count:
            return self.inventory
        errors = self._errors_in_words()
        if not (self.inventory.nodes or self.inventory.workloads):
            message = f"the upload has no valid row: it has {errors}"
            raise InvalidUploadError("invalid_rows", message, self.errors)
        if not skip_invalid:
            raise InvalidUploadError("invalid_rows", f"the upload has {errors}", self.errors)
        return self.valid_rows()

    def valid_rows(self) -> Inventory:
        """The inventory, even if no row is left in it, with a warning of any that were skipped."""
        if not self.error_count:
            return self.inventory
        skipped = Notice(
            "rows_skipped",
            f"Skipped {_count(self.skipped_rows, 'row')}, so costs may be too low or fall on the "
            f"wrong workloads. The upload has {self._errors_in_words()}.",
        )
        return replace(self.inventory, warnings=[skipped, *self.inventory.warnings])

    def _errors_in_words(self) -> str:
        return f"{_count(self.error_count, 'error')}, the first being {self.errors[0]}"


def read_upload(data: bytes) -> Upload:
    """Read CSV or JSON, gzipped or not. A fault of the whole file or a limit raises."""
    data = decompress(data)
    encoding = detect_encoding(data)
    start = open_text(data, encoding).read(_START_CHARACTERS)
    if not start.strip():
        raise refusal("empty_upload", "the file is empty; export it again")
    delimiter = None if looks_like_json(start) else detect_delimiter(start)

    def batches(report: Report) -> Iterator[Batch]:
        text = open_text(data, encoding)
        if delimiter is None:
            return json_sections.read_sections(JsonStream(text), report)
        return csv_sections.read_sections(read_pieces(text, delimiter), delimiter, report)

    is_json = delimiter is None
    if len(data) > _LARGE_BYTES or max(map(data.count, b"\n\r{")) > _LARGE_LINES:
        trial = Report(is_json=is_json)
        for batch in batches(trial):
            trial.count(batch.section, len(batch.rows))
    if delimiter is None:
        numerals = Numerals(".", is_settled=True)
    else:
        numerals = Numerals(_USUAL_DECIMAL_MARK.get(delimiter))
    upload = _build(batches, numerals, Report(is_json=is_json))
    if corrected := numerals.corrected():
        del upload
        upload = _build(batches, corrected, Report(is_json=is_json))
    return upload


def _build(
    batches: Callable[[Report], Iterator[Batch]], numerals: Numerals, report: Report
) -> Upload:
    node_rows = NodeRows(numerals, report)
    workload_rows = WorkloadRows(node_rows.names, numerals, report)
    for batch in batches(report):
        report.count(batch.section, len(batch.rows))
        if batch.rows:
            (node_rows if batch.section == "nodes" else workload_rows).add(batch)
    if not report.rows.total():
        raise refusal("empty_upload", "the file has no nodes and no workloads; add its rows")
    nodes, in_file = node_rows.finish()
    positions = {number: position for position, number in enumerate(nodes)}
    workloads, placements = workload_rows.finish(positions, in_file)
    inventory = Inventory(
        origin="upload",
        nodes=list(nodes.values()),
        workloads=workloads,
        placements=placements,
        warnings=report.warnings(),
        has_unlisted_nodes=len(nodes) < report.rows["nodes"],
        states_gpu_requests=workload_rows.has_gpu_column,
    )
    if not report.has_workloads_table:
        report.skip(SkippedRow())
    if report.skipped:
        names = (node_rows.names.spellings[number] for number in in_file)
        mark_unlisted_pods(inventory, report.skipped, names)
    return Upload(
        inventory=inventory,
        errors=report.errors(),
        error_count=report.error_count,
        skipped_rows=report.rows.total() - len(nodes) - workload_rows.valid_rows,
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
