import json
import pickle
import stat

import pytest
from conftest import create_seeded_key
from helpers import read_json, run_cli, run_cli_expecting_error

from monai_ppe import Cipher, PPEError


def test_keygen_sets_owner_only_permissions_and_never_overwrites(tmp_path):
    run_cli("keygen", tmp_path / "new.key")
    original = (tmp_path / "new.key").read_bytes()
    assert stat.S_IMODE((tmp_path / "new.key").stat().st_mode) == 0o600
    assert "never overwrites" in run_cli_expecting_error("keygen", tmp_path / "new.key")
    assert (tmp_path / "new.key").read_bytes() == original


def test_secret_is_absent_from_repr_pickle_and_errors(key):
    secret, cipher = read_json(key)["secret"], Cipher(key)
    pickled = pickle.dumps(cipher)
    assert secret not in repr(cipher) + repr(cipher.secret)
    assert secret.encode() not in pickled and bytes.fromhex(secret) not in pickled
    valid_text = key.read_text()
    for text, message in (
        (json.dumps(read_json(key) | {"format_version": 9}), "format version 9"),
        (valid_text.replace(secret, secret[::-1]), "damaged"),
        (valid_text[:-9], "not a key file"),
    ):
        key.write_text(text)
        with pytest.raises(PPEError, match=message) as error:
            Cipher(key)
        assert secret[:16] not in str(error.value)
    create_seeded_key(key.with_name("other.key")).replace(key)
    with pytest.raises(PPEError, match="Wrong key"):
        pickle.loads(pickled)
