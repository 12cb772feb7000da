"""Read a list of recipients from a CSV file, as spreadsheets and people save them.

The header is the first row that has an email column, whatever is above it, and its separator is the one
that shows that column. Rows are streamed; only the addresses seen so far are kept, to find duplicates.
A bad row never takes others with it: after a stray quote, reading starts again at the next line.
"""

import csv
import re
import unicodedata
from collections import deque
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ecluse.mail import address
from ecluse.terms import EcluseError

MAX_LINE = 100_000  # Characters.
MAX_ROW_LINES = 200  # Quoted line breaks spread a row over several.
HEADER_WITHIN = 50  # Lines.

_SEPARATORS = ",;\t|"
# In order of preference, for a list that has more than one.
_EMAIL_COLUMNS = ("email", "e_mail", "email_address", "e_mail_address", "emailaddress", "mail", "courriel")


class ListError(EcluseError):
    """The file as a whole cannot be used."""


class Recipient(NamedTuple):
    line: int
    address: str
    variables: dict[str, str]  # Every named column but the address.


class Duplicate(NamedTuple):
    line: int
    address: str


class BadRow(NamedTuple):
    line: int
    cause: str


class RecipientList:
    """Opening reads the header. Each iteration reads the file anew, and may raise ListError."""

    def __init__(self, path: Path, encoding: str = "utf-8") -> None:
        self._path, self._encoding = path, encoding
        if path.exists() and not path.is_file():
            raise ListError(f"{path} is not a regular file")
        self._header_lines, self._separator, self._names = self._find_header()
        self._email = next(self._names.index(name) for name in _EMAIL_COLUMNS if name in self._names)
        self._columns = [(name, at) for at, name in enumerate(self._names) if name and at != self._email]
        self.columns = [name for name, _ in self._columns]  # The names of the variables.
        seen = set()
        for name in filter(None, self._names):
            if name in seen:
                raise ListError(f"{path}, line {self._header_lines}: two columns are named {name}")
            seen.add(name)

    def __iter__(self) -> Iterator[Recipient | Duplicate | BadRow]:
        seen: set[str] = set()
        for row in self.rows():
            if isinstance(row, BadRow):
                yield row
            elif (key := row.address.lower()) in seen:
                yield Duplicate(row.line, row.address)
            else:
                seen.add(key)
                yield row

    def rows(self) -> Iterator[Recipient | BadRow]:
        """Every row that is not empty, even one that repeats an address."""
        lines = islice(self._lines(), self._header_lines, None)
        for line, _, cells in _rows(lines, self._separator, self._header_lines + 1):
            if cells is None:
                yield BadRow(line, 'a " opens a cell and does not close it')
            elif (text := "".join(cells)) and not text.isspace():
                yield BadRow(line, "it holds a NUL character") if "\0" in text else self._read(line, cells)

    def _read(self, line: int, cells: list[str]) -> Recipient | BadRow:
        width = len(self._names)
        if len(cells) < width:
            cells += [""] * (width - len(cells))
        elif len(cells) > width and "".join(cells[width:]).strip():
            cause = f"it has {len(cells)} cells for {width} columns"
            return BadRow(line, f"{cause}: put quotes round a cell that holds {self._separator!r}")
        if not (text := cells[self._email].strip()):
            return BadRow(line, "the address is empty")
        try:
            mailbox = address.parse(text)
        except address.BadAddress as error:
            return BadRow(line, str(error))
        return Recipient(line, mailbox.address, {name: cells[at].strip() for name, at in self._columns})

    def _find_header(self) -> tuple[int, str, list[str]]:
        """The header's last line, its separator and its names."""
        top = list(islice(self._lines(), HEADER_WITHIN))
        if not "".join(top).strip():
            raise ListError(f"{self._path} is empty")
        found = []
        for separator in _SEPARATORS:
            for _, last_line, cells in _rows(iter(top), separator, 1):
                if not cells or any("@" in cell[1:] for cell in cells):
                    continue  # A row of data may well have a cell that says "email".
                names = [_variable_name(cell) for cell in cells]
                if any(name in _EMAIL_COLUMNS for name in names):
                    found.append((last_line, separator, names))
        if found:  # A title may say "Email" too, but it has fewer cells.
            return max(found, key=lambda header: (sum(map(bool, header[2])), -header[0]))
        if "\0" in top[0]:
            raise self._wrong_encoding(1)
        first = address.show(next(line for line in top if line.strip()).rstrip("\n"))
        raise ListError(f"{self._path} needs a header row with a column named email; it starts with {first}")

    def _lines(self) -> Iterator[str]:
        number = 0
        try:
            with self._path.open(encoding=self._encoding) as file:
                while line := file.readline(MAX_LINE):
                    number += 1
                    if len(line) == MAX_LINE:
                        raise ListError(
                            f"{self._path}, line {number}: it has {MAX_LINE:,} characters or more"
                        )
                    yield line.removeprefix("\ufeff")
        except OSError as error:
            raise ListError(f"cannot read {self._path}: {error.strerror}") from None
        except LookupError:
            raise ListError(f"--encoding: {address.show(self._encoding)} is not a text encoding") from None
        except UnicodeDecodeError as error:
            raise self._wrong_encoding(number + 1 + error.object.count(b"\n", 0, error.start)) from None
        except UnicodeError:
            raise self._wrong_encoding(number + 1) from None

    def _wrong_encoding(self, line: int) -> ListError:
        return ListError(
            f"{self._path}, line {line}: this is not {self._encoding} text. Save it as CSV in UTF-8, "
            "or name its encoding, as in --encoding windows-1252 or --encoding utf-16"
        )


def _variable_name(heading: str) -> str:
    """`First Name` becomes `first_name`, which a template can spell."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFC", heading).lower()).strip("_")


def _rows(lines: Iterator[str], separator: str, number: int) -> Iterator[tuple[int, int, list[str] | None]]:
    """Each row's first line, last line and cells. It has no cells if its quotes do not pair up."""
    again: deque[str] = deque()
    while line := again.popleft() if again else next(lines, ""):
        taken = [line]
        cells: list[str] | None
        if '"' not in line:
            cells = line.rstrip("\n").split(separator)
        elif (cells := _quoted_row(taken, again, lines, separator)) is None:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
        yield number, number + len(taken) - 1, cells
        number += len(taken)


def _quoted_row(
    taken: list[str], again: deque[str], lines: Iterator[str], separator: str
) -> list[str] | None:
    """Parse the row that starts with the line in `taken`, and add to it the further lines that were read."""

    def further() -> Iterator[str]:
        while len(taken) < MAX_ROW_LINES and (line := again.popleft() if again else next(lines, "")):
            taken.append(line)
            yield line

    try:
        return next(
            csv.reader(chain(taken[:1], further()), delimiter=separator, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        if len(taken) > 1 or taken[0].count('"') % 2:
            return None
    # Only text after a closing quote, such as padding: no other row can be hidden in that.
    return next(csv.reader(taken, delimiter=separator, skipinitialspace=True))
