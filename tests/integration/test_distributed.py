import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from tables import quick, sensors
from tools import run

from torch_ginar import Forecaster


@pytest.mark.external
def test_two_processes_train_as_one(tmp_path):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    job = Path(__file__).with_name("distributed_job.py")
    run(*launcher, job, tmp_path, environment={"GLOO_SOCKET_IFNAME": "lo"}, timeout=300)

    assert [path.name for path in tmp_path.iterdir()] == ["rank0.ginar"]
    table = sensors(144)
    alone = quick(dtype=torch.float64).fit(table, validation=0)
    together = Forecaster.load(tmp_path / "rank0.ginar")
    pd.testing.assert_frame_equal(together.predict(table), alone.predict(table), rtol=1e-7)
