"""SummaryWriter logs tensors, and does not import PyTorch to do so."""

import importlib.util
import struct
import subprocess
import sys

import pytest


@pytest.mark.skipif(not importlib.util.find_spec("tensorboardX"), reason="needs tensorboardX")
def test_tensors_reach_the_event_file(tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    program = """if True:
        import backlit
        from backlit.utils.tensorboard import SummaryWriter
        weights = backlit.ones(3, requires_grad=True)
        with SummaryWriter("logs") as writer:
            writer.add_scalar("loss", weights.sum() * 41.25, global_step=1)
            writer.add_scalars("pair", {"a": weights[0]}, 1)
            writer.add_histogram("weights", values=weights.bfloat16())
            writer.add_hparams({"lr": 0.1}, {"score": weights[0]})
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    events = next(tmp_path.glob("logs/events.*")).read_bytes()
    assert b"weights" in events and b"loss\x15" + struct.pack("<f", 123.75) in events
