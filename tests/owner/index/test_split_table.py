"""The table of stored splits."""

from monai_ppe.owner.cipher.keys import Secret
from monai_ppe.owner.index import open_temporary_index


def test_get_splits_accepts_40000_keys(key):
    keys = [f"picture {key_index}" for key_index in range(40_000)]
    with open_temporary_index(Secret.load(key)) as index:
        index.splits.store_split([keys[0]], "test")
        index.splits.store_split([keys[-1]], "training")
        assert index.splits.get_splits(keys) == {"test", "training"}
        assert index.splits.get_splits(keys[1:-1]) == set()
