"""Categorical covariates, and static features."""

import numpy as np
import pandas as pd
import pytest
from tables import quick, sensors

from torch_ginar import Forecaster, read_table
from torch_ginar.cli import main
from torch_ginar.data.static_features import read_static_features, standardised_features

EFFECTS = {"sun": 0, "rain": -20, "snow": 20}
TABLE = sensors(404, 3)
WEATHER = pd.DataFrame(
    {"weather": np.random.default_rng(0).choice([*EFFECTS], len(TABLE))}, TABLE.index
)
TABLE = TABLE.add(WEATHER["weather"].map(EFFECTS), axis=0)[:400]
INDICATORS = pd.get_dummies(WEATHER, prefix_sep="=", dtype=float)


@pytest.fixture(scope="module")
def fitted():
    return quick(epochs=12, channels=4, layers=1).fit(TABLE, future_covariates=WEATHER)


def throughout_the_horizon(category):
    weather = WEATHER.copy()
    weather.iloc[-4:] = category
    return weather


def test_each_category_gets_its_own_effect(fitted):
    forecasts = {
        name: fitted.predict(TABLE, future_covariates=throughout_the_horizon(name)).mean(axis=None)
        for name in EFFECTS
    }
    effects = {name: level - forecasts["sun"] for name, level in forecasts.items()}
    assert effects == pytest.approx(EFFECTS, abs=5)


SPELLINGS = {
    "the category type": WEATHER.astype("category"),
    "another case, and blanks": WEATHER.map(lambda word: f" {word.upper()}"),
    "a column of times": WEATHER.reset_index(),
    "indicators": INDICATORS,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_other_spellings_give_the_same_forecast(fitted, name):
    expected = fitted.predict(TABLE, future_covariates=WEATHER)
    assert fitted.predict(TABLE, future_covariates=SPELLINGS[name]).equals(expected)


@pytest.mark.parametrize("category", ["rain", None])
def test_a_category_that_a_later_frame_lacks_is_not_missing(fitted, category):
    later = WEATHER[-16:].assign(weather=category)
    indicators = 0 * INDICATORS[-16:]
    indicators["weather=rain"] = float(category == "rain")
    expected = fitted.predict(TABLE, future_covariates=indicators)
    assert fitted.predict(TABLE, future_covariates=later).equals(expected)


def test_a_new_category_is_named_and_counts_as_none(fitted):
    with pytest.warns(UserWarning, match="weather=hail"):
        found = fitted.predict(TABLE, future_covariates=throughout_the_horizon("hail"))
    assert found.equals(fitted.predict(TABLE, future_covariates=throughout_the_horizon(None)))


def test_each_variable_may_have_its_own_in_a_long_frame_or_under_two_levels():
    wide = pd.concat({name: WEATHER["weather"].shift(i) for i, name in enumerate(TABLE)}, axis=1)
    wide["s0"] = "sun"
    long = wide.rename_axis(columns="sensor").melt(value_name="sky", ignore_index=False)
    found = [
        quick(epochs=1).fit(TABLE, past_covariates=each).predict(TABLE, past_covariates=each)
        for each in (pd.concat({"sky": wide}, axis=1), long.reset_index())
    ]
    pd.testing.assert_frame_equal(*found)


def test_too_many_categories_are_refused():
    names = pd.DataFrame({"event": [f"event {i}" for i in range(len(TABLE))]}, TABLE.index)
    with pytest.raises(ValueError, match="past_covariates: column 'event' has 400 categories"):
        quick().fit(TABLE, past_covariates=names)


ROADS = pd.DataFrame({"lanes": [2, 4, None], "kind": ["city", "ring", "city"]}, TABLE.columns)


def test_static_features_let_alike_variables_share_what_is_learned():
    """Each variable is seen in so few windows that it learns little by itself."""
    random, kinds = np.random.default_rng(0), np.resize(["up", "down"], 60)
    pulses = pd.DataFrame({"pulse": random.normal(size=60)})
    table = pd.DataFrame(pulses.to_numpy() * np.where(kinds == "up", 1, -1)).add_prefix("s")
    table += 0.5 * random.normal(size=table.shape)

    def error(**options):
        model = quick(input_len=1, horizon=1, epochs=12, channels=4, layers=1, **options)
        model.fit(table[:30], validation=0, future_covariates=pulses)
        return model.evaluate(table, 1, future_covariates=pulses).by_variable["MAE"].mean()

    assert error(static_features=pd.Series(kinds, table.columns, name="kind")) < 0.95 * error()


def test_static_features_are_matched_by_name_saved_and_grown(tmp_path):
    fitted = quick(epochs=1, static_features=ROADS).fit(TABLE)
    assert "'lanes', 'kind=city', 'kind=ring'" in fitted.summary()
    shuffled = ROADS[::-1].reset_index(names="road")
    assert (
        quick(epochs=1, static_features=shuffled)
        .fit(TABLE)
        .predict(TABLE)
        .equals(fitted.predict(TABLE))
    )
    fitted.save(tmp_path / "model")
    loaded = Forecaster.load(tmp_path / "model", progress=False)
    assert loaded.predict(TABLE).equals(fitted.predict(TABLE))
    pd.testing.assert_frame_equal(
        loaded.fit(TABLE).predict(TABLE), fitted.predict(TABLE), rtol=1e-3
    )
    assert loaded.update(sensors(440, 4), add_variables=True).predict(sensors(440, 4)).shape[1] == 4


@pytest.mark.parametrize("name", ["elevation", "Latitude", "region_code", "price index"])
def test_a_static_feature_whose_name_sounds_like_a_label_is_kept(name, tmp_path):
    features = pd.DataFrame({"lanes": [2.0, 4, 3], name: [120.0, 7, 35]}, TABLE.columns)
    features.reset_index(names="sensor_id").to_csv(tmp_path / "roads.csv")
    found = read_static_features(tmp_path / "roads.csv", TABLE.columns)
    assert found.to_dict() == features.to_dict()


@pytest.mark.parametrize("groups", ["Road,Size,,", "Road,Size,Size,Kind"])
def test_static_features_under_a_header_of_two_rows(groups, tmp_path):
    path, rows = tmp_path / "roads.csv", "a,2,7.5,Forêt\nb,4,9,FORE\u0302T\n"
    path.write_text(f"{groups}\nroad,lanes,width,kind\n{rows}", "utf-8")
    found = read_static_features(path, pd.Index(["a", "b"])).to_dict("list")
    assert found == {"lanes": [2, 4], "width": [7.5, 9], "kind=forêt": [1, 1]}
    path.write_text(f"{groups}\n{rows}", "utf-8")
    with pytest.raises(ValueError, match="each column a name of its own"):
        read_static_features(path, pd.Index(["a", "b"]))


def test_a_column_of_ids_names_the_static_features_before_the_count_of_the_rows():
    features = pd.DataFrame({"id": [2, 0, 1], "lanes": [3, 1, 2]})
    found = standardised_features(features, pd.RangeIndex(3))
    assert found.to_dict("list") == {"lanes": pytest.approx([-(1.5**0.5), 0, 1.5**0.5])}


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (ROADS[:2], "static_features: it has no row for 's2'"),
        (pd.concat([ROADS, ROADS[:1]]), "more than one row for 's0'"),
        (ROADS.to_numpy(), "static_features must be a DataFrame"),
    ],
)
def test_mistakes_in_static_features_are_named(features, message):
    with pytest.raises((TypeError, ValueError), match=message):
        quick(static_features=features).fit(TABLE)


def test_the_command_line_reads_both_from_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv")
    WEATHER.to_csv("weather.csv", sep=";")
    ROADS.rename_axis("road").to_csv("roads.csv")
    files = ["table.csv", "--future-covariates", "weather.csv"]
    fit = ["fit", *files, "--out", "model", "--static-features", "roads.csv"]
    assert main([*fit, "--input-len", "12", "--horizon", "4", "--epochs", "1"]) == 0
    assert main(["forecast", "model", *files, "--out", "forecast.csv"]) == 0
    expected = quick(epochs=1, static_features=ROADS).fit(TABLE, future_covariates=WEATHER)
    expected = expected.predict(TABLE, future_covariates=WEATHER)
    assert read_table("forecast.csv").to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-4)
    assert main([*fit, "--resume"]) == 0
    ROADS.assign(lanes=[1, 1, 9]).rename_axis("road").to_csv("roads.csv")
    assert main([*fit, "--resume"]) != 0
    assert "the static features" in capsys.readouterr().err
