"""GinAR on AQI-36, with its real gaps and no graph given."""

import pandas as pd
import protocol

from torch_ginar import Forecaster, read_table
from torch_ginar.forecast.report.scoring import hidden_set, last_value


def main() -> None:
    arguments = protocol.argument_parser(__doc__).parse_args()
    readings = read_table(arguments.data / "aqi36.csv")
    training_end, test_start = protocol.split_rows(readings)
    forecaster = Forecaster("ginar", 24, 6, seed=arguments.seed)
    protocol.fit(forecaster, readings, training_end, test_start)
    table = {}
    for share in (0, 0.5, 0.9):
        windows = forecaster.windows(readings)
        windows.hide(hidden_set(readings.shape[1], share, 0))
        naive = protocol.errors(
            windows, test_start, lambda batch, _: last_value(forecaster.fitted, batch)
        )
        table[f"{share:.0%} hidden"] = {
            "GinAR": protocol.model_errors(forecaster, windows, test_start).abs().nanmean().item(),
            "Last value": naive.abs().nanmean().item(),
        }
    print(f"Test MAE\n{pd.DataFrame(table).round(2).to_string()}")


if __name__ == "__main__":
    main()
