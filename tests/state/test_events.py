import json
from datetime import date
from decimal import Decimal
from typing import get_args

from fastapi.encoders import jsonable_encoder
from langchain_core.tools import tool
from pydantic import TypeAdapter

from wayline import build_agent, events
from wayline.testing import ScriptedModel, call


class Opaque:
    __slots__ = ()


@tool(response_format="content_and_artifact")
def price() -> tuple:
    """Get the price."""
    return {"amount": Decimal("1.50"), "mean": float("nan"), "on": date(2026, 5, 4)}, Opaque()


def test_every_event_is_json_with_its_kind():
    script = [{"route": "hybrid"}, "x = price()\ny = react('Check it.')\nanswer = [x, y]", call("price"), "Checked."]
    agent = build_agent(ScriptedModel(script), [price], strategy="auto", judge=lambda answer: True)
    streamed = list(agent.stream("Price?", stream_mode="custom"))
    assert len({event.kind for event in streamed}) > 10
    for event in streamed:
        assert isinstance(event, events.Event)
        json.dumps(events.to_json(event), allow_nan=False)
        for data in (events.to_json(event), jsonable_encoder(event)):
            assert type(TypeAdapter(events.Event).validate_json(json.dumps(data))) is type(event)
            assert data["kind"] == event.kind


def test_each_class_of_event_has_a_kind_of_its_own():
    assert len({each.kind for each in get_args(events.Event)}) == len(events.Record.__subclasses__())
