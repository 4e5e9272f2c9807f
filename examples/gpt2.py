"""GPT-2 (Radford et al., 2019), loaded from its published weights. Run it to continue a prompt."""

import argparse
import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from safetensors import safe_open
from tokenizers import Tokenizer

import backlit
from backlit import nn
from backlit.nn import functional as F

DEFAULT_MODEL = "distilbert/distilgpt2"


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.ln_1, self.ln_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attn = nn.ModuleDict(
            {"c_attn": nn.Linear(width, 3 * width), "c_proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"c_fc": nn.Linear(width, 4 * width), "c_proj": nn.Linear(4 * width, width)}
        )

    def forward(self, x, past=None):
        """Return the new `x`, and the keys and values so far. With `past`, `x` is one token."""
        parts = self.attn.c_attn(self.ln_1(x)).chunk(3, dim=2)
        query, key, value = (part.unflatten(2, (self.heads, -1)).transpose(1, 2) for part in parts)
        if past is not None:
            key, value = backlit.cat([past[0], key], dim=2), backlit.cat([past[1], value], dim=2)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=past is None)
        x = x + self.attn.c_proj(mixed.transpose(1, 2).flatten(2))
        x = x + self.mlp.c_proj(F.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))
        return x, (key, value)


class GPT2(nn.Module):
    """The layers have the names that the published weights use."""

    def __init__(self, config):
        super().__init__()
        width, self.context = config["n_embd"], config["n_positions"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(self.context, width)
        self.h = nn.ModuleList(Block(width, config["n_head"]) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width)

    def forward(self, tokens, cache=None):
        """Score every next token. A dict given as `cache` remembers the tokens of earlier calls."""
        cache = {} if cache is None else cache
        start = cache[0][0].shape[2] if cache else 0
        x = self.wte(tokens) + self.wpe(backlit.arange(start, start + tokens.shape[1]))
        for layer, block in enumerate(self.h):
            x, cache[layer] = block(x, cache.get(layer))
        return F.linear(self.ln_f(x), self.wte.weight)


def load(name):
    """Return the model and its tokenizer, from a folder or by their name on Hugging Face."""

    def file(filename):
        return str(Path(name, filename)) if Path(name).is_dir() else hf_hub_download(name, filename)

    model = GPT2(json.loads(Path(file("config.json")).read_text()))
    with safe_open(file("model.safetensors"), "numpy") as weights, backlit.no_grad():
        keys = {key.removeprefix("transformer."): key for key in weights.keys()}  # noqa: SIM118
        for key, param in model.named_parameters():
            values = backlit.from_numpy(weights.get_tensor(keys[key]))
            param.copy_(values.t() if ".c_" in key else values)  # published as (inputs, outputs)
    return model, Tokenizer.from_file(file("tokenizer.json"))


@backlit.no_grad()
def sample(model, tokenizer, prompt, length=60, temperature=0.8, min_p=0.02):
    """Continue `prompt` by `length` tokens, never one under `min_p` times the likeliest."""
    tokens = tokenizer.encode(prompt or "<|endoftext|>").ids
    if len(tokens) + length > model.context:
        raise ValueError(f"{len(tokens)} + {length} tokens exceed the context of {model.context}")
    fresh, cache = tokens, {}
    for _ in range(length):
        chances = (model(backlit.tensor([fresh]), cache)[0, -1] / temperature).softmax(0)
        chances[chances < min_p * chances.max()] = 0
        fresh = backlit.multinomial(chances, 1, replacement=True).tolist()
        tokens += fresh
    return " ".join(tokenizer.decode(tokens).split())  # the model is fond of blank lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The gradient of a function tells us")
    parser.add_argument(
        "--model", default=DEFAULT_MODEL, help="a name on Hugging Face, or a folder"
    )
    parser.add_argument("--tokens", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    model, tokenizer = load(args.model)
    backlit.manual_seed(args.seed)
    print(sample(model, tokenizer, args.prompt, args.tokens))


if __name__ == "__main__":
    main()
