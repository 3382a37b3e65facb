# Train ZoneNet on an export made with the default scheme, tiles.
epochs: 30
patience: 0  # stop after this many epochs with no lower validation loss; 0 never stops
keep_within: 0.02  # keep the last epoch whose validation loss is within this fraction of the lowest
batch_size:  # from 8 to 256, so that an epoch has about 50 steps
  _target_: monai_ppe.bundle.compute_batch_size
  image_count: $len(@train#dataset)
learning_rate: 0.003
weight_decay: 0.15
width: 32  # scales the channels of every ensemble member
augmentation: none  # or mixup; ZoneNet always applies affine augmentation to its coarse reconstruction

network_def:
  _target_: monai_ppe.bundle.create_classifier
  dataset_dir: "@dataset_dir"
  bundle_root: "@bundle_root"
  network: zonenet2  # a run that resumes or fine-tunes a checkpoint keeps that version of ZoneNet
  output_dir: "@output_dir"
  finetune_from: "@finetune_from"
  width: "@width"
recipe:
  _target_: monai_ppe.bundle.TrainingConfig
  learning_rate: "@learning_rate"
  weight_decay: "@weight_decay"
  balance_classes: "@balance_classes"
  patience: "@patience"
  seed: "@seed"
  optimizer: adamw  # or sgd, with Nesterov momentum 0.9
  schedule: one-cycle  # or steps: divide the rate by 10 at 50% and at 75% of the steps
  label_smoothing: 0.05
