"""The base of every record that is checked on its way in and stored as JSON or YAML."""

from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    # A process uses few of the records that it imports, so each is built when it is first used.
    model_config = ConfigDict(
        extra="forbid", frozen=True, ser_json_inf_nan="constants", defer_build=True
    )

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")
