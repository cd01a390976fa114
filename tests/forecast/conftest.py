import pytest

from torch_ginar.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        returned = main(line.split())
        printed = capsys.readouterr()
        assert returned == status, printed.err
        return printed

    return call
