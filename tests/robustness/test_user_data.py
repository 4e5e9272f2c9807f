"""Data as users bring it gives the right numbers or a clear error, by every way in."""

import re

import numpy as np
import pandas as pd
import pytest

import backlit

GRID = np.arange(12.0).reshape(3, 4)
TABLE = pd.DataFrame({"age": [31, 45, 27], "height": [1.6, 1.8, 1.7], "name": list("abc")})
ARRAYS = {
    "read-only": np.frombuffer(GRID.tobytes()).reshape(3, 4),
    "broadcast": np.broadcast_to(GRID[0], (3, 4)),
    "reversed": GRID[::-1, ::-1],
    "big-endian": GRID.astype(">f8"),
    "big-endian integers": GRID.astype(">i4"),
    "Fortran": np.asfortranarray(GRID),
    "misaligned": np.frombuffer(bytearray(b"x" + GRID.tobytes()), offset=1).reshape(3, 4),
    "field of records": np.rec.fromarrays([GRID.astype("i1"), GRID], names="a,b")["b"],
    "columns": TABLE[["age", "height"]].to_numpy(),
}

pytestmark = pytest.mark.filterwarnings("ignore:.*not writable")


@pytest.mark.parametrize("name", ARRAYS)
def test_a_copy_takes_any_array(name):
    array = ARRAYS[name]
    assert backlit.tensor(array).tolist() == array.tolist()
    assert backlit.tensor([array, array]).tolist() == [array.tolist()] * 2


@pytest.mark.parametrize("convert", [backlit.from_numpy, backlit.as_tensor, backlit.asarray])
@pytest.mark.parametrize("name", ARRAYS)
def test_sharing_computes_rightly_or_says_why_not(name, convert):
    array = ARRAYS[name]
    try:
        tensor = convert(array)
    except ValueError as error:
        assert name not in ("read-only", "broadcast", "Fortran", "columns")
        assert re.search("stride|byte order|align", str(error))
    else:
        np.testing.assert_allclose((tensor @ tensor.T).numpy(), array @ array.T)
        np.testing.assert_allclose((tensor * 2).sum(0).numpy(), (array * 2).sum(0))


@pytest.mark.parametrize("convert", [backlit.tensor, backlit.as_tensor])
@pytest.mark.parametrize("column", ["age", "height"])
def test_a_pandas_column_is_read_in_its_order_whatever_its_index(column, convert):
    for rows in (TABLE, TABLE.sort_values("age"), TABLE[TABLE.age > 40], TABLE.set_index("name")):
        assert convert(rows[column]).tolist() == pytest.approx(rows[column].tolist())


@pytest.mark.parametrize("text", [TABLE["name"], TABLE.to_numpy()], ids=["column", "table"])
def test_text_is_refused(text):
    with pytest.raises((TypeError, ValueError), match=r"str|object"):
        backlit.tensor(text)
