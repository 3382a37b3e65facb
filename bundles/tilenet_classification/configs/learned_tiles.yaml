# An overlay on train.yaml: TileNet, which learns each tile's features. It reads tiles of any size, and ignores zones.
epochs: 100
patience: 50
keep_within: 0
batch_size: auto
learning_rate: 0.005
weight_decay: 0.05
width: 96  # features for each tile
tiles_per_step: 256  # random tiles of each image in a training step
augmentation: none  # sampling tiles is the augmentation; mix also works under tiles

network_def#network: tilenet
network_def#tiles_per_step: "@tiles_per_step"
