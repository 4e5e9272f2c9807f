"""Slices of a storage, which is how readers of mapped files cut out each tensor."""

import pytest

import backlit


@pytest.mark.parametrize(("start", "stop"), [(0, 16), (8, 16), (1, 9), (3, 3), (24, 99)])
def test_slice_holds_only_its_own_bytes(start, stop):
    part = backlit.arange(32, dtype=backlit.uint8).untyped_storage()[start:stop]
    expected = list(range(32))[start:stop]
    assert part.tolist() == expected
    assert backlit.asarray(part, dtype=backlit.uint8).untyped_storage().tolist() == expected


def test_slice_shares_memory_and_keeps_it_alive():
    whole = backlit.zeros(32, dtype=backlit.uint8)
    part = whole.untyped_storage()[8:16]
    part[0] = 7
    assert whole[8] == 7
    del whole
    backlit.ones(32, dtype=backlit.uint8)
    assert part.tolist() == [7] + [0] * 7


def test_tensor_cut_from_a_mapped_file(tmp_path):
    path = tmp_path / "weights"
    path.write_bytes(bytes(8) + backlit.tensor([3, 4]).numpy().tobytes() + bytes(5))
    mapped = backlit.UntypedStorage.from_file(path, nbytes=29)
    assert backlit.asarray(mapped[8:24], dtype=backlit.int64).tolist() == [3, 4]
