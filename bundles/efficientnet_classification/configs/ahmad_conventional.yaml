# An overlay on train.yaml: Ahmad and Shin's baseline, which flips, rotates, zooms and translates the whole image.
augmentation: conventional
