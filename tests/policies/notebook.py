"""Trains as a notebook would, with seeds, threads and logging of its own, and checks that they are kept."""

import logging
import random
import warnings

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

import preceptor

log, pools = preceptor.simulate("its1", students=20), ThreadpoolController()
frame = preceptor.simulate("its1", students=40).frame.drop(columns="probability")
without_probabilities = preceptor.from_frame(frame, tutor=log.tutor, state="before")
logging.basicConfig(level=logging.INFO)
logging.getLogger("torch.onnx").setLevel(logging.WARNING)
pools.limit(limits=2, user_api="blas")
torch.set_grad_enabled(False)


def global_state():
    loggers = [logging.getLogger(name) for name in ("", "torch.onnx", "onnxscript")]
    return {
        "random": random.getstate(),
        "numpy": repr(np.random.get_state()[2:]) + np.random.get_state()[1].tobytes().hex(),
        "torch": (torch.get_rng_state().tolist(), torch.get_num_threads(), torch.is_grad_enabled()),
        "threads": pools.info(),
        "logging": ([logger.level for logger in loggers], list(logging.root.handlers)),
        "warnings": list(warnings.filters),
    }


before = global_state()
preceptor.evaluate(lambda rows: "WE", without_probabilities)
assert not (changed := [name for name, state in global_state().items() if state != before[name]]), changed

graphs = []
for callers_seed, seed in enumerate([1, 1, 2]):
    torch.manual_seed(callers_seed)
    torch.set_num_threads(1 + callers_seed % 2)
    before = global_state()
    graphs.append(preceptor.train("bc", log, seed, updates=5, width=4).files["its1.onnx"])
    assert not (changed := [name for name, state in global_state().items() if state != before[name]]), changed
assert graphs[0] == graphs[1] != graphs[2]
