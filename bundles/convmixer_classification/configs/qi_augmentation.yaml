# An overlay on train.yaml: RandAugment, mixup, cutmix and erasing before encryption, as in the paper.
# It runs the owner's code and needs the key, in MONAI_PPE_PUBLIC_KEY_FILE. For public data only.
train#preprocessing:
  _target_: monai_ppe.bundle.PlaintextAugmentation
  dataset_dir: "@dataset_dir"
