"""One public function for each command that a program would call. Import them from `monai_ppe`."""
