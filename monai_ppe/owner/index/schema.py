"""The tables of the index."""

FORMAT_VERSION = 4

GENERATIONS_TABLE = """
CREATE TABLE generations (number INTEGER PRIMARY KEY, token TEXT NOT NULL, follows_gap INTEGER NOT NULL);
"""

# Column names are part of the format: `picture` is a content hash, `family` a split group, `stamp` a file signature,
# `blanked` the redacted fraction, `doubt` the review priority, and `place` a feature's position.
# An address is an absolute path or a URL, stored as bytes because not every file name is text.
# Labels are JSON lists of class names, and NULL where there is no label.
SCHEMA = f"""
CREATE TABLE owner (fingerprint TEXT NOT NULL);
{GENERATIONS_TABLE}
-- Each export, as its last run left it. `digest` is that of its datalist, by which a moved directory is known.
CREATE TABLE exports (
    id INTEGER PRIMARY KEY, token TEXT UNIQUE, folder BLOB UNIQUE, digest TEXT, cipher TEXT,
    public INTEGER NOT NULL, keep_text INTEGER NOT NULL, multi_label INTEGER NOT NULL,
    labelling TEXT, classes TEXT NOT NULL DEFAULT '[]', named INTEGER NOT NULL DEFAULT 0,
    migrated INTEGER NOT NULL DEFAULT 0, task_name TEXT NOT NULL DEFAULT '', task_number INTEGER NOT NULL DEFAULT 0
);
-- The ciphers of exports from older formats, one for gray images and one for color. Their ids can be computed again.
CREATE TABLE migrated_ciphers (export INTEGER NOT NULL, spec TEXT NOT NULL);
-- Those of them without MinHash features, with their directories, until those have been read from there.
CREATE TABLE lacking_anchors (export INTEGER PRIMARY KEY, folder BLOB NOT NULL);
-- Each run that wrote an export. Older formats kept neither times nor directory digests.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, export INTEGER NOT NULL, finished_at TEXT, classes TEXT NOT NULL,
    labelled INTEGER NOT NULL, cipher TEXT NOT NULL, public INTEGER NOT NULL, counts TEXT NOT NULL,
    datalist_digest TEXT, folder_digest TEXT
);

-- Work that a later run need not repeat: headers read, frames prepared, and images encrypted.
CREATE TABLE headers (
    export INTEGER, address BLOB, stamp TEXT NOT NULL, identity TEXT NOT NULL,
    frames INTEGER NOT NULL, longest_side INTEGER NOT NULL, maybe_colour INTEGER NOT NULL,
    PRIMARY KEY (export, address)
);
CREATE TABLE frames (
    export INTEGER, address BLOB, frame INTEGER, stamp TEXT NOT NULL, id TEXT, picture TEXT NOT NULL,
    aliases TEXT NOT NULL, problem TEXT,
    PRIMARY KEY (export, address, frame)
);
CREATE TABLE ciphertexts (
    export INTEGER, id TEXT, checksum TEXT NOT NULL, boxes TEXT NOT NULL, blanked REAL NOT NULL, doubt REAL NOT NULL,
    made_grey INTEGER NOT NULL, anchors BLOB,
    PRIMARY KEY (export, id)
);

-- The remaining tables are permanent. First, every image that an export has ever listed.
CREATE TABLE sent (
    export INTEGER, id TEXT, address BLOB, frame INTEGER, split TEXT, relative TEXT NOT NULL, identity TEXT NOT NULL,
    patient TEXT NOT NULL, family TEXT NOT NULL, labels TEXT, picture TEXT NOT NULL,
    last_run INTEGER NOT NULL, labelled_run INTEGER NOT NULL, withdrawn INTEGER NOT NULL DEFAULT 0,
    PRIMARY KEY (id, export, address, frame, split)
);
CREATE INDEX sent_by_run ON sent (last_run, address);
CREATE INDEX sent_by_picture ON sent (picture);
CREATE INDEX sent_by_family ON sent (family);

-- The split of each patient, study and image; and ids that are placeholders and identify no patient.
CREATE TABLE splits (name TEXT PRIMARY KEY, split TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE placeholders (patient TEXT PRIMARY KEY) WITHOUT ROWID;

-- Each private image that was sent, with the lookup keys (`sightings`) and MinHash features (`anchors`) that match it.
CREATE TABLE ciphers (id INTEGER PRIMARY KEY, spec TEXT UNIQUE NOT NULL);
CREATE TABLE originals (id INTEGER PRIMARY KEY, relative TEXT NOT NULL, cipher INTEGER NOT NULL);
CREATE TABLE sightings (name TEXT, cipher INTEGER, original INTEGER NOT NULL, PRIMARY KEY (name, cipher)) WITHOUT ROWID;
CREATE TABLE anchors (
    hash INTEGER, place INTEGER, cipher INTEGER, original INTEGER NOT NULL, PRIMARY KEY (hash, place, cipher)
) WITHOUT ROWID;

PRAGMA user_version = {FORMAT_VERSION};
"""

# Applied after `SCHEMA` or a migration. `sample` is the address of the file that represents a volume, and
# `frame_picture` the content hash of a slice's frame as a 2-D image. The rows of a volume that was sent are permanent.
VOLUME_SCHEMA = """
DELETE FROM headers;  -- a cache, whose rows lack fields that are read now
ALTER TABLE headers ADD COLUMN series_info TEXT;
CREATE TABLE slices (
    export INTEGER, id TEXT, sample BLOB, number INTEGER, address BLOB NOT NULL, relative TEXT NOT NULL,
    frame INTEGER NOT NULL, identity TEXT NOT NULL, picture TEXT, frame_picture TEXT, boxes TEXT,
    is_aligned INTEGER NOT NULL, is_distinctive INTEGER NOT NULL, anchors BLOB,
    PRIMARY KEY (export, id, sample, number)
);
CREATE INDEX slices_by_picture ON slices (picture);
CREATE INDEX slices_by_frame_picture ON slices (frame_picture);
"""
