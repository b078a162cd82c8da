"""Ids from lines of text, as psql, mysql and editors write them.

A line too many only costs the filter a few bits, but a mangled id would hide its row. So a line that
can be read in two ways is added in both, and input that looks cut short or tabular is refused.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from cguard.cli.text import CommandError

PSQL_RULE = re.compile(r"-{3,}(\+-+)*")
PSQL_FOOTER = re.compile(r"\((\d+) rows?\)")
MYSQL_RULE = re.compile(r"(\+-+)+\+")
NUMBER_OR_UUID = re.compile(r"[0-9a-fA-F-]+")
WHOLE_DECIMAL = re.compile(r"(?<=\d)\.0+$")
HEADER = re.compile(r'"?(\w+_)?(id|uuid|key)"?', re.IGNORECASE)
SEPARATOR = re.compile(r"[\t,;|]")


def exact_ids(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise CommandError(f"line {number} has a NUL character: save the input as UTF-8")
        if line := line.removesuffix("\n"):
            yield line


def ids_in(lines: Iterable[str]) -> Iterator[str]:
    rest = (line for line in exact_ids(lines) if line.strip())
    head = list(itertools.islice(rest, 3))
    if len(head) == 3 and MYSQL_RULE.fullmatch(head[0].strip()):
        _refuse_columns(head[1].strip()[1:-1])
        yield from _mysql_table(rest)
    elif len(head) >= 2 and PSQL_RULE.fullmatch(head[1].strip()):
        _refuse_columns(head[0])
        yield from _rows(
            (line.removeprefix(" ") for line in itertools.chain(head[2:], rest)), needs_footer=True
        )
    elif head and not (len(head) == 1 and HEADER.fullmatch(head[0].strip())):
        _refuse_columns(head[0])
        yield from _rows(itertools.chain(head, rest), needs_footer=False)


def _refuse_columns(line: str) -> None:
    if SEPARATOR.search(line.strip().rstrip(",;")):
        raise CommandError(
            f"the input seems to have several columns ({line.strip()[:60]!r}): "
            "select the id alone, or pass --exact if each whole line is an id"
        )


def _mysql_table(lines: Iterator[str]) -> Iterator[str]:
    for line in map(str.strip, lines):
        if MYSQL_RULE.fullmatch(line):
            return
        yield line.removeprefix("|").removesuffix("|").strip()
    raise CommandError("the table has no closing line, so the input was cut short")


def _rows(lines: Iterator[str], needs_footer: bool) -> Iterator[str]:
    """A header that has no rule under it cannot be told from an id, and is added as one."""
    stated = None
    for line in lines:
        if footer := PSQL_FOOTER.fullmatch(line.strip()):
            stated = int(footer[1])
        else:
            stated = None
            yield from _spellings(line)
    if stated == 0:
        raise CommandError("the query returned no rows, and an empty filter would turn every row away")
    if stated is None and needs_footer:
        raise CommandError("psql's table has no (N rows) line, so the input was cut short; or use psql -At")


def _spellings(line: str) -> Iterable[str]:
    bare = line.strip()
    if NUMBER_OR_UUID.fullmatch(bare):
        return (bare,)
    cell = bare.rstrip(",;")
    cell = cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
    # A spreadsheet may write 7 as 7.0, and mysql doubles each backslash.
    return dict.fromkeys((line, bare, cell, WHOLE_DECIMAL.sub("", cell), bare.replace("\\\\", "\\")))
