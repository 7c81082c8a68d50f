"""Read RNA targets: a list, or a file of lines, of FASTA-like records, or a table."""

import csv
import io
import os
import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from kinlore.base.errors import InputError, brief, suggestion
from kinlore.base.text import read_text
from kinlore.envs.bundled.rna.structure import Target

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
            if target.name and (len(target.name) > _LONGEST_NAME or not target.name.isprintable()):
                raise ValueError(f"a name has up to {_LONGEST_NAME} printable characters")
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
    name, constraint = " ".join(name.split()), constraint.strip().upper()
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
    while rows[2:] and sum(map(bool, rows[0][1])) == 1 and not _has_structure(*rows[:2]):
        del rows[0]  # A title.
    has_header = bool(rows) and not _has_structure(rows[0])
    width = max((len(cells) for _, cells in rows), default=0)
    rows = [(number, cells + [""] * (width - len(cells))) for number, cells in rows]
    header = rows.pop(0)[1] if has_header else [str(place + 1) for place in range(width)]
    if not rows:
        return []
    fitting = [at for at in range(width) if any(_is_structure(cells[at]) for _, cells in rows)]
    chosen = fitting
    if column is not None:
        chosen = [at for at in range(width) if header[at].lower() == str(column).strip().lower()]
        if not chosen:
            advice = suggestion(str(column), header)
            raise InputError(f"{path} has no column {brief(column)}.{advice}")
    if len(chosen) != 1:
        names = ", ".join(brief(header[at]) for at in chosen[:10])
        raise InputError(
            f"{path} has structures in the columns {names}. Choose one with env_kwargs.column."
            if chosen
            else f"{path} has no column of structures in dot-bracket form."
        )
    others = [at for at in range(width) if at not in (*fitting, *chosen)]

    def titled(*patterns: str) -> list[int]:
        return [at for word in patterns for at in others if re.search(word, header[at].lower())]

    # A column of sequences is not taken for constraints, since it more often holds solutions.
    constraints = titled("constraint|iupac")[:1]
    names = (titled("name|title", "^(id|label|target|puzzle)$") if has_header else others)[:1]
    if not has_header and len(others) > 1:
        raise InputError(f"{path} has {width} columns, so it needs a first line that names them.")
    return [
        (n, _target(row[chosen[0]], *(row[at[0]] if at else "" for at in (names, constraints))))
        for n, row in rows
    ]


def _rows(path: Path, text: str) -> list[tuple[int, list[str]]]:
    """Return the filled rows with their lines, less comments and Excel's `sep=` line."""
    first = next((line for line in text.split("\n") if re.search(r"[.(]{3}", line)), text)
    delimiter = next((mark for mark in "\t;" if mark in re.sub('".*?"', "", first)), ",")
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: it is not a table: {error}.") from None
    return [
        (number, cells)
        for number, cells in rows
        if any(cells) and cells[0] != "sep=" and not (cells[0][:1] == "#" and not any(cells[1:]))
    ]


def _has_structure(*rows: tuple[int, list[str]]) -> bool:
    return any(_is_structure(cell) for _, cells in rows for cell in cells)


def _is_structure(cell: str) -> bool:
    return len(cell) > 2 and _STRUCTURE.fullmatch(cell) is not None
