"""Infer requests and replies as bytes, without a client library."""

import json

import numpy as np

LENGTH_HEADER = "Inference-Header-Content-Length"
INTEGERS = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
DATATYPES = {"float32": "FP32", "float16": "FP16"} | {name: name.upper() for name in INTEGERS}
NUMPY_TYPES = {datatype: name for name, datatype in DATATYPES.items()}


def infer_path(model):
    return f"/v2/models/{model}/infer"


def encode(inputs, as_json=(), **fields):
    """Body and headers. Inputs are binary unless named in as_json."""
    tensors, blobs = [], []
    for name, array in inputs.items():
        tensor = {"name": name, "datatype": DATATYPES[array.dtype.name], "shape": array.shape}
        if name in as_json:
            tensor["data"] = np.atleast_1d(array).tolist()
        else:
            tensor["parameters"] = {"binary_data_size": array.nbytes}
            blobs.append(array.tobytes())
        tensors.append(tensor)
    text = json.dumps({"inputs": tensors, **fields}).encode()
    return text + b"".join(blobs), {LENGTH_HEADER: str(len(text))} if blobs else {}


def decode(reply):
    """The outputs of a successful reply, by name."""
    assert reply.status == 200, reply.body
    offset = int(reply.headers.get(LENGTH_HEADER, len(reply.body)))
    outputs = {}
    for tensor in reply.json()["outputs"]:
        kind = NUMPY_TYPES[tensor["datatype"]]
        if "data" in tensor:
            values = np.array(tensor["data"], kind)
        else:
            size = tensor["parameters"]["binary_data_size"]
            values = np.frombuffer(reply.body[offset : offset + size], kind)
            offset += size
        outputs[tensor["name"]] = values.reshape(tensor["shape"])
    assert offset == len(reply.body)
    return outputs


def infer(peer, model, inputs, as_json=(), **fields):
    """peer is a Server or a Connection."""
    return decode(peer.call("POST", infer_path(model), *encode(inputs, as_json, **fields)))


class HeldUpload:
    """A request that the server has accepted, and whose last byte is held back."""

    def __init__(self, server, model, inputs):
        self._body, headers = encode(inputs)
        self.connection = server.connect()
        waiting = {"Content-Length": len(self._body), "Expect": "100-continue"}
        self.connection.request("POST", infer_path(model), headers=headers | waiting)
        with self.connection.sock.makefile("rb", buffering=0) as interim:
            assert interim.readline().startswith(b"HTTP/1.1 100")
            assert interim.readline() == b"\r\n"
        self.connection.send(self._body[:-1])

    def finish(self):
        self.connection.send(self._body[-1:])

    def reply(self):
        return self.connection.last_reply()
