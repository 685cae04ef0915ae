"""CUDA shared memory over both transports: on the stand-in GPU, and on a real one with --device."""

import base64
import ctypes
import json
from contextlib import closing, contextmanager

import numpy as np
import pytest
from harness import GRPC, QUICK
from networks import Network, layer, port
from test_extensions import OPENAPI, assert_fits
from test_transports import Transport, comparable
from tritonclient.utils import InferenceServerException

BYTES = 1 << 20
RELU = Network("relu", [port("x", 3, 100, 100)], [layer("relu", "y")])
X = RELU.random_inputs(seed=0, rows=2)["x"]


class FakeMemory:
    def __init__(self, folder):
        self.path = folder / "exported"
        self.path.write_bytes(bytes(BYTES))
        self.handle = b"exported".ljust(64, b"\0")

    def write(self, data):
        with self.path.open("r+b") as file:
            file.write(data)

    def read(self):
        return self.path.read_bytes()


class GpuMemory:
    """Through the driver alone, so that the test needs no CUDA package."""

    def __init__(self):
        self.driver = ctypes.CDLL("libcuda.so.1")
        context, self.address = ctypes.c_void_p(), ctypes.c_uint64()
        handle = ctypes.create_string_buffer(64)
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)
        self.call("cuMemAlloc_v2", ctypes.byref(self.address), ctypes.c_size_t(BYTES))
        self.call("cuIpcGetMemHandle", handle, self.address)
        self.handle = handle.raw
        self.write(bytes(BYTES))

    def call(self, name, *arguments):
        assert getattr(self.driver, name)(*arguments) == 0, name

    def write(self, data):
        self.call("cuMemcpyHtoD_v2", self.address, data, ctypes.c_size_t(len(data)))
        self.call("cuCtxSynchronize")

    def read(self):
        data = ctypes.create_string_buffer(BYTES)
        self.call("cuMemcpyDtoH_v2", data, self.address, ctypes.c_size_t(BYTES))
        return data.raw


@pytest.fixture
def serving(convd, gpu, tmp_path):
    @contextmanager
    def start():
        model, options = RELU.save(tmp_path), [*GRPC, "--allow-shared-memory", "--max-batch", 2]
        if convd.device == "cpu":
            with gpu.serve(*options, model=model) as server:
                yield server, FakeMemory(gpu.folder)
        else:
            with convd.serve(model, *QUICK, *options) as server:
                yield server, GpuMemory()

    return start


@pytest.mark.parametrize("name", ["http", "grpc"])
def test_tensors_travel_in_device_memory(serving, name):
    with serving() as (server, memory), closing(Transport(server, name)) as transport:
        client, module, handle = transport.client, transport.module, base64.b64encode(memory.handle)

        def infer(output_offset):
            x, y = module.InferInput("x", X.shape, "FP32"), module.InferRequestedOutput("y")
            x.set_shared_memory("r", X.nbytes, 8)
            y.set_shared_memory("r", X.nbytes, output_offset)
            client.infer("relu", [x], outputs=[y])

        assert "cuda_shared_memory" in transport.document("get_server_metadata")["extensions"]
        register = client.register_cuda_shared_memory
        for mistake, says in [
            (
                lambda: register("r", handle, 0, 1 << 30),
                "`byte_size` is 1073741824, but the handle",
            ),
            (lambda: register("r", handle, 7, BYTES), "does not run on cuda:7"),
            (lambda: register("r", handle[:12], 0, BYTES), "has 9 bytes, expected 64"),
            (lambda: register("r", base64.b64encode(b"x" * 64), 0, BYTES), "open `raw_handle`"),
        ]:
            with pytest.raises(InferenceServerException, match=says):
                mistake()
        register("r", handle, 0, BYTES)
        client.unregister_system_shared_memory()
        assert not transport.document("get_system_shared_memory_status")
        status = transport.document("get_cuda_shared_memory_status")
        row = status["regions"]["r"] if transport.is_grpc else status[0]
        assert comparable(row) == {"name": "r", "byte_size": str(BYTES)}

        memory.write(bytes(8) + X.tobytes())
        infer(BYTES - X.nbytes)
        assert (
            memory.read()
            == (bytes(8) + X.tobytes()).ljust(BYTES - X.nbytes, b"\0") + np.maximum(X, 0).tobytes()
        )
        with pytest.raises(InferenceServerException, match=f"would end at {BYTES + 1}"):
            infer(BYTES - X.nbytes + 1)
        client.unregister_cuda_shared_memory("r")
        with pytest.raises(InferenceServerException, match='no region "r"'):
            infer(0)
        register("left for the stop", handle, 0, BYTES)


def test_the_routes_answer_as_described(serving):
    with serving() as (server, memory):
        handle = {"b64": base64.b64encode(memory.handle).decode()}
        registration = {"raw_handle": handle, "device_id": 0, "byte_size": 8}
        assert_fits(registration, {"$ref": "CudaRegistration"})
        for method, action in [("post", "register"), ("get", "status"), ("post", "unregister")]:
            template = f"/v2/cudasharedmemory/region/{{region}}/{action}"
            body = json.dumps(registration) if action == "register" else None
            reply = server.call(method.upper(), template.format(region="r"), body)
            assert reply.status == 200, reply.body
            described = OPENAPI["paths"][template][method]["responses"]["200"]
            assert_fits(reply.json(), described["content"]["application/json"]["schema"])
