"""Writes seeds for infer_message_fuzzer.c into the folder given."""

import sys
from pathlib import Path

import numpy as np
from grpc_wire import fields, request, tensors

INPUTS = {"a": np.ones((2, 1, 2, 3), np.uint8), "b": np.ones((2, 2), np.float32)}
A, B = tensors(INPUTS)
RAW = [x.tobytes() for x in INPUTS.values()]
PLACE = {
    "shared_memory_region": {"string_param": "r"},
    "shared_memory_byte_size": {"int64_param": 48},
    "shared_memory_offset": {"uint64_param": 4},
}
REST = fields(
    id="é",
    parameters={"timeout": {"int64_param": 9}, "priority": {"uint64_param": 1}},
    outputs=[
        {"name": "z", "parameters": {"classification": {"int64_param": 2}}},
        {"name": "y", "parameters": PLACE},
    ],
)
FILES = {"name": "b", "datatype": "BYTES", "shape": [2]}
TYPED = A | {"contents": {"uint_contents": range(12)}}
SEEDS = {
    "raw": REST + request("m", INPUTS, model_version="1"),
    "late": request("m", INPUTS) + REST,
    "early": fields(raw_input_contents=RAW) + fields(model_name="m", inputs=[A, B]),
    "typed": fields(inputs=[TYPED, B | {"contents": {"fp32_contents": range(4)}}]),
    "typed_files": fields(inputs=[TYPED, FILES | {"contents": {"bytes_contents": [b"1", b""]}}]),
    "raw_files": fields(model_name="m", inputs=[FILES, A], raw_input_contents=[bytes(8), RAW[0]]),
    "shared": fields(
        model_name="m",
        inputs=[A | {"datatype": "FP32", "parameters": PLACE}, B],
        raw_input_contents=RAW[1:],
    ),
    "symbol": b"\x22\x15grpc.health.v1.Health",
}

for name, message in SEEDS.items():
    Path(sys.argv[1], name).write_bytes(message)
