{{ title }}
#   python -m monai.bundle run --config_file configs/train.yaml --dataset_dir EXPORT --output_dir RUN
# Any setting can be overridden in the same way.
dataset_dir: null  # an export, or several separated by commas
output_dir: null
{{ settings.rstrip() }}
{% if "batch_size" not in bundle_config %}
batch_size: auto  # 32; on a GPU up to 128, as long as an epoch keeps 64 steps; 8 for volumes
{% endif %}
validation_batch_size: auto
{% if "val_interval" not in bundle_config %}
val_interval: 1  # epochs between validations; the last epoch is always validated
{% endif %}
{% if "keep_within" not in bundle_config %}
keep_within: 0  # keep the last epoch whose validation loss is within this fraction of the lowest
{% endif %}
seed: 0
finetune_from: null  # a model.pt to start from; its last layer is dropped if the classes differ
balance_classes: true  # weight the loss so that rare classes count as much as common ones
{% if "mixed_precision" not in bundle_config %}
mixed_precision: true  # on a GPU, and on a CPU with bfloat16 instructions
{% endif %}
cuda_graphs: false  # on one GPU, capture the forward and backward passes once, and replay them
compile: false  # use torch.compile; auto does for 20,000 steps or more on a GPU
deterministic: true  # false lets a GPU choose faster kernels, whose results vary from run to run
cache_gb: auto  # a larger split streams from disk; auto is 4, or half of a GPU's free memory
cache_dir: "@output_dir"  # for a temporary file of the fixed features that exceed cache_gb; False disables it
workers: 2  # processes that read a streamed split

network_def:{{ components }}
# From here on the bundles are identical. In monai_ppe's repository, tools/bundles generates this file.
imports:
  - $import monai_ppe.bundle as bundle
  - $import operator
bundle_root: $@runner.find_bundle_root()
device: $bundle.get_device()
distributed: false
is_output_disabled: $bundle.get_rank() > 0 or not @output_dir  # only rank 0 writes
exports: {_target_: monai_ppe.bundle.Exports, dataset_dir: "@dataset_dir"}
run_directory: {_target_: monai_ppe.bundle.RunDirectory, output_dir: "@output_dir", keep_within: "@keep_within"}
validation_schedule: {_target_: monai_ppe.bundle.ValidationSchedule, interval: "@val_interval"}
network:
  _target_: monai_ppe.bundle.prepare_network
  network: "@network_def"
  device: "@device"
  finetune_from: "@finetune_from"
loss:
  _target_: monai_ppe.bundle.TrainingLoss
  network: "@network"
  dataset: "@train#dataset"
  training_config: "@recipe"
optimizer: $@recipe.create_optimizer(@network)
lr_scheduler: $@recipe.create_scheduler(@optimizer, @train#trainer#max_epochs, len(@train#dataloader))

train:
  preprocessing: {_target_: monai_ppe.bundle.BatchAugmentation, name: "@augmentation", spec: $@network.spec}
  dataset:
    _target_: monai_ppe.bundle.ExportDataset
    data: $@exports.get_datalist("training", @network.spec)
    spec: $@network.spec
    device: "@device"
    cache_gb: "@cache_gb"
    cache_dir: "@cache_dir"
    feature_extractor: $bundle.get_feature_extractor(@network, @train#preprocessing)
  dataloader:
    _target_: monai_ppe.bundle.BatchLoader
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    seed: "@seed"
    workers: "@workers"
    copy_count: $bundle.get_copy_count(@train#preprocessing)
  inferer: {_target_: monai.inferers.SimpleInferer}
  key_metric: null
  handlers:  # at each event they are called in this order
    - _target_: monai_ppe.bundle.FeatureScalerHandler
      _disabled_: $bool(@finetune_from)
      network: "@network"
      dataset: "@train#dataset"
    - _target_: monai_ppe.bundle.CompileHandler
      cuda_graphs: "@cuda_graphs"
      compile: "@compile"
    - _target_: monai_ppe.bundle.EpochSeedHandler
      seed: "@seed"
    - _target_: monai_ppe.bundle.GradientClipHandler
      _disabled_: $not @recipe.clip
      max_norm: $@recipe.clip
    - _target_: monai.handlers.LrScheduleHandler
      lr_scheduler: "@lr_scheduler"
      epoch_level: false
      print_lr: false
    - _target_: monai_ppe.bundle.EpochStatsHandler
    - _target_: monai_ppe.bundle.UpdateBatchNormHandler
      network: "@network"
      logit_model: "@validate#evaluator#network"
      dataset: "@train#dataset"
      schedule: "@validation_schedule"
    - _target_: monai_ppe.bundle.EnsembleWeightHandler
      network: "@network"
      dataset: "@validate#dataset"
      training_dataset: "@train#dataset"
      balance_classes: $@recipe.balance_classes
      schedule: "@validation_schedule"
    - _target_: monai_ppe.bundle.ScheduledValidationHandler
      validator: "@validate#evaluator"
      schedule: "@validation_schedule"
    - _target_: monai_ppe.bundle.HistoryHandler
      run_directory: "@run_directory"
      validator: "@validate#evaluator"
      schedule: "@validation_schedule"
    - _target_: monai_ppe.bundle.CheckpointHandler
      run_directory: "@run_directory"
      network: "@network"
      training_config: "@recipe"
      scheduler: "@lr_scheduler"
      datasets: ["@train#dataset", "@validate#dataset"]
      schedule: "@validation_schedule"
    - _target_: monai.handlers.StatsHandler
      _disabled_: "@is_output_disabled"
      iteration_log: false
      epoch_log: "@validation_schedule"
      epoch_print_logger: $bundle.print_epoch_metrics
    - _target_: monai.handlers.TensorBoardStatsHandler
      _disabled_: "@is_output_disabled"
      log_dir: $str(@run_directory.path / "tensorboard")
      iteration_log: false
      epoch_log: "@validation_schedule"
    - _target_: monai_ppe.bundle.EarlyStoppingHandler
      _disabled_: $not @recipe.patience
      run_directory: "@run_directory"
      patience: $@recipe.patience
    - _target_: monai_ppe.bundle.FinalizeModelHandler
      _disabled_: "@is_output_disabled"
      run_directory: "@run_directory"
      training_dataset: "@train#dataset"
      validation_dataset: "@validate#dataset"
  trainer:
    _target_: monai.engines.SupervisedTrainer
    device: "@device"
    max_epochs: "@epochs"
    train_data_loader: "@train#dataloader"
    prepare_batch:
      _target_: monai_ppe.bundle.PrepareBatch
      network: "@network"
      preprocessing: "@train#preprocessing"
    network:
      _target_: monai_ppe.bundle.LogitModel
      network: "@network"
      mixed_precision: "@mixed_precision"
    inferer: "@train#inferer"
    loss_function: "@loss"
    optimizer: "@optimizer"
    optim_set_to_none: true
    amp: $@mixed_precision and bundle.get_autocast_dtype(@device) == torch.float16  # only that needs a scaled loss
    decollate: false
    key_train_metric: "@train#key_metric"
    train_handlers: "@train#handlers"

validate:
  dataset:
    _target_: monai_ppe.bundle.ExportDataset
    data: $@exports.get_datalist("validation", @network.spec)
    spec: $@network.spec
    device: "@device"
    cache_gb: "@cache_gb"
    cache_dir: "@cache_dir"
    feature_extractor: $bundle.get_feature_extractor(@network)
  dataloader:
    _target_: monai_ppe.bundle.BatchLoader
    dataset: "@validate#dataset"
    batch_size: "@validation_batch_size"
    workers: "@workers"
  inferer: {_target_: monai.inferers.SimpleInferer}
  key_metric:
    val_loss:
      _target_: monai_ppe.bundle.CalibratedLossMetric
      network: "@network"
      dataset: "@validate#dataset"
      training_dataset: "@train#dataset"
      balance_classes: $@recipe.balance_classes
  additional_metrics: null  # your own metrics, by name; they appear in the history
  handlers: []
  evaluator:
    _target_: monai.engines.SupervisedEvaluator
    device: "@device"
    val_data_loader: "@validate#dataloader"
    prepare_batch: {_target_: monai_ppe.bundle.PrepareBatch, network: "@network"}
    network:
      _target_: monai_ppe.bundle.LogitModel
      network: "@network"
      mixed_precision: "@mixed_precision"
    inferer: "@validate#inferer"
    decollate: false
    key_val_metric: "@validate#key_metric"
    additional_metrics: "@validate#additional_metrics"
    metric_cmp_fn: $operator.lt
    val_handlers: "@validate#handlers"

initialize:
  - $bundle.initialize_runtime(@seed, @distributed, @deterministic)
runner: $bundle.ConfigRunner(@known_settings, @number_settings)
run:
  - $@runner.run("job")
job:
  - $bundle.check_run_arguments(@dataset_dir, @output_dir)
  - $(@recipe, @run_directory, @validation_schedule)  # invalid settings are refused before any image is read
  - "@network"
  - $@train#trainer.run()
finalize:
  - $bundle.finalize_runtime()
