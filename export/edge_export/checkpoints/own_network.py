"""A user's own PyTorch network, from a torch.export file or from an import path plus weights."""

import importlib
import importlib.util
import logging
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch.export.passes import move_to_device_pass

from edge_export.checkpoints.restricted import load_checkpoint
from edge_export.source import ExportError, first_line

_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "weights")
_WRAPPER_PREFIXES = ("module.", "_orig_mod.", "model.")  # DataParallel, torch.compile, Lightning


class Network(NamedTuple):
    module: torch.nn.Module
    channels: int | None
    size: tuple[int, int] | None
    """Height and width, where the file fixes them."""
    origin: dict[str, str]


def load_program(path: Path) -> Network:
    logging.getLogger("torch.export").setLevel(logging.ERROR)
    try:
        with path.open("rb") as file:
            program = move_to_device_pass(torch.export.load(file), "cpu")
    except Exception as error:  # a damaged archive can raise anything
        raise ExportError(
            f"{path} cannot be read as a torch.export file by PyTorch {torch.__version__}: {first_line(error)}"
        ) from error
    if any(map(_is_in_training_mode, program.graph.nodes)):
        raise ExportError(f"{path} was saved in training mode; call model.eval() before torch.export.export")
    inputs = [node for node in program.graph.nodes if node.name in program.graph_signature.user_inputs]
    shapes = [list(getattr(node.meta.get("val"), "shape", ())) for node in inputs]
    if [len(shape) for shape in shapes] != [4]:
        raise ExportError(f"{path} takes inputs of shapes {shapes}; expected one image batch, Nx{{1,3}}xHxW")
    batch, channels, height, width = (side if isinstance(side, int) else None for side in shapes[0])
    if batch not in (None, 1):
        raise ExportError(f"{path} is fixed to batches of {batch}; export it with an example batch of 1")
    return Network(program.module(check_guards=False), channels, (height, width) if height and width else None, {})


def _is_in_training_mode(node: torch.fx.Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    given = dict(zip((argument.name for argument in schema.arguments), node.args, strict=False)) if schema else {}
    return (given | dict(node.kwargs)).get("training", given.get("train")) is True


def load_class(import_path: str, arguments: Mapping[str, Any], weights: Path) -> Network:
    """Runs the code that `import_path` names, but none from the weights file."""
    location, _, name = import_path.rpartition(":")
    if not location:
        raise ExportError(f"--model is {import_path!r}; expected package.module:Class or path/file.py:Class")
    file = Path(location) if location.endswith(".py") else None
    sys.path.insert(0, str(file.resolve().parent if file else Path.cwd()))
    try:
        module = getattr(importlib.import_module(file.stem if file else location), name)(**arguments)
    except Exception as error:
        hint = "; give its arguments with --arg NAME=VALUE" if isinstance(error, TypeError) else ""
        raise ExportError(f"cannot make {import_path}: {type(error).__name__}: {first_line(error)}{hint}") from error
    if not isinstance(module, torch.nn.Module):
        raise ExportError(f"{import_path} gave a {type(module).__name__}, not a torch.nn.Module")
    entry, state = _choose_weights(_read_weights(weights))
    try:
        module.load_state_dict(_without_wrappers(state, set(module.state_dict())))
    except RuntimeError as error:
        raise ExportError(f"{weights} does not fit {import_path}: {' '.join(str(error).split())[:600]}") from error
    first = next((layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)), None)
    call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    origin = {"model": f"{name}({call})", "weights": entry}
    return Network(module.cpu().float().eval(), first.in_channels if first else None, None, origin)


def _read_weights(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".safetensors":
        try:
            return safetensors.torch.load(path.read_bytes())
        except safetensors.SafetensorError as error:
            raise ExportError(f"{path} is damaged: {error}") from error
    checkpoint = load_checkpoint(path)
    if not isinstance(checkpoint, dict):
        raise ExportError(f"{path} holds a pickled model; save its weights with torch.save(model.state_dict(), ...)")
    return checkpoint


def _choose_weights(checkpoint: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Averaged weights where there are any: they are the ones that a trainer validates."""
    tables = {
        str(key): value
        for key, value in checkpoint.items()
        if isinstance(value, dict) and any(map(torch.is_tensor, value.values()))
    }
    averaged = [key for key in tables if "ema" in re.split("[_.-]", key.lower())]
    chosen = averaged or [key for key in _WEIGHT_KEYS if key in tables] or list(tables)
    if len(chosen) > 1:
        raise ExportError(f"the checkpoint has weights under {' and '.join(chosen)}; save only those to export")
    return (chosen[0], tables[chosen[0]]) if chosen else ("the whole file", checkpoint)


def _without_wrappers(weights: dict[str, Any], wanted: set[str]) -> dict[str, Any]:
    for prefix in _WRAPPER_PREFIXES:
        if weights and set(weights) != wanted and all(str(key).startswith(prefix) for key in weights):
            return _without_wrappers({key.removeprefix(prefix): value for key, value in weights.items()}, wanted)
    return weights
