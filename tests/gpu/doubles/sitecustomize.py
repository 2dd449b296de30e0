"""With this folder on PYTHONPATH, a process finds a GPU, and runs on the doubles beside this file.

EDGE_TEST_DOUBLES may name `cuda-provider`, which adds ONNX Runtime's, and `slow`, which lets `auto` time the doubles.
"""

import os

from edge.gpu import device

device.ask_driver = lambda: device.Gpu("Pretended GPU", "9.0")
wanted = os.environ.get("EDGE_TEST_DOUBLES", "")
if "slow" not in wanted:
    from edge.gpu import speed

    speed.is_faster = lambda challenger, holder: True
if "cuda-provider" in wanted:
    import cuda_provider

    cuda_provider.install()
