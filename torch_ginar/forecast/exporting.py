"""A fitted pipeline as one ONNX file of standard operators."""

import copy
import importlib.util
import json
import logging
import warnings

import torch

from .._files import AnyPath, replace_file
from ..data.names import label
from ..data.zones import zone_name
from .pipeline.covariates import KINDS
from .pipeline.pipeline import Pipeline
from .pipeline.quantiles import ends_of
from .training.fitted import Fitted

OPSET = 18


def export(fitted: Fitted, path: AnyPath, level: float) -> None:
    if importlib.util.find_spec("onnxscript") is None:
        raise RuntimeError("export needs onnxscript: pip install 'onnxscript>=0.5'")
    levels, fitted = ends_of(level), copy.deepcopy(fitted)
    fitted.network.to("cpu", torch.float32).requires_grad_(False)
    input_len, window = fitted.history_len, fitted.history_len + fitted.horizon
    inputs = {
        "history": torch.zeros(2, input_len, len(fitted.columns), dtype=torch.float64),
        "times": torch.zeros(2, window, dtype=torch.int64),
    }
    notes = {"columns": [*map(label, fitted.columns)], "level": level, "input_len": input_len}
    for kind, count in zip(KINDS, (input_len, window), strict=True):
        if kind in fitted.covariates:
            columns = fitted.covariates[kind].columns
            inputs[kind] = torch.zeros(2, count, len(columns), dtype=torch.float64)
            notes[kind] = [*map(label, columns)]
    zone = getattr(fitted.recent.index, "tz", None)
    notes |= {"horizon": fitted.horizon, "timezone": zone and zone_name(zone)}
    shapes = torch.export.ShapesCollection()
    batch = torch.export.Dim("batch")
    rows = torch.export.Dim("rows", min=fitted.input_len)
    for tensor in inputs.values():
        length = rows if tensor.shape[1] == input_len else rows + fitted.horizon
        shapes[tensor] = {0: batch, 1: length} if fitted.network.has_long_history else {0: batch}
    logger = logging.getLogger("torch.onnx")
    verbosity = logger.level
    with warnings.catch_warnings():  # the exporter remarks on its own internals
        warnings.simplefilter("ignore")
        logger.setLevel(logging.ERROR)
        try:
            pipeline = Pipeline(fitted.network, levels)
            program = torch.onnx.export(
                pipeline,
                tuple(inputs.values()),
                input_names=list(inputs),
                output_names=["forecast", "lower", "upper"][: 3 if fitted.has_intervals else 1],
                dynamic_shapes=shapes.dynamic_shapes(pipeline, tuple(inputs.values())),
                opset_version=OPSET,
                verbose=False,
            )
        finally:
            logger.setLevel(verbosity)
    assert program is not None
    program.model.metadata_props.update({name: json.dumps(value) for name, value in notes.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # they hold this machine's paths
    replace_file(path, program.model_proto.SerializeToString())
