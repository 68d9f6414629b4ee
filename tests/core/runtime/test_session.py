"""How models are run."""

import json
from pathlib import Path

import numpy as np

from onnxlens.model.load import load
from onnxlens.runtime.hosted import Setup
from onnxlens.runtime.session import Session
from toys import model


def test_a_weight_is_widened_only_when_its_turn_comes(tmp_path):
    layers = " ".join(f"w{n} = Cast<to=1>(half{n}) v{n + 1} = MatMul(v{n}, w{n})" for n in range(3))
    weights = {f"half{n}": np.eye(4, dtype=np.float16) for n in range(3)}
    proto = model(f"(float[1,4] v0) => (float[1,4] v3) {{{layers}}}", **weights)

    with Session(load(proto), Setup(profile_in=tmp_path)) as session:
        session.run({"v0": np.ones((1, 4), np.float32)})
        events = json.loads(Path(session.call("end_profiling")).read_bytes())

    assert [e["args"]["op_name"] for e in events if e["name"].endswith("_kernel_time")] == ["Cast", "MatMul"] * 3
