"""DICOM Structured Reports: what they state, how they are encoded, and where they are stored."""
