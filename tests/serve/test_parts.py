"""Events are stored in parts: they come back as they were, and what repeats is stored once."""

import asyncio
import json
import random

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from benchmarks.growth import served
from wayline.serve.database import open_sqlite
from wayline.serve.errors import NotFound
from wayline.serve.migrations import migrate
from wayline.serve.parts import Packer, Unpacker, store_parts


def value(draw, depth):
    kind = draw.choice(["text", "number", "list", "dict"][: 4 if depth else 2])
    if kind == "text":
        return draw.choice(["a", '"\\', "退😀", "\x00", "\x01" + "0" * 32]) * draw.choice([0, 1, 90, 700])
    if kind == "number":
        return draw.choice([None, True, 7, -0.5])
    items = [value(draw, depth - 1) for _ in range(draw.choice([0, 1, 4, 9]))]
    return items if kind == "list" else {f"é{n}": item for n, item in enumerate(items)}


def test_what_is_packed_comes_back_as_it_was_and_only_in_its_thread(tmp_path):
    draw, packer = random.Random(0), Packer()
    values = [value(draw, 3) for _ in range(60)] + [json.loads(f'{"[" * 20}"{"deep " * 999}"{"]" * 20}')]
    packed = [packer.pack(each) for each in values]
    texts = [each.text for each in packed]

    async def read_back():
        async with open_sqlite(str(tmp_path / "db"), JsonPlusSerializer()) as database:
            await migrate(database)
            async with database.transaction() as query:
                await store_parts(query, "ours", packed)
                await (unpacker := Unpacker("ours")).load(query, texts)
                with pytest.raises(NotFound):
                    await Unpacker("theirs").load(query, texts)
        return [unpacker.unpack(text) for text in texts]

    assert asyncio.run(read_back()) == [json.dumps(each) for each in values]


@pytest.mark.parametrize(("small", "large"), [((3, 1), (30, 1)), ((1, 4), (1, 40))], ids=["runs", "turns"])
def test_the_stored_bytes_grow_in_step_with_the_thread(small, large):
    assert served(*large) < 13 * served(*small)
