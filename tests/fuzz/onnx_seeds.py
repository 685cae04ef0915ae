"""onnx_seeds.py FOLDER SEED COUNT: writes the end-to-end tests' small graphs for the fuzzer, and
COUNT mutants of each. Those are well-formed files with senseless graphs, which changing bytes
rarely makes."""

import random
import sys
from pathlib import Path

import numpy as np
import onnx
from detections import GRAPHS as DETECTION_GRAPHS
from onnx import numpy_helper
from onnx_models import Sketch
from test_attention import ATTENTIONS
from test_onnx_graphs import GRAPHS
from test_onnx_indexing import GRAPHS as INDEXING_GRAPHS
from test_onnx_operators import SMALL_GRAPHS
from test_onnx_quantised import EXACT_GRAPHS
from test_onnx_structure import MODELS
from test_recurrent import GATES, recurrences
from test_volumes import VOLUMES

NUMBERS = [0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 7, 8, 9, -9, 65536, 2**30, 2**31, 2**63 - 1, -(2**63)]
FRACTIONS = [0, -1, 0.5, 1e-30, 1e30, np.inf, np.nan]


def odd_shape():
    return [random.choice([0, 1, 1, 1, 2, 3]) for _ in range(random.choice([0, 1, 1, 2, 3, 4, 8]))]


def change_constant(tensor):
    array = numpy_helper.to_array(tensor).copy()
    if array.size == 0 or random.random() < 0.4:
        array = np.ones(odd_shape(), array.dtype)
    elif array.dtype in (np.int64, np.float32):
        values = NUMBERS if array.dtype == np.int64 else FRACTIONS
        array.flat[random.randrange(array.size)] = random.choice(values)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def change_attribute(attribute):
    if attribute.ints and random.random() < 0.7:
        attribute.ints[random.randrange(len(attribute.ints))] = random.choice(NUMBERS)
    else:
        attribute.ints[:] = odd_shape()
        attribute.i, attribute.f = random.choice(NUMBERS), random.choice(FRACTIONS)


def mutate(model, donors):
    graph = model.graph
    place = random.randrange(len(graph.node))
    node, kind = graph.node[place], random.randrange(7)
    earlier = [x.name for x in (*graph.input, *graph.initializer)]
    earlier += [name for other in graph.node[:place] for name in other.output]
    if kind < 2 and graph.initializer:
        change_constant(random.choice(graph.initializer))
    elif kind == 2 and node.attribute:
        change_attribute(random.choice(node.attribute))
    elif kind == 3 and node.input:
        node.input[random.randrange(len(node.input))] = random.choice(["", *earlier])
    elif kind == 4:
        dims = graph.input[0].type.tensor_type.shape.dim
        del dims[random.randrange(len(dims) + 1) :]
        for _ in range(random.randrange(3)):
            dims.add(dim_value=random.choice([1, 2, 4, 2**20]))
    elif kind == 5:
        model.opset_import[0].version = random.randrange(6, 24)
    else:
        donor = random.choice(random.choice(donors).graph.node)
        node.op_type = donor.op_type
        node.input[:] = [random.choice(earlier) for _ in donor.input]
        del node.attribute[:]
        node.attribute.extend(donor.attribute)


def main(folder, seed, count):
    random.seed(seed)
    models = {name: model for name, (model, _) in MODELS.items()}
    quantised = {function.__name__: (function, 21, True) for function in EXACT_GRAPHS}
    counted = {name: (function, 18, False) for name, function in DETECTION_GRAPHS.items()}
    graphs = GRAPHS | INDEXING_GRAPHS | ATTENTIONS | VOLUMES | SMALL_GRAPHS | quantised | counted
    for name, (function, opset, _) in graphs.items():
        sketch = Sketch(opset)
        models[name] = sketch.model(*function(sketch))
    for kind in GATES:
        sketch = Sketch()
        models[kind] = sketch.model(*recurrences(sketch, kind))
    for name, model in models.items():
        onnx.save(model, folder / f"{name}.onnx")
        for index in range(count):
            mutant = onnx.ModelProto.FromString(model.SerializeToString())
            for _ in range(random.randint(1, 4)):
                mutate(mutant, list(models.values()))
            onnx.save(mutant, folder / f"{name}{index}.onnx")


main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
