"""Env files, as people write them."""

import os

import pytest

from onward.core.env_files import read_env_file, read_secret


def read(tmp_path, content, **inherited):
    (file := tmp_path / ".env").write_bytes(content.encode() if type(content) is str else content)
    return read_env_file(str(file), inherited)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("A=1\r\nB=2\r\n", {"A": "1", "B": "2"}),
        ("\ufeffexport A = one two  # why\n\n  # B=2\nC", {"A": "one two"}),
        ("A=x#y\nB=#z\nC= # nothing\nD=", {"A": "x#y", "B": "#z", "C": "", "D": ""}),
        ('A="a\\n\\"b\\" # c\\d" # e', {"A": 'a\n"b" # c\\d'}),
        ("A='a\\n\\'b'\nB='one\r\ntwo'", {"A": "a\\n'b", "B": "one\ntwo"}),
        ("A=1\nA=${A}2\nB=${HOME}/$A${NONE:-3}", {"A": "12", "B": "/home/ann/$A3"}),
        ("URL=db://u:p@h/d?a=b&c=é\nexport=1", {"URL": "db://u:p@h/d?a=b&c=é", "export": "1"}),
    ],
)
def test_what_a_file_sets(tmp_path, text, values):
    assert read(tmp_path, text, HOME="/home/ann") == values


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ('A="1\n2"\n\nB="hunter2', "line 4 is not NAME=value"),
        ("A: hunter2", "line 1 is not NAME=value"),
        ("A=1\nB=${hunter2}/x", "line 2 has a .* that is not set"),
        ("A=hunter2".encode("utf-16"), "save it as UTF-8"),
        ("A=hunter2\n" + "A=${A}${A}\n" * 60, "over the limit"),
        (b"#" * (2 << 20), "over the limit"),
    ],
    ids=["quote", "colon", "unset", "utf-16", "doubling", "large"],
)
def test_a_file_that_is_refused_is_not_quoted(tmp_path, content, why):
    with pytest.raises(ValueError, match=why) as refusal:
        read(tmp_path, content)
    assert "hunter2" not in str(refusal.value)


def test_a_pipe_is_not_waited_for(tmp_path):
    os.mkfifo(pipe := str(tmp_path / "pipe"))
    with pytest.raises(ValueError, match="not a plain file"):
        read_env_file(pipe, {})


@pytest.mark.parametrize("end", ["", "\n", "\r\n"])
def test_a_secret_loses_only_its_last_line_end(tmp_path, end):
    (file := tmp_path / "KEY").write_bytes(f" a\nb {end}".encode())
    assert read_secret(str(file)) == " a\nb "
