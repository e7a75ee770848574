"""The CSV files of `insitu plan`, as programs and spreadsheets save them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..bufferize.memory.planner import Request
from ..errors import InputError
from ..syntax.files import decode, read_bytes

_REQUIRED = ("id", "lower", "upper", "size")
_DELIMITERS = ",;\t|"
_MOST_LINES_ABOVE = 100
_LARGEST = 1 << 64
# Digits in groups of three, as in 1,048,576. With one comma or point that could be a fraction.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}(?:([ '’_\xa0\u202f,.])\d{3})(?:\1\d{3})*")  # noqa: RUF001
_WHOLE = re.compile(r"([+-]?\d{1,30})(?:[.,]0+)?")
_SCIENTIFIC = re.compile(r"([+-]?\d)(?:[.,](\d{1,30}))?[eE]\+?(\d{1,2})")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    requests: list[Request]
    delimiter: str

    def with_offsets(self, offsets: Sequence[int]) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self.delimiter, lineterminator="\n")
        writer.writerow([*self.header, "offset"])
        writer.writerows([*row, offset] for row, offset in zip(self.rows, offsets))
        return text.getvalue().encode(errors="surrogateescape")


def read_table(path: str) -> Table:
    """Columns of the user's own are kept, but for an earlier `offset`."""
    name, data = read_bytes(path)
    if data.startswith(b"PK\x03\x04"):
        raise InputError(f"'{name}' is a workbook or an archive; save it as CSV")
    try:
        delimiter, header, rows = _find_header(name, decode(name, data))
        return _table(name, delimiter, header, rows)
    except csv.Error as error:
        raise InputError(f"cannot read '{name}' as CSV: {error}") from None


Rows = Iterator[tuple[int, list[str]]]


def _rows(text: str, delimiter: str) -> Rows:
    """Those that are not blank, each with its line number."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _find_header(name: str, text: str) -> tuple[str, list[str], Rows]:
    missing = list(_REQUIRED)
    for delimiter in _DELIMITERS:
        rows = _rows(text, delimiter)
        for _, (_, cells) in zip(range(_MOST_LINES_ABOVE), rows):
            names = {cell.lower() for cell in cells}
            missing = min(missing, [c for c in _REQUIRED if c not in names], key=len)
            if not missing:
                return delimiter, cells, rows
    raise InputError(
        f"'{name}' needs a header with the columns {', '.join(_REQUIRED)}; "
        f"missing: {', '.join(missing)}"
    )


def _table(name: str, delimiter: str, header: list[str], rows: Rows) -> Table:
    names = [cell.lower() for cell in header]
    columns = {key: names.index(key) for key in (*_REQUIRED, "alignment") if key in names}
    if repeated := [key for key in columns if names.count(key) > 1]:
        raise InputError(f"'{name}' has two columns named {repeated[0]}")
    kept = [i for i, key in enumerate(names) if key not in ("", "offset")]
    table = Table([header[i] for i in kept], [], [], delimiter)
    lines: dict[str, int] = {}
    for line, cells in rows:
        try:
            if any(cells[len(header) :]):
                raise ValueError(f"the row has {len(cells)} cells, and the header {len(header)}")
            cells += [""] * (len(header) - len(cells))
            fields = {key: cells[position] for key, position in columns.items()}
            table.requests.append(_request(fields))
            if (first := lines.setdefault(fields["id"], line)) != line:
                raise ValueError(f"id '{fields['id']}' is also on line {first}")
            if _TOTAL.fullmatch(fields["id"]) and _ends_in_a_sum(table.requests):
                raise ValueError("this looks like a row of totals; delete it, or change its id")
        except ValueError as error:
            raise InputError(f"{name}, line {line}: {error}") from None
        table.rows.append([cells[i] for i in kept])
    return table


def _ends_in_a_sum(requests: Sequence[Request]) -> bool:
    return len(requests) > 2 and requests[-1].size == sum(r.size for r in requests[:-1])


def _with_every_digit(text: str) -> int | None:
    """A whole number such as 4.096E+03, which is written out as far as its units."""
    if not (found := _SCIENTIFIC.fullmatch(text)):
        return None
    digits, power = found[2] or "", int(found[3])
    is_exact = len(digits) >= power and not digits[power:].strip("0")
    return int(found[1] + digits[:power]) if is_exact else None


def _request(fields: dict[str, str]) -> Request:
    lower, upper, size = (_integer(key, fields[key]) for key in ("lower", "upper", "size"))
    alignment = _integer("alignment", fields.get("alignment") or "1")
    if not fields["id"]:
        raise ValueError("id is empty")
    if upper < lower:
        raise ValueError(f"upper is {upper}, which is before lower, {lower}")
    if size < 0:
        raise ValueError(f"size is {size}, which is negative")
    if alignment < 1:
        raise ValueError(f"alignment is {alignment}, but must be 1 or more")
    return Request(lower, upper, size, alignment)


def _integer(column: str, text: str) -> int:
    if not text:
        raise ValueError(f"{column} is empty")
    if grouped := _GROUPED.fullmatch(text):
        if grouped[1] in ",." and text.count(grouped[1]) == 1:
            raise ValueError(
                f"{column} is '{text}', which may be thousands or a fraction; write plain digits"
            )
        value = int(text.replace(grouped[1], ""))
    elif whole := _WHOLE.fullmatch(text):
        value = int(whole[1])
    elif (exact := _with_every_digit(text)) is not None:
        value = exact
    elif re.fullmatch(r"0[xX][0-9a-fA-F]+", text):
        value = int(text, 16)
    else:
        # Not 1.05E+06 either: a spreadsheet that writes this has dropped digits.
        raise ValueError(f"{column} is '{text}'; write a whole number in plain digits")
    if abs(value) > _LARGEST:
        raise ValueError(f"{column} is '{text}', which is more than 64 bits hold")
    return value
