import contextlib
import os
import re
import zipfile

import pytest
import torch
from broken_files import BROKEN, smallest_checkpoint
from modules import MODULES, inputs
from tools import ROOT
from torch.utils.serialization import config

import torch_ginar


@pytest.mark.parametrize("name", ["GinAR", "SCNN"])
def test_round_trip(tmp_path, name):
    model, arguments = MODULES[name](), inputs(name)
    torch_ginar.save(model, tmp_path / "model")
    loaded = torch_ginar.load(tmp_path / "model")
    assert torch.equal(loaded(*arguments), model(*arguments))
    assert all(parameter.requires_grad for parameter in loaded.parameters())


@pytest.mark.parametrize("fault", BROKEN)
def test_broken_files_are_explained(tmp_path, fault):
    spoil, message = BROKEN[fault]
    torch_ginar.save(MODULES["GinAR"](), tmp_path / "model")
    spoil(tmp_path / "model")
    with pytest.raises(torch_ginar.CheckpointError, match=re.escape(message)):
        torch_ginar.load(tmp_path / "model")
    assert not (tmp_path / "code-ran").exists()


def test_a_flipped_bit_is_noticed(tmp_path):
    model = MODULES["GinAR"]()
    torch_ginar.save(model, tmp_path / "model")
    content = bytearray((tmp_path / "model").read_bytes())
    content[content.index(model.embedding.detach().numpy().tobytes())] ^= 1
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(torch_ginar.CheckpointError, match="checksum"):
        torch_ginar.load(tmp_path / "model")


def test_a_flipped_bit_in_the_list_of_contents_is_refused_or_harmless(tmp_path):
    expected = smallest_checkpoint(tmp_path / "model").state_dict()
    good = (tmp_path / "model").read_bytes()
    entry = good.rindex(b"archive/data/1P") - 46
    for place in [*range(entry, entry + 60), *range(len(good) - 98, len(good))]:
        for bit in (0, 4, 7):
            bad = bytearray(good)
            bad[place] ^= 1 << bit
            (tmp_path / "bad").write_bytes(bad)
            with contextlib.suppress(torch_ginar.CheckpointError):
                found = torch_ginar.load(tmp_path / "bad").state_dict()
                torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_torchs_settings_for_saving_and_loading_change_nothing(tmp_path):
    with config.patch({"save.compute_crc32": False, "load.mmap": True}):
        model = smallest_checkpoint(tmp_path / "model")
        torch.save(torch.load(tmp_path / "model"), tmp_path / "unchecked")
        for name in ("model", "unchecked"):
            assert torch_ginar.load(tmp_path / name).embedding.equal(model.embedding)
    assert zipfile.ZipFile(tmp_path / "model").testzip() is None


def test_saving_keeps_the_mode_and_writes_into_a_pipe(tmp_path):
    (tmp_path / "model").touch(0o600)
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    for name in ("model", "pipe"):
        smallest_checkpoint(tmp_path / name)
    assert (tmp_path / "model").stat().st_mode & 0o777 == 0o600
    assert os.read(reader, 2) == b"PK"
    os.close(reader)


def test_a_failed_save_leaves_the_earlier_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        torch_ginar.save(MODULES["GinAR"](), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_the_version_1_file_gives_its_recorded_forecast():
    model = torch_ginar.load(ROOT / "tests" / "data" / "scnn-v1.ginar")
    forecast = model(torch.arange(24.0).sin().view(1, 8, 3))
    recorded = torch.tensor([[0.23501, 0.12723, 0.84749], [-0.22422, -0.12388, -0.82974]])
    torch.testing.assert_close(forecast[0], recorded, rtol=0, atol=1e-4)
