import runpy
from pathlib import Path

import pytest


def test_a_real_embedding_routes_prompts_by_their_meaning(capsys):
    pytest.importorskip("onnxruntime", reason="needs `make peers`, and downloads a model")
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "embedding.py"), run_name="__main__")
    assert capsys.readouterr().out == "Prove this algebra theorem: large\nA recipe for apple pie: small\n"
