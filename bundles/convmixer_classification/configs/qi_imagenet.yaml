# An overlay on train.yaml: fine-tune ConvMixer-1024/20 from plain ImageNet weights, with a new permutation matrix.
# Export with --block-size 14. The paper gives the rate and epochs; SGD in steps is our reading of the code it cites.
dim: 1024
depth: 20
kernel_size: 9
patch_size: 14
pretrained: convmixer_1024_20_ks9_p14.in1k
epochs: 15
patience: null
batch_size: 64
learning_rate: 0.01
weight_decay: 0.0001
recipe#optimizer: sgd
recipe#schedule: steps
