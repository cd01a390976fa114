"""What the weather gains for PM2.5 at three Beijing stations, 24 hours to the next 12."""

import protocol

from torch_ginar import Forecaster, read_table

WEATHER = ["TEMP", "PRES", "DEWP", "RAIN", "WSPM"]


def main() -> None:
    arguments = protocol.argument_parser(__doc__).parse_args()
    files = sorted((arguments.data / "beijing").glob("*.csv.gz"))
    readings, weather = read_table(files, field="PM2.5"), read_table(files, field=WEATHER)
    training_end, test_start = protocol.split_rows(readings)
    for given in ({}, {"past_covariates": weather}, {"future_covariates": weather}):
        forecaster = Forecaster("ginar", 24, 12, seed=arguments.seed)
        protocol.fit(forecaster, readings, training_end, test_start, **given)
        errors = protocol.model_errors(
            forecaster, forecaster.windows(readings, None, **given), test_start
        )
        print(f"{next(iter(given), 'no covariates')}: test MAE {errors.abs().nanmean():.2f}")


if __name__ == "__main__":
    main()
