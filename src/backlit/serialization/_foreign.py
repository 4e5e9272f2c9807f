"""Recognising the files that get mistaken for checkpoints."""

import re

_KINDS = {
    rb"version https://git-lfs": "it is a Git LFS pointer. Fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": (
        "it is an HTML or XML page, probably a login or error page saved by a failed download"
    ),
    rb'.{4}\0{4}\{\s*["}]': "it is a safetensors file. Read it with `safetensors.torch.load_file`",
    rb"\x93NUMPY": "it is a NumPy array. Read it with `numpy.load`",
    rb"\x89HDF": "it is an HDF5 file, as Keras writes",
    rb"GGUF": "it is in the GGUF format",
    rb"\x1f\x8b|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd": "it is compressed. Unpack it first",
    rb"(PK?\x03?|\x80\x02?|\x80\x02\x8a.{,11})\Z": "it is truncated, a few bytes after its start",
    rb"\x80[\x02-\x05]": "it is a plain pickle. If you trust it, read it with `pickle.load`",
    rb"\0+\Z": "it starts with zeros, as a file does that was never fully written",
    rb"\s*[{\[]": "it looks like JSON text",
}


def describe(head: bytes) -> str:
    """Say what a file is, from its first bytes."""
    for pattern, description in _KINDS.items():
        if re.match(pattern, head, re.DOTALL):
            return description
    return f"its format is unknown, and it starts with {head[:24]!r}"
