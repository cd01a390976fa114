"""GinAR(None, ...) on Los-loop's road graph, scored on sensors that it never trained on."""

import own_loop
import protocol
import torch
from published import los_loop
from torch import Tensor

from torch_ginar.forecast.evaluation.scoring import hidden_set
from torch_ginar.models import GinAR
from torch_ginar.nn import SortedEdges

MOST_HIDDEN = 0.5  # of a training window's sensors


def errors_on(
    model: GinAR, series: own_loop.Series, roads: Tensor, sensors: Tensor, silent: Tensor | None
) -> own_loop.Errors:
    """With those sensors alone. Without `silent`, each window hides its own random share."""
    links = roads[sensors][:, sensors].float()
    targets, sources = links.nonzero().T
    edges = SortedEdges(torch.stack([sources, targets]), len(links))

    def errors(starts: Tensor) -> Tensor:
        history, hidden = series.history(starts)[:, :, sensors], silent
        if hidden is None:  # the same ones in each validation
            generator = torch.Generator().manual_seed(int(starts.sum()))
            draws = torch.rand(len(starts), 1, len(links) + 1, generator=generator)
            hidden = draws[..., 1:] < MOST_HIDDEN * draws[..., :1]
        forecast = model(history, ~hidden, edge_index=edges, graph=links[targets, sources])
        return forecast - series.target(starts)[..., sensors]

    return errors


def main() -> None:
    parser = protocol.argument_parser(__doc__)
    parser.add_argument("--steps", type=int, default=2500)
    options = parser.parse_args()
    series, roads = los_loop(options.data)
    everyone = torch.ones(len(roads), dtype=torch.bool)
    unseen = torch.zeros_like(everyone)
    unseen[hidden_set(len(roads), 0.25, options.seed)] = True
    print(f"Test MAE of {int(unseen.sum())} sensors, while they report and while they are silent")
    for label, trained_on in (("without them", ~unseen), ("with them", everyone)):
        torch.manual_seed(options.seed)
        model = GinAR(None, series.horizon, in_channels=3)
        own_loop.train(
            model, errors_on(model, series, roads, trained_on, None), series, options.steps, 16
        )
        tests = (
            errors_on(model, series, roads, everyone, silent) for silent in (~everyone, unseen)
        )
        scores = [series.all_errors(test, "test")[..., unseen].abs().mean() for test in tests]
        print(f"Trained {label}: {scores[0]:.2f}, {scores[1]:.2f}")

    def last_value(starts: Tensor) -> Tensor:
        return series.history(starts)[:, -1:, :, 0] - series.target(starts)

    def neighbours(starts: Tensor) -> Tensor:
        links = (roads * ~unseen).float()
        shares = links / links.sum(1, keepdim=True).clamp_min(1e-9)
        return series.history(starts)[:, -1:, :, 0] @ shares.T - series.target(starts)

    naive = [
        series.all_errors(each, "test")[..., unseen].abs().mean()
        for each in (last_value, neighbours)
    ]
    print(f"Last value; the neighbours' last values: {naive[0]:.2f}, {naive[1]:.2f}")


if __name__ == "__main__":
    main()
