"""Stands in for ONNX Runtime's CUDA provider: the real session and bindings on the CPU, on the pretended stream.

test_onnxruntime_gpu.py holds the real provider to the same behaviour.
"""

import threading

import cupy
import onnx
import onnxruntime as ort

PROVIDERS = ["CUDAExecutionProvider", "CPUExecutionProvider"]
_Session = ort.InferenceSession


class Switches:
    """What a test may set and read."""

    def __init__(self):
        self.loads = self.runs = True
        self.capture = self.nhwc = "works"
        self.sessions, self.captures, self.replays = [], 0, 0


class Binding(ort.IOBinding):
    def bind_input(self, name, device_type, *more):
        super().bind_input(name, {"cuda": "cpu"}[device_type], *more)

    def bind_output(self, name, device_type, *more):
        super().bind_output(name, {"cuda": "cpu"}[device_type], *more)


class Session(_Session):
    switches = Switches()

    def __init__(self, graph, options=None, providers=(), **more):
        self._stream = None
        if providers and isinstance(providers[0], tuple):
            settings = providers[0][1]
            assert options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
            self._stream = cupy.cuda.stream.streams[int(settings["user_compute_stream"])]
            self._captures, self._nhwc = (settings[key] == "1" for key in ("enable_cuda_graph", "prefer_nhwc"))
            self._graphs = threading.local()
            self.switches.sessions.append(("NHWC" if self._nhwc else "NCHW", self._captures))
            if self._captures and any(node.op_type == "Loop" for node in onnx.load_from_string(graph).graph.node):
                raise RuntimeError("the model has control flow nodes")
            if self._nhwc and self.switches.nhwc == "is refused":
                raise RuntimeError("nodes are assigned to the default CPU EP")
            options = ort.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 3
        super().__init__(graph, options, providers=PROVIDERS[1:], **more)

    def get_providers(self):
        return PROVIDERS[not self.switches.loads :]

    def io_binding(self):
        return Binding(self)

    def run_with_iobinding(self, iobinding, run_options):
        assert not self._stream.is_capturing()
        if self._captures and not _skips_the_graph(run_options):
            if not hasattr(self._graphs, "graph"):
                self._capture(iobinding)
            self.switches.replays += 1
            self._graphs.graph.launch(self._stream)
        else:
            assert not hasattr(self._graphs, "graph"), "this may overwrite what the graph reads"
            self._enqueue(iobinding)

    def _capture(self, iobinding):
        self._stream.synchronize()
        self._stream.begin_capture()
        if self.switches.capture == "fails":
            raise RuntimeError("operation not permitted when stream is capturing")
        if self.switches.capture != "is empty":
            self._enqueue(iobinding)
        self._graphs.graph = self._stream.end_capture()
        self.switches.captures += 1

    def _enqueue(self, iobinding):
        session, switches, nhwc = self._sess, self.switches, self._nhwc

        def run():
            if switches.runs and not (nhwc and switches.nhwc == "is wrong"):
                session.run_with_iobinding(iobinding._iobinding, None)

        self._stream._enqueue(run)


def _skips_the_graph(options):
    try:
        return options.get_run_config_entry("gpu_graph_id") == "-1"
    except RuntimeError:
        return False


def install(assign=setattr):
    assign(Session, "switches", Switches())
    assign(ort, "get_available_providers", lambda: PROVIDERS)
    assign(ort, "preload_dlls", lambda: None)
    assign(ort, "InferenceSession", Session)
    return Session.switches
