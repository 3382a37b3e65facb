"""What the owner's packages share: the process pool, DICOM identifiers and file statuses."""
