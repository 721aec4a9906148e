import runpy
from pathlib import Path

import pytest


def test_a_real_embedding_tells_prompts_apart_by_their_meaning(capsys):
    pytest.importorskip("onnxruntime", reason="needs `make peers`, and downloads a model")
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "embedding.py"), run_name="__main__")
    algebra, cooking = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert algebra > 0.3 > 0.15 > cooking
