"""The Forecaster on edges, and with long histories."""

import numpy as np
import pandas as pd
import pytest
import torch
from tools import ROOT

from torch_ginar import Forecaster
from torch_ginar.cli import main

SMALL = {"input_len": 4, "horizon": 2, "epochs": 1, "channels": 4, "progress": False}
each_model = pytest.mark.parametrize("options", [{}, {"model": "scnn", "cycle": 2}], ids=str)


def twins(pairs, rows=40):
    """Columns k and k + pairs move together."""
    random = np.random.default_rng(0)
    values = np.tile(random.normal(size=(rows, pairs)), 2)
    return pd.DataFrame(values + 0.05 * random.normal(size=values.shape)).add_prefix("s")


@each_model
def test_edges_come_from_correlation_and_survive_the_whole_life(options, tmp_path):
    table = twins(4)
    model = Forecaster(neighbours=1, **SMALL, **options).fit(table.iloc[:34])
    assert model.model.layers[0].edge_index.tolist() == [[4, 5, 6, 7, 0, 1, 2, 3], [*range(8)]]
    model.save(tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model", progress=False)
    assert loaded.config.neighbours == 1
    pd.testing.assert_frame_equal(loaded.predict(table), model.predict(table))
    assert loaded.evaluate(table, hide=0.5).windows == 5
    assert loaded.update(table).predict(table).notna().all(axis=None)


@each_model
def test_a_given_graph_keeps_the_strongest_of_each_row(options):
    table = twins(2)
    graph = [[0, 1, 3, 2], [0, 0, 0, 0], [5, 0, 0, 0], [1, 2, 3, 0]]
    shuffled = pd.DataFrame(graph, table.columns, table.columns).iloc[::-1, ::-1]
    model = Forecaster(adjacency=shuffled, neighbours=2, **SMALL, **options).fit(table).model
    assert model.layers[0].edge_index.tolist() == [[2, 3, 0, 2, 1], [0, 0, 2, 3, 3]]


@pytest.mark.parametrize(
    ("pairs", "options", "on_edges", "batch_size"),
    [
        (250, {}, False, 16),
        (1000, {}, True, 4),
        (1000, {"batch_size": 7}, True, 7),
        (300, {"neighbours": "all"}, False, 16),
        (300, {"neighbours": None}, False, 16),
    ],
)
def test_the_size_chooses_edges_and_the_batch(pairs, options, on_edges, batch_size):
    model = Forecaster(**SMALL, **options).fit(twins(pairs, 12))
    assert (model.model.is_on_edges, model.config.settings.batch_size) == (on_edges, batch_size)


def test_a_dense_model_past_its_limit_is_refused():
    with pytest.raises(ValueError, match="5,002 variables; the limit is 5,000 with neighbours"):
        Forecaster(neighbours="all").fit(twins(2501))


@pytest.mark.parametrize("neighbours", [0, 2.5, True, "some"])
def test_bad_neighbours_are_named(neighbours):
    with pytest.raises((ValueError, TypeError), match="neighbours must be"):
        Forecaster(neighbours=neighbours)


def test_constant_series_need_no_edge():
    table = pd.DataFrame(np.ones((20, 3)))
    forecast = Forecaster(neighbours=2, **SMALL).fit(table).predict(table)
    assert forecast.notna().all(axis=None)


@pytest.mark.parametrize(
    ("options", "patch"),
    [({"input_len": 24}, 1), ({"input_len": 50}, 5), ({"input_len": 50, "patch": 2}, 2)],
)
def test_a_long_history_is_folded(options, patch):
    assert Forecaster(**SMALL | options).fit(twins(2, 70)).model.patch == patch


def test_the_command_line(tmp_path, capsys):
    twins(3).to_csv(tmp_path / "table.csv", index=False)
    places = pd.DataFrame({"name": twins(3).columns, "x": [0.0, 1, 10, 11, 20, 21]})
    places.to_csv(tmp_path / "places.csv", index=False)
    fit = ["fit", str(tmp_path / "table.csv"), "--out", str(tmp_path / "model"), "--epochs", "1"]
    graph = ["--coordinates", str(tmp_path / "places.csv")]
    assert main([*fit, *graph, "--neighbours", "1", "--patch", "3", "--quiet"]) == 0
    model = Forecaster.load(tmp_path / "model").model
    assert (model.patch, model.layers[0].edge_index[0].tolist()) == (3, [1, 0, 3, 2, 5, 4])
    assert main([*fit, "--neighbours", "0"]) == 1
    assert "neighbours must be at least 1" in capsys.readouterr().err


def test_the_version_2_file_gives_its_recorded_forecast():
    model = Forecaster.load(ROOT / "tests" / "data" / "forecaster-v2.ginar")
    history = pd.DataFrame(np.sin(np.arange(16.0)).reshape(4, 4)).add_prefix("s")
    recorded = torch.tensor(
        [[64.66574, 67.1608, 59.18117, 57.05664], [65.13302, 68.26099, 59.20667, 57.71042]]
    )
    scaling = model.fitted.network.scaling

    def as_released(rows):
        inputs = (torch.tensor(rows.to_numpy()) - scaling.mean) / scaling.spread
        return scaling.mean + scaling.spread * model.model(inputs.float()[None, ..., None])[0]

    # The recorded history lies so far out that `predict` takes it for an excursion.
    torch.testing.assert_close(as_released(history).float(), recorded, rtol=0, atol=1e-4)
    usual = history + 60
    torch.testing.assert_close(torch.tensor(model.predict(usual).to_numpy()), as_released(usual))
