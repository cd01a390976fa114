"""Exchange rates and stock prices, five steps ahead, against the last value."""

import protocol

from torch_ginar import Forecaster, read_table


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument("--model", choices=["ginar", "scnn"], default="ginar")
    arguments = parser.parse_args()
    for name in ("eurofxref-hist.csv", "stock_prices.csv"):
        prices = read_table(arguments.data / name)
        forecaster = Forecaster(arguments.model, horizon=5, seed=arguments.seed)
        protocol.fit(forecaster, prices, *protocol.split_rows(prices))
        ratio = forecaster.evaluate(prices).relative["observed", "last value"]
        print(f"{name}: {ratio:.4f} times the last value's MAE, averaged over the series")


if __name__ == "__main__":
    main()
