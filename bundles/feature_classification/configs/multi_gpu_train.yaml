# An overlay for torchrun: one rank for each GPU, or CPU ranks where there is none. It applies to all three configs.
#   torchrun --standalone --nproc_per_node 2 -m monai.bundle run \
#       --config_file "['configs/train.yaml','configs/multi_gpu_train.yaml']" --dataset_dir EXPORT --output_dir RUN
# batch_size is for each rank. Several nodes need output_dir on a shared file system.
distributed: true
