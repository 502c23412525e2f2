"""JSON Schemas for editors. To bring `schemas/` up to date: `python -m runner.authoring.schemas schemas`."""

import sys
from pathlib import Path
from typing import Any

from runner.bundle.config import TaskConfig
from runner.bundle.record import Record
from runner.common.files import write_json


def schemas() -> dict[str, dict[str, Any]]:
    """Each schema by its file's name."""
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return {
        "task.schema.json": {**dialect, **TaskConfig.model_json_schema(), "title": "task.toml"},
        "record.schema.json": {**dialect, **Record.model_json_schema(), "title": "record.yaml"},
    }


if __name__ == "__main__":
    for name, schema in schemas().items():
        write_json(Path(sys.argv[1], name), schema)
