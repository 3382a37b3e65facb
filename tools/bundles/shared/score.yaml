{% if evaluating %}
# Evaluate a trained network, and write metrics.json and metrics.html.
#   python -m monai.bundle run --config_file configs/evaluate.yaml --dataset_dir EXPORT --output_dir RUN
{% else %}
# Classify an export, labeled or not, and write predictions.csv.
#   python -m monai.bundle run --config_file configs/inference.yaml --dataset_dir EXPORT --output_dir RUN
{% endif %}
# Any setting can be overridden in the same way.
dataset_dir: null  # an export, or several separated by commas
output_dir: null
checkpoint: $bundle.find_checkpoint(@output_dir, @bundle_root)  # RUN/model.pt; it names its own network and settings
split: test  # or training, validation or all
{% if evaluating %}
positive: null  # the positive class, by name or index; inferred from names such as covid and normal
{% endif %}
batch_size: auto
cache_gb: auto  # a larger split streams from disk; auto is 4, or half of a GPU's free memory
workers: 2  # processes that read a streamed split

# In monai_ppe's repository, tools/bundles generates this file.
imports:
  - $import monai_ppe.bundle as bundle
bundle_root: $@runner.find_bundle_root()
device: $bundle.get_device()
distributed: false
exports: {_target_: monai_ppe.bundle.Exports, dataset_dir: "@dataset_dir"}
network_def:
  _target_: monai_ppe.bundle.CheckpointClassifier
  checkpoint: "@checkpoint"
  untrained: {{ untrained }}
network: $@network_def.to(@device)
dataset:
  _target_: monai_ppe.bundle.ExportDataset
{% if evaluating %}
  data: $bundle.filter_seen_images(@exports.get_datalist(@split, @network.spec), @network, @split)
{% else %}
  data: $@exports.get_datalist(@split, @network.spec, labelled=False)
{% endif %}
  spec: $@network.spec
  device: "@device"
  cache_gb: "@cache_gb"
dataloader:
  _target_: monai_ppe.bundle.BatchLoader
  dataset: "@dataset"
  batch_size: "@batch_size"
  workers: "@workers"
inferer: {_target_: monai.inferers.SimpleInferer}
key_metric: null
handlers:
{% if evaluating %}
  - _target_: monai_ppe.bundle.MetricsWriter
    checkpoint: "@checkpoint"
    split: "@split"
    positive: "@positive"
    exports: "@exports"
{% else %}
  - _target_: monai_ppe.bundle.PredictionWriter
    checkpoint: "@checkpoint"
{% endif %}
    network: "@network"
    dataset: "@dataset"
    output_dir: "@output_dir"
evaluator:
  _target_: monai.engines.SupervisedEvaluator
  device: "@device"
  val_data_loader: "@dataloader"
  network: "@network"
  inferer: "@inferer"
  decollate: false
  key_val_metric: "@key_metric"
  val_handlers: "@handlers"

initialize:
  - $bundle.initialize_runtime(distributed=@distributed)
runner: $bundle.ConfigRunner(@known_settings, @number_settings)
run:
  - $@runner.run("job")
job:
  - $bundle.check_run_arguments(@dataset_dir, @output_dir, @checkpoint)
  - $@evaluator.run()
finalize:
  - $bundle.finalize_runtime()
