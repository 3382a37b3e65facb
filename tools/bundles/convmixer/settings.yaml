# Train ConvMixer on the canonical layout of a tiles export, or on a block-scramble one (Qi, MaungMaung and Kiya).
dim: 128  # the paper's sizes are in qi_cifar10.yaml and qi_imagenet.yaml
depth: 4
kernel_size: 5
patch_size: null  # null takes the export's block size; under tiles, 8
permutation: auto  # the learned matrix; auto omits it under tiles
layout_size: auto  # under tiles, the size that the layout is resized to; auto is 32, or 64 with zones
penalty_weight: 0.0001  # lambda of the paper's eq. 11
pretrained: null  # a timm ConvMixer of the same sizes to start from
epochs: 20
patience: 10  # stop after this many epochs with no lower validation loss; 0 never stops
learning_rate: 0.003
weight_decay: 0.01
# Under tiles: affine (auto with zones), mixup (auto without) or none.
# Otherwise: none, or mix: mixup, and cutmix and erasing of whole blocks.
augmentation: $'auto' if @network.spec.cipher.scheme == 'tiles' else 'none'

network_def:
  _target_: monai_ppe.bundle.create_classifier
  dataset_dir: "@dataset_dir"
  bundle_root: "@bundle_root"
  network: convmixer
  dim: "@dim"
  depth: "@depth"
  kernel_size: "@kernel_size"
  patch_size: "@patch_size"
  permutation: "@permutation"
  pretrained: "@pretrained"
  layout_size: "@layout_size"
recipe:
  _target_: monai_ppe.bundle.TrainingConfig
  learning_rate: "@learning_rate"
  weight_decay: "@weight_decay"
  balance_classes: "@balance_classes"
  patience: "@patience"
  seed: "@seed"
  optimizer: adamw  # or sgd, with Nesterov momentum 0.9
  schedule: one-cycle  # or steps: divide the rate by 10 at 50% and at 75% of the steps
  clip: 1.0  # the maximum gradient norm
  penalty_weight: "@penalty_weight"
