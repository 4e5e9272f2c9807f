"""Fine-tune distilgpt2 on a text: by default the language reference that ships with Python."""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import gpt2
from loss_plot import save_loss_plot
from tqdm import trange

import backlit
from backlit import nn

BATCH, LENGTH, HELD_OUT = 4, 64, 8


def loss_on(model, passages):
    scores = model(passages[:, :-1])
    return nn.functional.cross_entropy(scores.flatten(0, 1), passages[:, 1:].flatten())


@backlit.no_grad()
def report(when, model, tokenizer, held_out, prompt):
    print(f"\n{when}: held-out loss {loss_on(model, held_out).item():.3f}")
    print(gpt2.sample(model, tokenizer, prompt, length=40), end="\n\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, help="a UTF-8 file to learn from")
    parser.add_argument("--model", default=gpt2.DEFAULT_MODEL, help="a name, or a folder")
    parser.add_argument("--prompt", default="When an exception is raised,")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--plot", default="finetune_gpt2_loss.png")
    parser.add_argument("--save", help="where to write the tuned state_dict")
    args = parser.parse_args()

    # Some topics repeat others; each paragraph is kept once, so held-out text is really unseen.
    reference = "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    text = args.text.read_text(encoding="utf-8") if args.text else " ".join(reference.split())
    model, tokenizer = gpt2.load(args.model)
    tokens = backlit.tensor(tokenizer.encode(text).ids)
    count = len(tokens) // (LENGTH + 1)
    if count < HELD_OUT + BATCH:
        parser.error(
            f"the text has {len(tokens)} tokens, and needs {(HELD_OUT + BATCH) * (LENGTH + 1)}"
        )
    backlit.manual_seed(0)
    passages = tokens[: count * (LENGTH + 1)].view(count, -1)[backlit.randperm(count)]
    held_out, seen = passages[:HELD_OUT], passages[HELD_OUT:]

    report("before", model, tokenizer, held_out, args.prompt)
    optimizer = backlit.optim.AdamW(model.parameters(), lr=1e-4)
    losses = []
    for _ in (progress := trange(args.steps, desc="fine-tuning", unit="step")):
        optimizer.zero_grad()
        loss = loss_on(model, seen[backlit.randint(len(seen), (BATCH,))])
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        progress.set_postfix(loss=f"{losses[-1]:.3f}")
    report("after", model, tokenizer, held_out, args.prompt)
    save_loss_plot(losses, f"Fine-tuning {args.model}", args.plot)
    if args.save:
        backlit.save(model.state_dict(), args.save)


if __name__ == "__main__":
    main()
