"""A served agent with a large result, and an answer that holds a NUL."""

import random

from wayline import Plan, Step, build_agent
from wayline.testing import ScriptedModel

TEXT = random.Random(0).randbytes(100_000).hex()


def fetch() -> str:
    """Get the data."""
    return TEXT


def send(data: str) -> str:
    """Send the data."""
    return f"whole\0{data == TEXT}"


steps = [Step(id="E1", tool="fetch"), Step(id="E2", tool="send", args={"data": "#E1"})]
agent = build_agent(ScriptedModel(), [fetch, send], plan=Plan(steps=steps, answer="#E2"), approve=["send"])
