# Classify an export, labelled or not, and write predictions.csv.
#   python -m monai.bundle run --config_file configs/inference.yaml --dataset_dir EXPORT --output_dir RUN
# Any setting can be overridden in the same way.
dataset_dir: null  # an export, or several parted by commas
output_dir: null
checkpoint: $@output_dir and str(@output_dir) + "/model.pt"  # it names its own network and settings
split: test  # or training, validation or all
batch_size: 4
cache_gb: 4  # a split that is larger than this streams from disk
workers: 2  # processes that read a streamed split

imports:
  - $import monai_ppe.server.runtime as runtime
  - $from monai_ppe.server.evaluator import write_predictions
bundle_root: .
device: $runtime.pick_device()
distributed: false
exports: {_target_: monai_ppe.server.data.Exports, dataset_dir: "@dataset_dir"}
network_def:
  _target_: monai_ppe.server.checkpoint.saved_classifier
  checkpoint: "@checkpoint"
  dataset_dir: "@dataset_dir"
  untrained: {network: tilenet}
dataset:
  _target_: monai_ppe.server.data.ExportDataset
  exports: "@exports"
  split: "@split"
  spec: $@network_def.spec
  labelled: false
  cache_gb: "@cache_gb"
dataloader:
  _target_: monai_ppe.server.data.make_loader
  dataset: "@dataset"
  batch_size: "@batch_size"
  workers: "@workers"
inferer: {_target_: monai.inferers.SimpleInferer}
handlers: []
evaluator:
  _target_: monai_ppe.server.evaluator.ExportEvaluator
  device: "@device"
  network: "@network_def"
  loader: "@dataloader"
  inferer: "@inferer"
  handlers: "@handlers"
initialize:
  - $runtime.start(distributed=@distributed)
run:
  - $runtime.need(@dataset_dir, @output_dir, @checkpoint)
  - $write_predictions(@evaluator, @output_dir)
finalize:
  - $runtime.stop()
