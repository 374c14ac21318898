"""Results as JSON and back, for `wayline run --json` and saved comparisons."""

import functools
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter

from wayline.state.budget import Usage
from wayline.state.plain_data import plain
from wayline.state.trace import Record
from wayline.state.writes import Write


def to_json(result: Mapping[str, Any]) -> dict[str, Any]:
    trace = [
        {"kind": record.kind, **plain(record)} if isinstance(record, Record) else record
        for record in result.get("trace", [])
    ]
    return dict(plain({**result, "trace": trace}))


def from_json(data: Mapping[str, Any]) -> dict[str, Any]:
    """The trace, ledger and usage get their types back. Records of a newer release's kinds are left out."""
    readers = _readers()
    trace = [readers[record["kind"]].validate_python(record) for record in data["trace"] if record["kind"] in readers]
    ledger = {"ledger": TypeAdapter(list[Write]).validate_python(data["ledger"])} if "ledger" in data else {}
    usage = {"usage": TypeAdapter(Usage).validate_python(data["usage"])} if "usage" in data else {}
    return {**data, **ledger, **usage, "trace": trace}


@functools.cache
def _readers() -> dict[str, TypeAdapter[Any]]:
    return {kind.kind: TypeAdapter(kind) for kind in Record.__subclasses__()}
