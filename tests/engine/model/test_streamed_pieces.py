"""A reply read piece by piece gives what reading it whole does, wherever it is cut."""

import json
import random

import pytest

from wayline.engine.model.dialects import protocols, text_form
from wayline.engine.model.exchange import split_reasoning
from wayline.engine.model.streaming import Prose, WithoutReasoning


def samples(parts):
    chance = random.Random(1)
    for _ in range(2000):
        yield "".join(chance.choices(parts, k=chance.randint(0, 9))) + "."


def cut(text):
    chance, start = random.Random(text), 0
    while start < len(text):
        yield text[start : (start := start + chance.randint(1, 9))]


def test_reasoning_is_left_out():
    for text in samples(["<think>", "</think>", "</thinking>", "`", " ", "\n", "so", "a < b, and so on"]):
        reader, shown = WithoutReasoning(), ""
        for piece in cut(text):
            more, starts_over = reader.read(piece)
            shown = more if starts_over else shown + more
        assert shown == split_reasoning(text)[1], text


def test_a_labelled_answer_is_found():
    parts = ["Thought: so", "\nAction: go\n", "\nFinal Answer:", "\n**Answer**\n", "\nAnswering", "\n```\n", "x " * 90]
    for text in samples([*parts, "\n", "*"]):
        shown = "".join(map(text_form.StreamedAnswer(), cut(text)))
        assert shown.lstrip(" \n*") == text_form.answer_so_far(text).lstrip(" \n*"), text


@pytest.mark.parametrize("escaped", [True, False])
def test_an_answer_in_json_is_decoded(escaped):
    for text in samples(['"action": {"answer": "', "\\", "\n", "😀", "北", " ", "x" * 150]):
        reply = json.dumps({"thought": text, "action": {"answer": text}}, ensure_ascii=escaped)
        assert "".join(map(protocols.StreamedJsonAnswer(), cut(reply))) == text.strip()


def test_a_tools_argument_is_not_taken_for_the_answer():
    reply = json.dumps({"action": {"tool": "save", "args": {"action": {"answer": "secret"}}}})
    assert not "".join(map(protocols.StreamedJsonAnswer(), reply))


@pytest.mark.parametrize(
    ("pieces", "shown"), [(["Fin", "al"], ""), (["Fin", "e"], "Fine"), (["So", " <end>", " more"], "So")]
)
def test_prose_is_shown_only_once_its_start_is_clear(pieces, shown):
    assert "".join(map(Prose(unless=("Final",), until="<end>"), pieces)) == shown
