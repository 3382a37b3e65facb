# Train TileNet on an export made with the default scheme, tiles.
#   python -m monai.bundle run --config_file configs/train.yaml --dataset_dir EXPORT --output_dir RUN
# Any setting can be overridden in the same way.
dataset_dir: null  # an export, or several parted by commas
output_dir: null
epochs: 100
patience: 50  # stop after this many epochs with no lower validation loss; 0 never stops
batch_size: 32
validation_batch_size: 4  # validation uses every tile, and small batches stay in the processor's cache
learning_rate: 0.005
weight_decay: 0.05
width: 96  # features for each tile
tiles_per_step: 256  # random tiles of each image in a training step
augmentation: none  # drawing tiles is the augmentation; mix also works under tiles
seed: 0
finetune_from: null  # a model.pt to start from; its last layer is dropped if the classes differ
balance_classes: true  # weight the loss so that rare classes count as much as common ones
mixed_precision: true  # on a GPU, and on a processor with bfloat16 instructions
cache_gb: 4  # a split that is larger than this streams from disk
workers: 2  # processes that read a streamed split

network_def:
  _target_: monai_ppe.server.classifier.new_classifier
  dataset_dir: "@dataset_dir"
  network: tilenet
  width: "@width"
  tiles_per_step: "@tiles_per_step"
recipe:
  _target_: monai_ppe.server.recipe.Recipe
  learning_rate: "@learning_rate"
  weight_decay: "@weight_decay"
  balance_classes: "@balance_classes"
  patience: "@patience"
  seed: "@seed"
  optimizer: adamw  # or sgd, with Nesterov momentum 0.9
  schedule: one-cycle  # or steps: a tenth at half, and again at three quarters
  label_smoothing: 0.05

imports:
  - $import monai_ppe.server.runtime as runtime
bundle_root: .
device: $runtime.pick_device()
distributed: false
exports: {_target_: monai_ppe.server.data.Exports, dataset_dir: "@dataset_dir"}
train:
  dataset:
    _target_: monai_ppe.server.data.ExportDataset
    exports: "@exports"
    split: training
    spec: $@network_def.spec
    cache_gb: "@cache_gb"
  preprocessing: {_target_: monai_ppe.server.augment.Augment, name: "@augmentation", spec: $@network_def.spec}
  dataloader:
    _target_: monai_ppe.server.data.make_loader
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    seed: "@seed"
    workers: "@workers"
    copies: $getattr(@train#preprocessing, "copies", 1)
  inferer: {_target_: monai.inferers.SimpleInferer}
  handlers:
    - _target_: monai.handlers.TensorBoardStatsHandler
      _disabled_: $runtime.rank() > 0 or not @output_dir
      log_dir: $str(@run_folder.path / "tensorboard")
      iteration_log: false
  trainer:
    _target_: monai_ppe.server.trainer.ExportTrainer
    folder: "@run_folder"
    device: "@device"
    max_epochs: "@epochs"
    network: "@network_def"
    loader: "@train#dataloader"
    inferer: "@train#inferer"
    preprocessing: "@train#preprocessing"
    recipe: "@recipe"
    validator: "@validate#evaluator"
    finetune_from: "@finetune_from"
    mixed_precision: "@mixed_precision"
    handlers: "@train#handlers"
validate:
  dataset:
    _target_: monai_ppe.server.data.ExportDataset
    exports: "@exports"
    split: validation
    spec: $@network_def.spec
    cache_gb: "@cache_gb"
  preprocessing: null
  dataloader:
    _target_: monai_ppe.server.data.make_loader
    dataset: "@validate#dataset"
    batch_size: "@validation_batch_size"
    workers: "@workers"
  inferer: {_target_: monai.inferers.SimpleInferer}
  handlers: []
  evaluator:
    _target_: monai_ppe.server.evaluator.ExportEvaluator
    device: "@device"
    network: "@network_def"
    loader: "@validate#dataloader"
    inferer: "@validate#inferer"
    mixed_precision: "@mixed_precision"
    handlers: "@validate#handlers"
run_folder: {_target_: monai_ppe.server.run_folder.RunFolder, output_dir: "@output_dir"}
initialize:
  - $runtime.start(@seed, @distributed)
run:
  - $runtime.need(@dataset_dir, @output_dir)
  - $@run_folder
  - $@train#trainer.run()
finalize:
  - $runtime.stop()
