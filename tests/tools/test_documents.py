import json

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.kit import THREAD
from wayline import ToolPolicy, build_agent
from wayline.errors import AuthorError
from wayline.testing import ScriptedModel, call
from wayline.tools import file_tools, search_tool


@pytest.fixture
def folder(tmp_path):
    (root := tmp_path / "docs" / "sub").mkdir(parents=True)
    (tmp_path / "secret.txt").write_text("refunds secret")
    (root / "refunds.md").write_text("Filler words. " * 200 + "\n\nRefunds are paid within five days.")
    (root.parent / "shipping.txt").write_text("Parcels ship in two days.")
    (root.parent / "退货.txt").write_bytes("退货需要在七天内申请。".encode("gbk"))
    (root.parent / "link.txt").symlink_to(tmp_path / "secret.txt")
    (root.parent / "up").symlink_to(tmp_path)
    (root.parent / "dangling").symlink_to(tmp_path / "new.txt")
    return root.parent


@pytest.mark.parametrize(
    ("query", "title"),
    [
        ("how many days is a refund paid in", "sub/refunds.md"),
        ('parcel" OR NEAR(* -', "shipping.txt"),
        ("怎么申请退货", "退货.txt"),
    ],
)
def test_search_ranks_passages(folder, query, title):
    found = search_tool(folder).invoke(query)
    assert found[0]["title"] == title and len(found[0]["text"]) <= 1200
    assert "secret" not in json.dumps(found)


def test_search_reads_jsonl_and_names_a_bad_line(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"title": "Oslo", "text": "A cold city."}\n\n{"Text": "A warm city."}\n')
    assert search_tool(path, results=1).invoke("oslo city") == [{"title": "Oslo", "text": "A cold city."}]
    path.write_text('{"text": "a"}\n{"body": "b"}')
    with pytest.raises(AuthorError, match="line 2"):
        search_tool(path)


@pytest.mark.parametrize(
    "path", ["../secret.txt", "sub/../../secret.txt", "link.txt", "up/secret.txt", "dangling", "{}/secret.txt"]
)
def test_nothing_leads_out_of_the_folder(folder, path):
    for use, *more in zip(file_tools(folder), [(), (), ("x",)], strict=True):
        with pytest.raises(PermissionError):
            use(path.format(folder.parent), *more[0])
    assert (folder.parent / "secret.txt").read_text() == "refunds secret" and not (folder.parent / "new.txt").exists()


def test_list_read_and_write(folder):
    list_files, read_file, write_file = file_tools(folder)
    (folder / "hard.txt").hardlink_to(folder.parent / "secret.txt")
    for path in ("new/a.txt", "hard.txt"):
        write_file(path, "你好")
    assert list_files() == ["hard.txt", "shipping.txt", "退货.txt", "new/a.txt", "sub/refunds.md"]
    assert read_file("new/a.txt") == "你好" and (folder.parent / "secret.txt").read_text() == "refunds secret"


def test_writing_needs_approval_whatever_other_policy_is_given(folder):
    model = ScriptedModel([call("write_file", path="a.txt", text="x")])
    agent = build_agent(
        model, file_tools(folder), tool_policy={"write_file": ToolPolicy(timeout=5)}, checkpointer=InMemorySaver()
    )
    assert agent.invoke("go", THREAD)["__interrupt__"] and not (folder / "a.txt").exists()
