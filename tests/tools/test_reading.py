"""Files open as the text that was saved, or are refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayline.reading import decode, read_plan_file, read_text
from wayline.state.errors import AuthorError
from wayline.tools import file_tools

ANY_TEXT = st.text(
    st.characters(codec="utf-8", exclude_categories=["Cc"], exclude_characters="\ufeff", include_characters="\n\t")
)


@given(ANY_TEXT, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_unicode_file_is_read_as_it_was_saved(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ['task,expected\n"北京, 温度?",3.5\n', "退货需要在七天内申请。", "朱镕基是谁？"])
def test_gbk_is_read(text):
    assert decode(text.encode("gbk")) == text


def test_ascii_that_looks_like_an_escaped_encoding_is_read_as_it_is():
    assert decode(b"~{ab~} +AGE-") == "~{ab~} +AGE-"


def test_line_ends_become_newlines():
    assert decode(b"a\r\nb\rc\n") == "a\nb\nc\n"


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *((text, "cp1252") for text in ("café", "Müller", "São Paulo", "it’s a résumés list")),
        ("task;expected\nWie groß ist München?;310\nWhat does José’s café charge?;3 €\n", "cp1252"),
        ("task,expected\n東京の天気はどうですか,晴れです\n", "cp932"),
        ("task,expected\n台北的天氣怎麼樣,3\n", "big5"),
        ("Какая погода в Москве", "cp1251"),
    ],
)
def test_a_file_in_a_windows_code_page_is_read(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize("data", ["天气".encode("utf-16")[:-1], b"padded\0\0", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"])
def test_damaged_and_binary_files_are_refused(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(AuthorError, match="Save it as UTF-8"):
        read_text(tmp_path / "file")


@pytest.mark.parametrize("line", ["#\u00a0wayline\u00a0approve:\u00a0refund", "# wayline approve：refund "])
def test_a_program_keeps_its_approvals_however_the_comment_was_typed(tmp_path, line):
    (tmp_path / "plan.py").write_text(f'{line}\nanswer = refund("A7")', encoding="utf-8")
    assert list(read_plan_file(tmp_path / "plan.py").approve) == ["refund"]


def test_no_step_is_lost_to_a_no_break_space(tmp_path):
    (tmp_path / "plan.txt").write_text("#E1 = total[A7]\n#E2\u00a0=\u00a0refund[#E1]", encoding="utf-8")
    assert [step.tool for step in read_plan_file(tmp_path / "plan.txt").steps] == ["total", "refund"]


def test_the_file_tool_reads_what_excel_saved(tmp_path):
    (tmp_path / "a.csv").write_bytes("city;price\r\nMünchen;3 €\r\n".encode("cp1252"))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    read_file = file_tools(tmp_path)[1]
    assert read_file("a.csv") == "city;price\nMünchen;3 €\n"
    with pytest.raises(ValueError, match="not a text file"):
        read_file("a.png")
