# Train EfficientNetV2-B0 on the canonical layout of a tiles export, or on an etc-gray or plain one (Ahmad and Shin).
model_name: tf_efficientnetv2_b0.in1k  # any timm network
pretrained: true  # downloads ImageNet weights from huggingface.co
layout_size: auto  # under tiles, the size that the layout is resized to; auto is 32, or 64 with zones
epochs: 10
patience: 5  # stop after this many epochs with no lower validation loss; 0 never stops
learning_rate: 0.001
weight_decay: 0.01
# Under tiles: affine (auto with zones), mixup (auto without) or none.
# Otherwise: block (auto under etc-gray), block-offline, conventional (auto), mix, mixup or none.
augmentation: auto

network_def:
  _target_: monai_ppe.bundle.create_classifier
  dataset_dir: "@dataset_dir"
  bundle_root: "@bundle_root"
  network: timm
  model_name: "@model_name"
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
  label_smoothing: 0.0
