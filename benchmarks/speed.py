"""`torch-ginar bench`, with every workload on the CPU as its default."""

from torch_ginar.bench import command, measure, options
from torch_ginar.bench.command import tasks
from torch_ginar.bench.workloads import WORKLOADS

__all__ = ["WORKLOADS", "main", "measure", "parse_arguments", "tasks"]


def parse_arguments(arguments: list[str] | None) -> options.Options:
    return options.parse(arguments, whole_suite=True)


def main(arguments: list[str] | None = None) -> None:
    if status := command.run(parse_arguments(arguments)):
        raise SystemExit(status)


if __name__ == "__main__":
    main()
