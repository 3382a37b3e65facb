# An overlay on train.yaml: ShakeDrop PyramidNet-110 on CIFAR-10 at 32 px, as Madono et al. train it.
adapt: ele  # ELE-AdaptNet in front of it; le for LE-AdaptNet, false for none
depth: 110
alpha: 270
network_def:
  _target_: monai_ppe.bundle.create_classifier
  dataset_dir: "@dataset_dir"
  network: pyramidnet
  adapt: "@adapt"
  depth: "@depth"
  alpha: "@alpha"
epochs: 300
patience: null
batch_size: 128
learning_rate: 0.1
weight_decay: 0.0005
penalty_weight: 1.0  # the network weights its own two penalties
recipe#optimizer: sgd
recipe#schedule: steps
recipe#clip: null
