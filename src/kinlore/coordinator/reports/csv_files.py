"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def comparison_csv(groups: Sequence[Mapping[str, Any]]) -> bytes:
    """The dashboard's table: a group to a row, with a column for each setting and score."""
    rows = []
    for group in groups:
        row = {name: group[name] for name in ("label", "name", "env", "seeds", "finished")}
        row |= {name: group[name] for name in ("env_steps", "seconds", "rank", "older_environment")}
        for key, value in group["settings"].items():
            text = json.dumps(value) if isinstance(value, bool | list | dict) else value
            row["budget" if key == "env_steps" else key] = text
        estimates = {f"final {metric}": each for metric, each in group["scores"].items()}
        for name, estimate in (estimates | {"gap": group["gap"]}).items():
            if estimate:
                low, high = estimate["interval"] or (None, None)
                row |= {name: estimate["mean"], f"{name} low": low, f"{name} high": high}
        rows.append(row)
    return to_csv(list(dict.fromkeys(name for row in rows for name in row)) or ["label"], rows)


def to_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _as_text(value: Any) -> Any:
    """Keep a spreadsheet from running a name as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
