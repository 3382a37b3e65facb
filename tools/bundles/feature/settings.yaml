# Train linear classifiers and small MLPs on an export made with the scheme features.
epochs: 20
val_interval: 5  # epochs between validations; the last epoch is always validated
patience: 0  # stop after this many epochs with no lower validation loss; 0 never stops
keep_within: 0.02  # keep the last epoch whose validation loss is within this fraction of the lowest
batch_size:  # from 8 to 256, so that an epoch has about 50 steps
  _target_: monai_ppe.bundle.compute_batch_size
  image_count: $len(@train#dataset)
learning_rate: 0.002
penalty_weight: 1.0  # scales the L2 penalty of every ensemble member
width: 256  # the hidden units of each MLP
augmentation: mixup  # or none
mixed_precision: false  # the network is too small to gain from it

network_def:
  _target_: monai_ppe.bundle.create_classifier
  dataset_dir: "@dataset_dir"
  bundle_root: "@bundle_root"
  network: feature_head
  width: "@width"
recipe:
  _target_: monai_ppe.bundle.TrainingConfig
  learning_rate: "@learning_rate"
  weight_decay: 0.0
  penalty_weight: "@penalty_weight"
  balance_classes: "@balance_classes"
  patience: "@patience"
  seed: "@seed"
  optimizer: adamw  # or sgd, with Nesterov momentum 0.9
  schedule: one-cycle  # or steps: divide the rate by 10 at 50% and at 75% of the steps
  label_smoothing: 0.0
