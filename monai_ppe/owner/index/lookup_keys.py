"""The lookup keys of an image in the index, besides its content hash. They are part of the index's format."""


def format_id_key(image_id: str) -> str:
    return f"id {image_id}"


def format_origin_key(source_uri: str, frame: int, uid: str) -> str:
    """Return a key that stays the same when a file is edited in place."""
    return f"origin {source_uri!a} {frame} {uid}"


def format_legacy_origin_key(source_uri: str, frame: int, uid: str) -> str:
    """An index of format 1 or 2 has no content hashes, so there the origin is the key."""
    return f"old {format_origin_key(source_uri, frame, uid)}"


def format_legacy_instance_key(uid: str, frame: int) -> str:
    """Return the key that matches a moved DICOM file in an index of format 1 or 2."""
    return f"old instance {uid} {frame}"


def format_unread_key(source_uri: str, frame: int, uid: str) -> str:
    """Return a placeholder for the id and the content hash of a frame in a dry run, which reads no pixels."""
    return f"unread {format_origin_key(source_uri, frame, uid)}"


def is_unread_key(key: str) -> bool:
    return key.startswith("unread ")
