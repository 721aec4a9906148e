import pytest

from tests.files.samples import text


@pytest.fixture
def save(tmp_path):
    """Write rows, text or bytes to a file whose name would trip a reader that expands patterns."""

    def save(content):
        content = text(content) if isinstance(content, list) else content
        path = tmp_path / "table [copy].CSV"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save
