import codecs
import gzip

import numpy as np
import pytest

from tightrope.files.formats import letor
from tightrope.files.formats.letor import read_letor

TEXT = b"2 qid:10 1:0.5 2:7 3:-1e3 #docid = GX0-1 inc = 1\n0 qid:10 1:1 2:0 3:0 \n1 qid:7 1:0 2:0.25 3:4\n"
SPARSE = b"2 qid:10 1:0.5 2:7 3:-1000\n0 qid:10 1:1\n1 qid:7 2:0.25 3:4"


@pytest.fixture(params=[1, 2**21], ids=["a line at a time", "at once"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(letor, "_CHUNK", request.param)

    def read(content):
        (tmp_path / "ranks.txt").write_bytes(content)
        return read_letor(tmp_path / "ranks.txt")

    return read


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        SPARSE,
        gzip.compress(TEXT, mtime=0),
        codecs.BOM_UTF8 + TEXT.replace(b"\n", b"\r\n"),
        b"# caf\xe9\n\n" + TEXT.replace(b" ", b"\t") + b"\n\n",
    ],
    ids=["plain", "sparse", "gzip", "Windows", "comments and tabs"],
)
def test_each_form_gives_the_same_documents(read, content):
    relevance, queries, features = read(content)
    assert (relevance.tolist(), queries.tolist()) == ([2, 0, 1], [10, 10, 7])
    assert features.tolist() == [[0.5, 7, -1000], [1, 0, 0], [0, 0.25, 4]] and features.dtype == np.float32


def test_a_later_line_may_have_more_features(read):
    assert read(b"0 qid:1 1:5\n0 qid:1 1:6\n0 qid:1 3:7\n").features.tolist() == [[5, 0, 0], [6, 0, 0], [0, 0, 7]]


@pytest.mark.parametrize(
    "line",
    [b"1 1:2", b"a,b,c", b"1 qid:1 1:nan", b"1 qid:1 2:1 1:1", b"-1 qid:1 1:1", b"1 qid:1 999999999:1", b"1 qid:1 2"],
)
def test_a_bad_line_is_named(read, line):
    with pytest.raises(ValueError, match=f"ranks.txt, line 4: .* found {line.decode()!r}"):
        read(TEXT + line + b"\n" + TEXT)


@pytest.mark.parametrize(
    ("content", "cause"), [(b"\n", "no documents"), (gzip.compress(TEXT, mtime=0)[:-12], "cut short")]
)
def test_a_bad_file_is_named(read, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content)
