import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_ppe.server.data.tiles.sorting import find_top_indices


@settings(max_examples=60, deadline=None, derandomize=True)
@given(data=st.data(), key_bits=st.sampled_from([8, 44, 57, 58, 59, 63]))
def test_top_indices_equal_those_of_topk(data, key_bits):
    """The widest keys leave too few bits for an index."""
    values = data.draw(st.lists(st.integers(-(2**key_bits), 2**key_bits - 1), min_size=1, max_size=40, unique=True))
    count = data.draw(st.integers(1, len(values)))
    keys = torch.tensor([values, values[::-1]])
    assert torch.equal(find_top_indices(keys, count), keys.topk(count, -1).indices)
    assert keys[0].tolist() == values


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_traced_graph_sorts_other_keys():
    traced = torch.jit.trace(lambda keys: find_top_indices(keys, 2), torch.tensor([1, 2, 3]))
    assert traced(torch.tensor([9, 2, 3])).tolist() == [0, 2]
