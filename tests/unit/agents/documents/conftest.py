import pytest

from turnlog.agents.documents.files import FileReader
from turnlog.agents.documents.model import Layout


@pytest.fixture
def read(tmp_path):
    def read(name, content, **layout):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(FileReader(tmp_path / name, Layout(**layout)))

    return read
