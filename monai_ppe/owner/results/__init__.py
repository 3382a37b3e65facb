"""The owner's outputs: linked predictions, metrics, DICOM reports and the ledger."""
