"""A layer list that is given the weights of a deeper network of its family."""

import numpy as np
from networks import Network
from onnx_models import QUICKLY

PORTS = [{"name": "x", "shape": [4]}]


def run_with_deep_weights(convd, folder, names, status):
    def network(name, layers):
        return Network(name, PORTS, [{"name": n, "op": "linear", "features": 4} for n in layers])

    network("deep", ["a.0.fc", "a.1.fc", "b.0.fc", "b.1.fc", "head"]).save(folder)
    network("listed", names).save(folder)
    np.save(folder / "x.npy", np.ones(4, np.float32))
    arguments = ("listed.json", "x.npy", "--weights", "deep.safetensors", *QUICKLY)
    return convd.run("run", *arguments, status=status, cwd=folder).stderr


def test_skipping_a_block_is_refused(convd, tmp_path):
    log = run_with_deep_weights(convd, tmp_path, ["a.0.fc", "b.0.fc", "b.1.fc", "head"], status=1)
    assert "for a deeper network: it has a.1.fc.weight" in log


def test_a_list_may_end_early(convd, tmp_path):
    log = run_with_deep_weights(convd, tmp_path, ["a.0.fc", "a.1.fc", "b.0.fc"], status=0)
    assert "no layer uses" in log
