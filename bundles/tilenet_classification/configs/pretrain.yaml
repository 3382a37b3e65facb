# Pretrain TileNet on public images, exported with --scheme plain --public-data. It needs no labels.
#   python -m monai.bundle run --config_file configs/pretrain.yaml --dataset_dir PUBLIC --output_dir PRETRAINED
dataset_dir: null
output_dir: null
split: all  # or training, to keep the others unseen
steps: 12000
learning_rate: 0.005
block_size: null  # that of the exports that you will fine-tune on; null is the default of tiles
width: 96
seed: 0

imports:
  - $import monai_ppe.bundle as bundle
pretrain:
  _target_: monai_ppe.bundle.pretrain_tilenet
  exports: {_target_: monai_ppe.bundle.Exports, dataset_dir: "@dataset_dir"}
  run_directory: {_target_: monai_ppe.bundle.RunDirectory, output_dir: "@output_dir"}
  device: $bundle.get_device()
  split: "@split"
  steps: "@steps"
  learning_rate: "@learning_rate"
  block_size: "@block_size"
  width: "@width"
initialize:
  - $bundle.initialize_runtime(@seed)
runner: $bundle.ConfigRunner()
run:
  - $@runner.run("job")
job:
  - $bundle.check_run_arguments(@dataset_dir, @output_dir)
  - "@pretrain"
