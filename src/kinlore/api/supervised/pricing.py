"""A run of the suite in figures, and as a CSV file that another machine can compare with."""

import csv
import io
import math
from pathlib import Path
from statistics import fmean

from pydantic import Field, ValidationError, computed_field

from kinlore.base.errors import InputError, brief, printable
from kinlore.base.text import read_text
from kinlore.config.record import Record

_MOST_CSV_BYTES = 2**20
_REALS = ("seconds", "loss", "price_usd", "total_seconds")


class Timed(Record):
    name: str
    parameters: int
    bytes: int
    seconds: float = Field(gt=0, allow_inf_nan=False)
    loss: float


class Hardware(Record):
    processor: str
    cores: int
    memory: int
    system: str
    device: str
    workers: int
    torch: str


class SuiteRun(Record):
    suite: str  # Only runs of one suite compare.
    hardware: Hardware
    price_usd: float | None = Field(gt=0, allow_inf_nan=False)
    total_seconds: float = Field(gt=0, allow_inf_nan=False)
    models: tuple[Timed, ...] = Field(min_length=1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def seconds_per_model(self) -> float:
        return fmean(model.seconds for model in self.models)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def models_per_minute(self) -> float:
        return 60 * len(self.models) / self.total_seconds

    @computed_field  # type: ignore[prop-decorator]
    @property
    def models_per_minute_per_usd(self) -> float | None:
        return self.models_per_minute / self.price_usd if self.price_usd else None


def check_price(price: float | None) -> None:
    if price is not None and not 0 < price < math.inf:
        raise InputError(
            f"--price must be above 0, not {price:g}. Leave it out if it is not known."
        )


def to_csv(run: SuiteRun) -> bytes:
    """A row for each model, which repeats what holds for the whole run."""
    common = run.model_dump(exclude={"hardware", "models"}) | run.hardware.plain()
    rows = [model.plain() | common for model in run.models]
    writer = csv.DictWriter(text := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def from_csv(path: Path) -> SuiteRun:
    text = read_text(path, _MOST_CSV_BYTES)
    try:
        dialect = csv.Sniffer().sniff(text.lstrip().partition("\n")[0], ",;\t")
        header, *lines = [
            [printable(cell).strip() for cell in line]
            for line in csv.reader(io.StringIO(text), delimiter=dialect.delimiter)
            if "".join(line).strip()
        ]
        rows = [dict(zip(map(str.lower, header), line, strict=True)) for line in lines]
        if dialect.delimiter == ";":  # As spreadsheets save it where the decimal mark is a comma.
            rows = [row | {name: row[name].replace(",", ".") for name in _REALS} for row in rows]
        if len({(row["suite"], row["total_seconds"]) for row in rows}) > 1:
            raise InputError(
                f"{path} has lines with different suites or total_seconds. It must hold one run, "
                "and no line of totals."
            )
        hardware = {name: rows[0][name] or None for name in Hardware.model_fields}
        models = [{name: row[name] or None for name in Timed.model_fields} for row in rows]
        run = {name: rows[0][name] or None for name in ("suite", "price_usd", "total_seconds")}
        return SuiteRun(hardware=hardware, models=models, **run)
    except InputError:
        raise
    except KeyError as error:
        problem = f"it has no column {error}"
    except ValidationError as error:
        first = error.errors()[0]
        problem = f"the column '{first['loc'][-1]}' cannot hold {brief(first['input'] or '')}"
    except (csv.Error, ValueError, IndexError):
        problem = (
            "it needs a line of column names, and then a line for each model with as many cells"
        )
    raise InputError(f"{path} is not a run that 'kinlore bench' saved: {problem}.")
