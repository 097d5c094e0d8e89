import gzip
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfwatch.errors import InputError
from perfwatch.textfile import decode_text, peek_text, read_text

TEXT = 'name = "größe\x1e"\nsecond line\n'


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_every_encoding_gives_the_same_text(tmp_path, encoding, line_end, pack):
    (tmp_path / "f").write_bytes(pack(TEXT.replace("\n", line_end).encode(encoding)))
    assert read_text(tmp_path / "f") == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "cannot be read"),
        (b"ptrt\0\0\0\1", "is not text"),
        (TEXT.encode("utf-16")[:-1], "cut off"),
        (gzip.compress(TEXT.encode())[:-9], "gzip is cut off"),
        (b"x" * 101, "too large"),
        (gzip.compress(b"x" * 101), "too large"),
    ],
    ids=["absent", "binary", "cut UTF-16", "cut gzip", "large", "large unpacked"],
)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, cause):
    if content:
        (tmp_path / "named").write_bytes(content)
    with pytest.raises(InputError, match=f"named: .*{cause}"):
        read_text(tmp_path / "named", max_bytes=100)


def test_a_gzip_bomb_is_refused_in_little_memory(tmp_path):
    (tmp_path / "bomb").write_bytes(gzip.compress(b" " * 2**23) * 30)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="too large"):
            read_text(tmp_path / "bomb")
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_valid_utf8_is_never_misread(text):
    assert decode_text(text.encode(), "f") == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("text", ["a", "ab", '{"Name": "卷积"}', "# 卷积\n"])
def test_short_files_without_a_mark(encoding, text):
    assert decode_text(text.encode(encoding), "f") == text


def test_a_windows_code_page_is_refused_with_its_line_and_the_way_out():
    with pytest.raises(InputError, match=r"f: .*UTF-8, at line 2\. Save it as UTF-8"):
        decode_text("series\ncafé\n".encode("cp1252"), "f")


@pytest.mark.parametrize("dtype", ["<f4", ">f4", "<f2", "<i4", "<i8"])
def test_a_raw_tensor_is_not_taken_for_wide_text(tmp_path, dtype):
    values = np.random.default_rng(0).normal(size=1000)
    np.concatenate([[1], values]).astype(dtype).tofile(tmp_path / "input.bin")
    assert peek_text(tmp_path / "input.bin") is None


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_is_read_up_to_the_limit(pack):
    def through_a_pipe(size):
        reader, writer = os.pipe()
        with open(reader, "rb"):
            os.write(writer, pack(b"x" * size))
            os.close(writer)
            return read_text(Path(f"/dev/fd/{reader}"), max_bytes=100)

    assert through_a_pipe(100) == "x" * 100
    with pytest.raises(InputError, match="too large"):
        through_a_pipe(101)
