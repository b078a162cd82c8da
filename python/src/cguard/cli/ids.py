"""Ids from lines of text, as psql, mysql and editors write them.

A line too many only costs the filter a few bits, but a mangled id would hide its row. So a line that
can be read in two ways is added in both, and input that looks cut short or tabular is refused.
"""

import itertools
import re
from collections.abc import Generator, Iterable, Iterator

from cguard.cli.text import CommandError

PSQL_RULE = re.compile(r"-{3,}(\+-+)*")
BOX_RULE = re.compile(r"(\+-+)+\+")
# psql's "(3 rows)" in any language, and mysql's line for no rows.
FOOTER = re.compile(r"\((\d+) ?\D+\)|Empty set\b.*")
SURELY_FOOTER = re.compile(r"\(\d+ rows?\)|(\d+ rows? in|Empty) set \(.*")
FAILURE = re.compile(r"ERROR( \d+ \(|:  )|psql: error: ")
VERTICAL = re.compile(r"\*+ \d+\. row \*+|-\[ RECORD \d+ \].*")
NUMBER_OR_UUID = re.compile(r"[0-9a-fA-F][0-9a-fA-F-]*")
WHOLE_DECIMAL = re.compile(r"(?<=\d)\.0+$")
HEADER = re.compile(r'"?(\w+_)?(id|uuid|key)"?', re.IGNORECASE)
SEPARATOR = re.compile(r"[\t,;|│]")
QUOTED = re.compile(r""""((?:[^"]|"")*)"|'((?:[^']|'')*)'""")

Lines = Iterator[tuple[str, str]]
"""Each line that is not blank, and the next."""
Table = Generator[str, None, int]
"""Yields a table's ids, and returns how many rows it had."""


def exact_ids(lines: Iterable[str]) -> Iterator[str]:
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            raise CommandError(f"line {number} has a NUL character: save the input as UTF-8")
        if line := line.removesuffix("\n"):
            yield line


def ids_in(lines: Iterable[str]) -> Iterator[str]:
    """Tables may stand anywhere, among other lines. Those cannot be told from ids, and are added too."""
    rest = itertools.pairwise(itertools.chain(filter(str.strip, exact_ids(lines)), [""]))
    row_counts = []
    has_ids = False
    for line, following in rest:
        bare = line.strip()
        if "---" in following and PSQL_RULE.fullmatch(following.strip()):
            _refuse_what_is_no_id(bare)
        elif NUMBER_OR_UUID.fullmatch(bare):
            yield bare
        elif BOX_RULE.fullmatch(bare):
            _refuse_columns_if(bare.count("+") > 2, bare)
            row_counts.append((yield from _boxed_table(rest)))
        elif PSQL_RULE.fullmatch(bare):
            _refuse_columns_if("+" in bare, bare)
            row_counts.append((yield from _psql_table(rest)))
        else:
            _refuse_what_is_no_id(bare)
            if footer := FOOTER.fullmatch(bare):
                row_counts.append(int(footer[1] or 0))
            if not SURELY_FOOTER.fullmatch(bare):
                yield from _spellings(line)
        has_ids = has_ids or not HEADER.fullmatch(bare)
    if row_counts and not any(row_counts):
        raise CommandError("the query returned no rows, and an empty filter would turn every row away")
    if not has_ids:
        raise CommandError("there were no ids, and an empty filter would turn every row away")


def _refuse_what_is_no_id(line: str) -> None:
    if FAILURE.match(line):
        raise CommandError(f"the input holds an error: {line[:120]!r}")
    if VERTICAL.fullmatch(line):
        raise CommandError("the input has its rows as records: leave out psql's -x, or mysql's \\G")
    cell = line.rstrip(",;")
    _refuse_columns_if(bool(SEPARATOR.search(cell)) and not QUOTED.fullmatch(cell), line)


def _refuse_columns_if(several: bool, line: str) -> None:
    if several:
        raise CommandError(
            f"the input seems to have several columns ({line[:60]!r}): "
            "select the id alone, or pass --exact if each whole line is an id"
        )


def _boxed_table(lines: Lines) -> Table:
    """From after its first rule. A first row with a rule right under it is the header."""
    rows = 0
    for number, (line, following) in enumerate(lines):
        if BOX_RULE.fullmatch(line.strip()):
            if number != 1:
                return rows
        elif number or not BOX_RULE.fullmatch(following.strip()):
            rows += 1
            yield line.strip().removeprefix("|").removesuffix("|").strip()
    raise CommandError("the table has no closing line, so the input was cut short")


def _psql_table(lines: Lines) -> Table:
    """From after its rule. Rows are indented, and the footer is not."""
    for line, _ in lines:
        if footer := FOOTER.fullmatch(line.rstrip()):
            return int(footer[1] or 0)
        yield from _spellings(line.removeprefix(" "))
    raise CommandError("psql's table has no (N rows) line, so the input was cut short; or use psql -At")


def _spellings(line: str) -> Iterable[str]:
    bare = line.strip()
    if NUMBER_OR_UUID.fullmatch(bare):
        return (bare,)
    cell = bare.rstrip(",;")
    if QUOTED.fullmatch(cell):
        cell = cell[1:-1].replace(2 * cell[0], cell[0])
    # A spreadsheet may write 7 as 7.0, and mysql doubles each backslash.
    return dict.fromkeys((line, bare, cell, WHOLE_DECIMAL.sub("", cell), bare.replace("\\\\", "\\")))
