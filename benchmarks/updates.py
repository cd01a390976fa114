"""Fourteen daily updates on AQI-36: each day is forecast before the model learns from it."""

import copy

import protocol

from torch_ginar import Forecaster, read_table

DAYS = 14


def main() -> None:
    arguments = protocol.argument_parser(__doc__).parse_args()
    readings = read_table(arguments.data / "aqi36.csv")
    training_end, test_start = protocol.split_rows(readings)
    fixed = Forecaster("ginar", 24, 6, seed=arguments.seed)
    protocol.fit(fixed, readings, training_end, test_start)
    updated, totals, taken = copy.deepcopy(fixed), [0.0, 0.0], 0
    for first in range(test_start, test_start + 24 * DAYS, 24):
        for which, model in enumerate((fixed, updated)):
            errors = protocol.model_errors(model, model.windows(readings[: first + 29]), first)
            totals[which] += errors.abs().nanmean().item() / DAYS
        outcome = updated.update(readings[: first + 24]).last_update
        taken += outcome is not None and outcome.has_new_weights
    print(f"Mean daily MAE: {totals[0]:.2f} fixed, {totals[1]:.2f} updated; {taken} updates taken")
    rest = test_start + 24 * DAYS
    for name, model in (("fixed", fixed), ("updated", updated)):
        errors = protocol.model_errors(model, model.windows(readings), rest)
        print(f"MAE on the rows after them, {name}: {errors.abs().nanmean():.2f}")


if __name__ == "__main__":
    main()
