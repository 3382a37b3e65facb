"""Image sources (directories and DICOMweb servers), and the header scan that selects their files."""
