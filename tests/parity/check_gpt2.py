"""Compare examples/gpt2.py with `transformers` on PyTorch: logits and all parameter gradients.

It is a script, not part of the test suite, because it downloads the model (350 MB).
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM

import backlit

sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
import gpt2

TEXT = "A gradient says how much the loss would change if a weight moved a little, and no more."
LIMIT = 1e-3


def error(ours, theirs):
    """The largest difference, as a share of the largest value."""
    theirs = theirs.detach().numpy()
    return np.abs(ours.detach().numpy() - theirs).max() / np.abs(theirs).max()


def main(name=gpt2.DEFAULT_MODEL):
    model, tokenizer = gpt2.load(name)
    ids = [tokenizer.encode(TEXT).ids]
    tokens = backlit.tensor(ids)
    logits = model(tokens)
    backlit.nn.functional.cross_entropy(logits[0, :-1], tokens[0, 1:]).backward()

    reference = AutoModelForCausalLM.from_pretrained(name).eval()
    expected = reference(torch.tensor(ids), labels=torch.tensor(ids))
    expected.loss.backward()

    theirs = dict(reference.transformer.named_parameters())
    errors = {
        key: error(param.grad.t() if ".c_" in key else param.grad, theirs[key].grad)
        for key, param in model.named_parameters()
    }
    assert errors.keys() == theirs.keys()
    logit_error, worst = error(logits, expected.logits), max(errors, key=errors.get)
    print(f"logits: {logit_error:.1e}")
    print(f"worst of {len(errors)} gradients: {errors[worst]:.1e} ({worst})")
    return int(not all(value <= LIMIT for value in [logit_error, *errors.values()]))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
