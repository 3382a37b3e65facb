# An overlay on train.yaml: Ahmad and Shin's method. An epoch holds each image and its seven rotated and flipped copies.
# The paper states no optimizer, rate or epochs, so those of train.yaml apply.
augmentation: block-offline
