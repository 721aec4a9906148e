import string
from zlib import crc32

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tightrope as tr
from tightrope.bandit.inputs.words import BUCKETS, code, digest, looks_like_text


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("Translate, TRANSLATED: to 42!", "transl , : to 4 2 !"),
        ("f(x_i)+=1", "f ( x _ i ) + = 1"),
        ("Größe größer", "größe größer"),
        ("写个Python函数", "写 个 写个 python 函 数 函数"),
        ("मुझे बताइए", "मुझे बताइए"),
        ("ok 👍 \ud800", "ok 👍"),
        (" \n", ""),
    ],
    ids=range(7),
)
def test_terms_are_cut_as_stated(text, terms):
    assert digest(text).terms.tolist() == sorted({crc32(term.encode()) % BUCKETS for term in terms.split()})


def test_a_long_text_is_read_at_its_ends():
    words = digest("start " + "a " * 1000 + "middle " + "a " * 10**6 + "end")
    assert words.terms.tolist() == digest("start a end").terms.tolist() and words.length == 2_002_016


def test_a_redacted_text_keeps_its_format_since_logs_hold_it():
    assert tr.redact("How do I bake bread?") == "tr-text-1:28KiFhQAAAABlQCwAjgGSw19EHEW"


@pytest.mark.parametrize(
    "value",
    [
        *("New York", "Rio de Janeiro", "gpt-4o-mini", "3f2b8c1e-9d4a-4c6b-8e2f-7a1b5c9d0e3f", "a.b@example.com", ""),
        *("Mon Jan 4 12:22:35 2027", "+1 212 555 0100", "https://example.com/a/b/c/d?e=f", "São José dos"),
        *("中华人民共和国", "サンフランシスコ", "กรุงเทพมหานคร", "서울특별시 강남구"),
    ],
)
def test_labels_and_ids_do_not_look_like_text(value):
    assert not looks_like_text(value) and not looks_like_text(tr.redact(value))


@pytest.mark.parametrize(
    "value",
    [
        "what is a monad",
        "def f(x):\n\treturn x",
        "请帮我写一个排序函数好吗",
        "今日の天気を教えてください",
        "как мне испечь хлеб",
    ],
)
def test_sentences_and_code_look_like_text(value):
    assert looks_like_text(value) and looks_like_text(tr.redact(value))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text() | st.text(string.ascii_letters + "-_", max_size=40).map("tr-text-1:".__add__))
def test_any_string_is_read_as_its_redacted_form_is(text):
    redacted = tr.redact(text)
    np.testing.assert_equal(tuple(digest(redacted)), tuple(digest(text)))
    assert code(redacted) == code(text) and tr.redact(redacted) == redacted
    assert (digest(text).terms < BUCKETS).all()


def test_the_most_varied_text_can_be_redacted():
    text = "".join(map(chr, range(0x4E00, 0x6E00)))
    assert code(tr.redact(text)) == code(text) and len(tr.redact(text)) < 11_000


def test_only_text_can_be_redacted():
    with pytest.raises(TypeError, match="only text"):
        tr.redact(None)
