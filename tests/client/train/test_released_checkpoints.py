"""A checkpoint that release dce8262 wrote still opens, and training goes on from it."""

from pathlib import Path

import numpy as np
from safetensors import deserialize, safe_open

from support.inference import range_error

FOLDER = Path(__file__).with_name("checkpoints")
STEP_3 = FOLDER / "dce8262-step-3.safetensors"
STEP_6 = FOLDER / "dce8262-step-6.safetensors"


def tensors_of(path):
    """The dtype, shape and bytes of each tensor, by name. NumPy has no type for bf16."""
    return dict(deserialize(path.read_bytes()))


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def test_a_released_checkpoint_is_restored_whole(daemon, tmp_path):
    daemon.run("checkpointed", 0, tmp_path / "saved", STEP_3)
    assert tensors_of(tmp_path / "saved") == tensors_of(STEP_3)
    assert metadata_of(tmp_path / "saved") == {"note": 'a "naïve" model\n'}


def test_training_goes_on_from_a_released_checkpoint_as_the_release_did(daemon, tmp_path):
    daemon.run("checkpointed", 3, tmp_path / "saved", STEP_3)
    saved, expected = tensors_of(tmp_path / "saved"), tensors_of(STEP_6)
    assert saved.keys() == expected.keys()
    for name, tensor in expected.items():
        if tensor["dtype"] == "F32":
            values, wanted = (np.frombuffer(t["data"], np.float32) for t in (saved[name], tensor))
            assert range_error(values, wanted) < 1e-5, name
        else:
            assert saved[name] == tensor, name
