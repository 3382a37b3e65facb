# An overlay on train.yaml: ConvMixer-512/16 on CIFAR-10 at 224 px, with the optimizer that a ConvMixer author posted.
# The paper trains for 400 epochs on ciphertext and 300 on plaintext. Add qi_augmentation.yaml for its augmentation.
dim: 512
depth: 16
kernel_size: 9
epochs: 400
patience: null
batch_size: 64
learning_rate: 0.01
weight_decay: 0.01
augmentation: mix
recipe#epsilon: 0.001
