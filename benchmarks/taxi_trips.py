"""GinAR with default settings, and so on edges, on 900 series of hourly taxi trips."""

import pandas as pd
import protocol

from torch_ginar import Forecaster


def main() -> None:
    arguments = protocol.argument_parser(__doc__).parse_args()
    trips = pd.read_csv(arguments.data / "taxi_trips.csv", index_col=0, parse_dates=True)
    forecaster = Forecaster(seed=arguments.seed)
    protocol.fit(forecaster, trips, *protocol.split_rows(trips))
    for share in (0, 0.5):
        print(forecaster.evaluate(trips, hide=share))


if __name__ == "__main__":
    main()
