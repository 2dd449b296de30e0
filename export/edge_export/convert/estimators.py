"""scikit-learn classifiers to ONNX, behind the projection that they were fitted on."""

import warnings
from typing import Any

import numpy as np
import onnx
import skl2onnx
import torch
from sklearn.neighbors import KNeighborsClassifier

from edge_export.convert.tracing import OPSET, run_module, to_onnx
from edge_export.source import Floats


class Projected(torch.nn.Module):
    """Runs a projection in float64. Every back end then rounds to the same float32, and takes the same branches."""

    def __init__(self, projection: torch.nn.Module) -> None:
        super().__init__()
        self.projection = projection.double()

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        projected: torch.Tensor = self.projection(batch.double())
        return projected.float()


def probabilities(projected: Projected, estimator: Any, batch: Floats) -> list[Floats]:
    return [estimator.predict_proba(*run_module(projected, batch)).astype(np.float32)]


def estimator_to_onnx(projected: Projected, estimator: Any, input_shape: tuple[int, ...]) -> onnx.ModelProto:
    front = to_onnx(projected, input_shape).graph
    # Without cdist, the neighbours' distances are a loop with one turn per training row.
    options = {"zipmap": False} | ({"optim": "cdist"} if isinstance(estimator, KNeighborsClassifier) else {})
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about the converter's use of scikit-learn, not the user's
        example = np.zeros((1, estimator.n_features_in_), np.float32)
        back = skl2onnx.to_onnx(estimator, example, options={id(estimator): options}, target_opset=OPSET)
    graph = onnx.compose.add_prefix_graph(back.graph, "estimator.")
    joint, (_, scores) = (front.output[0].name, graph.input[0].name), graph.output
    graph = onnx.compose.merge_graphs(front, graph, [joint], outputs=[scores.name])
    graph.output[0].type.tensor_type.shape.dim[0].dim_value = 1
    versions = {entry.domain: entry.version for entry in back.opset_import} | {"": OPSET}
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid(*item) for item in versions.items()])
