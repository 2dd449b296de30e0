"""A user's own PyTorch network, from a torch.export file or from an import path plus weights."""

import importlib
import importlib.util
import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.export.passes import move_to_device_pass

from edge_export.checkpoints.program_file import plain_program
from edge_export.checkpoints.weights import choose_weights, read_file, without_wrappers
from edge_export.source import ExportError, first_line, on_one_line


class Network(NamedTuple):
    module: torch.nn.Module
    channels: int | None
    size: tuple[int, int] | None
    """Height and width, where the file fixes them."""
    origin: dict[str, str]


def load_program(path: Path, trusted: bool) -> Network:
    """Runs no code from the file, unless it is `trusted`."""
    logging.getLogger("torch.export").setLevel(logging.ERROR)
    file = path.open("rb") if trusted else plain_program(path)
    try:
        with file:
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
    if not isinstance(checkpoint := read_file(weights), dict):
        raise ExportError(f"{weights} holds a pickled model; save its weights with torch.save(model.state_dict(), ...)")
    entry, state = choose_weights(checkpoint)
    try:
        module.load_state_dict(without_wrappers(state, lambda found: found.keys() == module.state_dict().keys()))
    except RuntimeError as error:
        raise ExportError(f"{weights} does not fit {import_path}: {on_one_line(error)}") from error
    first = next((layer for layer in module.modules() if isinstance(layer, torch.nn.Conv2d)), None)
    call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    origin = {"model": f"{name}({call})", "weights": entry}
    return Network(module.cpu().float().eval(), first.in_channels if first else None, None, origin)
