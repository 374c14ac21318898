"""Files open as the text that was saved, or are refused."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wayline.reading import decode, read_text
from wayline.state.errors import AuthorError

ANY_TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))


@given(ANY_TEXT, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_any_unicode_file_is_read_as_it_was_saved(text, encoding):
    assert decode(text.encode(encoding)) == text


def test_line_ends_become_newlines():
    assert decode(b"a\r\nb\rc\n") == "a\nb\nc\n"


@pytest.mark.parametrize(
    "data",
    [
        *(text.encode("cp1252") for text in ("café", "Müller", "São Paulo", "it’s a résumés list")),
        "東京の天気はどうですか".encode("shift_jis"),
        "task,expected\n天气,3\n".encode("gbk"),
        b"padded\0\0",
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR",
    ],
)
def test_other_encodings_and_binary_files_are_refused(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(AuthorError, match="Save it as UTF-8"):
        read_text(tmp_path / "file")
