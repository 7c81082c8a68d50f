"""Read RNA targets: a list, or a file of lines, of FASTA-like records, or a table."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kinlore.base.errors import InputError, brief, printable, suggestion
from kinlore.base.text import read_text
from kinlore.envs.bundled.rna.structure import IUPAC, Target

EXAMPLES = (
    {"name": "hairpin", "structure": "((((((....))))))"},
    {"name": "bulged stem", "structure": "..(((((.((((..(((.....)))...))))..)))))..."},
    {"name": "three-way junction", "structure": "(((((..((((....))))..((((.....))))...)))))"},
    {
        "name": "cloverleaf",
        "structure": "(((((((..((((.......)))).(((((.......))))).....(((((.......))))))))))))....",
    },
    {"name": "short stems", "structure": "..((.((..((.((....)).))..((.((....)).))..)).)).."},
)
MOST_TARGETS, MOST_FILE_BYTES, _LONGEST_NAME = 1000, 16 * 2**20, 200

_STRUCTURE = re.compile(r"[.()\[\]{}<>]+")
_RUN = re.compile(r"[.()]{3}")  # It begins even a mistyped structure.
_CODES = re.compile(f"[{''.join(IUPAC)}]{{6,}}", re.IGNORECASE)
_ENERGY = re.compile(r"\s+\(\s*-?\d+\.\d+\)$")  # RNAfold prints it after a structure.
_Found = tuple[int, Target]  # With its line.


def read_targets(given: Any, column: str | None = None) -> list[Target]:
    if is_file_name(given):
        where, found = f"{given}, line", _read_file(Path(given).expanduser(), column)
    elif column is not None:
        raise InputError("column names a column of a table, but targets is not a file.")
    elif isinstance(given, str | list | tuple):
        entries = [given] if isinstance(given, str) else given
        where, found = "targets, entry", [(n, _entry(n, e)) for n, e in enumerate(entries, 1)]
    else:
        raise InputError(f"targets is a list of structures or a file's name, not {brief(given)}.")
    if not 0 < len(found) <= MOST_TARGETS:
        source = where.rpartition(",")[0]
        raise InputError(f"{source} has {len(found):,} targets, not 1 to {MOST_TARGETS:,}.")
    for number, target in found:
        try:
            if len(target.name or "") > _LONGEST_NAME:
                raise ValueError(f"its name has more than {_LONGEST_NAME} characters")
            target.check()
        except ValueError as error:
            name = brief(target.name or target.structure)
            raise InputError(f"{where} {number}: the target {name} is refused: {error}.") from None
    return [target for _, target in found]


def is_file_name(given: Any) -> bool:
    return isinstance(given, os.PathLike) or (
        isinstance(given, str) and not _STRUCTURE.fullmatch(given)
    )


def as_entries(targets: list[Target]) -> list[Any]:
    """Return what `read_targets` makes the same targets of, with no file."""
    entries = [{key: text for key, text in asdict(target).items() if text} for target in targets]
    return [entry if len(entry) > 1 else entry["structure"] for entry in entries]


def _entry(number: int, entry: Any) -> Target:
    fields = entry if isinstance(entry, dict) else {"structure": entry}
    known = fields.keys() <= {"name", "structure", "constraint"} and "structure" in fields
    if not known or not all(isinstance(value, str | int) for value in fields.values()):
        raise InputError(
            f"targets, entry {number}: write a structure in quotes, or {{structure: ..., name: "
            f"..., constraint: ...}}, not {brief(entry)}."
        )
    return _target(**{key: str(value) for key, value in fields.items()})


def _target(structure: str, name: str = "", constraint: str = "") -> Target:
    name, constraint = printable(" ".join(name.split())), constraint.strip().upper()
    return Target(structure.strip(), name or None, constraint or None)


def _read_file(path: Path, column: str | None) -> list[_Found]:
    text = read_text(path, MOST_FILE_BYTES)
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line]
    content = [(number, line) for number, line in lines if line[0] not in "#;"]
    if content and content[0][1].startswith(">"):
        found = list(_records(path, content))
    elif path.suffix.lower() in (".csv", ".tsv") or (
        content and re.search("[\t,;]", content[0][1])
    ):
        return _table(path, text, column)
    else:
        found = [(number, _line(line)) for number, line in content]
    if column is not None:
        raise InputError(f"column names a column of a table, but {path} is not a table.")
    return found


def _line(line: str) -> Target:
    """A structure may have a name before it, and a comment after it."""
    line = _ENERGY.sub("", re.split(r"\s#", line)[0].rstrip())
    *name, structure = line.split()
    return _target(line) if name and _STRUCTURE.match(line) else _target(structure, " ".join(name))


def _records(path: Path, lines: list[tuple[int, str]]) -> Iterator[_Found]:
    """A record's structure and constraint come in either order, and either may be wrapped."""
    starts = [index for index, (_, line) in enumerate(lines) if line.startswith(">")]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=True):
        (number, header), *body = lines[start:end]
        constraint = "".join(line for _, line in body if not re.search("[.()]", line))
        if not (parts := [(n, line) for n, line in body if re.search("[.()]", line)]):
            raise InputError(f"{path}, line {number}: {brief(header[1:])} has no structure.")
        structure = "".join(_ENERGY.sub("", line) for _, line in parts)
        yield parts[0][0], _target(structure, header[1:], constraint)


def _table(path: Path, text: str, column: str | None) -> list[_Found]:
    rows = _rows(path, text)
    width = max((len(cells) for _, cells in rows), default=0)
    rows = [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
    first = next((at for at, (_, cells) in enumerate(rows) if any(map(_RUN.match, cells))), 1)
    # Titles and comments may come before the header, which is the first of the fullest rows.
    header = max((cells for _, cells in rows[:first]), key=_filled, default=None)
    rows = rows[[cells for _, cells in rows].index(header) + 1 :] if header else rows
    if not rows:
        return []
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    titles = header or [str(place + 1) for place in range(width)]
    fitting = [at for at, cells in enumerate(columns) if any(map(_is_structure, cells))]
    chosen = _choose_column(path, titles, fitting, column)
    others = [at for at in range(width) if at not in (*fitting, chosen) and any(columns[at])]

    def titled(*patterns: str) -> list[int]:
        return [at for word in patterns for at in others if re.search(word, titles[at].lower())]

    # Sequences with no ambiguity code are more often solutions, unless their title says otherwise.
    constraints = titled("constraint|iupac") + [at for at in others if _are_patterns(columns[at])]
    names = titled("name|title", "^(id|label|target|puzzle)$") if header else others
    names = [at for at in names if at not in constraints]
    if not header and (names[1:] or any(_CODES.fullmatch(c) for at in names for c in columns[at])):
        raise InputError(f"{path} needs a first line that names its {width} columns.")
    return [
        (n, _target(row[chosen], *(row[at[0]] if at else "" for at in (names, constraints))))
        for n, row in rows
    ]


def _choose_column(path: Path, titles: list[str], fitting: list[int], column: str | None) -> int:
    if column is not None:
        fitting = [at for at, title in enumerate(titles) if title.lower() == str(column).lower()]
        if not fitting:
            advice = suggestion(str(column), titles)
            raise InputError(f"{path} has no column {brief(column)}.{advice}")
    if not fitting:
        raise InputError(f"{path} has no column of structures in dot-bracket form.")
    if fitting[1:]:
        names = ", ".join(brief(titles[at]) for at in fitting[:10])
        raise InputError(
            f"{path} has structures in the columns {names}. Choose one with env_kwargs.column."
        )
    return fitting[0]


def _rows(path: Path, text: str) -> list[tuple[int, list[str]]]:
    """Return the filled rows with their lines. The delimiter is the one beside a structure."""
    beside = re.search(r'([\t,;]) *"?[.(]{3}|[.)]{3}"? *([\t,;])', text)
    delimiter = beside[1] or beside[2] if beside else ","
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: it is not a table: {error}.") from None
    filled = [(number, cells) for number, cells in rows if any(cells)]
    return [(n, cells) for n, cells in filled if any(cells[1:]) or not cells[0].startswith("#")]


def _filled(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _are_patterns(cells: tuple[str, ...]) -> bool:
    filled = [cell for cell in cells if cell]
    return all(map(_CODES.fullmatch, filled)) and any("NN" in cell.upper() for cell in filled)


def _is_structure(cell: str) -> bool:
    return len(cell) > 2 and _STRUCTURE.fullmatch(cell) is not None
