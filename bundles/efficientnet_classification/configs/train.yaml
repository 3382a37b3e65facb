# Train EfficientNetV2-B0 on an etc-gray or plain export (Ahmad and Shin).
#   python -m monai.bundle run --config_file configs/train.yaml --dataset_dir EXPORT --output_dir RUN
# Any setting can be overridden in the same way.
dataset_dir: null  # an export, or several parted by commas
output_dir: null
model_name: tf_efficientnetv2_b0.in1k  # any timm network
pretrained: true  # downloads ImageNet weights from huggingface.co
epochs: 10
patience: 5  # stop after this many epochs with no lower validation loss; 0 never stops
learning_rate: 0.001
weight_decay: 0.01
augmentation: auto  # block, block-offline, conventional, mix or none; auto is block under etc-gray
batch_size: auto  # 32; on a GPU up to 128, as long as an epoch keeps 64 steps
validation_batch_size: auto
val_interval: 1  # epochs from one validation to the next
keep_within: 0  # keep the last epoch whose validation loss is within this share of the lowest
seed: 0
finetune_from: null  # a model.pt to start from; its last layer is dropped if the classes differ
balance_classes: true  # weight the loss so that rare classes count as much as common ones
mixed_precision: true  # on a GPU, and on a processor with bfloat16 instructions
cuda_graphs: false  # on one GPU, record the network's step once and replay it
compile: false  # use torch.compile; auto does for 20,000 steps or more on a GPU
deterministic: true  # false lets a GPU choose quicker kernels, whose results vary from run to run
cache_gb: auto  # a larger split streams from disk; auto is 4, or half of a GPU's free memory
workers: 2  # processes that read a streamed split

network_def:
  _target_: monai_ppe.server.models.classifier.new_classifier
  dataset_dir: "@dataset_dir"
  network: timm
  model_name: "@model_name"
  pretrained: "@pretrained"
recipe:
  _target_: monai_ppe.server.training.training_config.Recipe
  learning_rate: "@learning_rate"
  weight_decay: "@weight_decay"
  balance_classes: "@balance_classes"
  patience: "@patience"
  seed: "@seed"
  optimizer: adamw  # or sgd, with Nesterov momentum 0.9
  schedule: one-cycle  # or steps: a tenth at half, and again at three quarters
  label_smoothing: 0.0

# From here on the three bundles are alike. In monai_ppe's repository, tools/bundles generates this file.
imports:
  - $import monai_ppe.server.runtime as runtime
  - $import operator
  - $from monai_ppe.server.training.handlers.history import print_epoch
  - $from monai_ppe.server.training.config_runner import launch
  - $from monai_ppe.server.training.prepare_batch import once_for_each_image
bundle_root: .
device: $runtime.pick_device()
distributed: false
is_silent: $runtime.rank() > 0 or not @output_dir  # only the first rank writes
exports: {_target_: monai_ppe.server.data.exports.Exports, dataset_dir: "@dataset_dir"}
run_folder: {_target_: monai_ppe.server.training.run_directory.RunFolder, output_dir: "@output_dir", keep_within: "@keep_within"}
network:
  _target_: monai_ppe.server.training.prepare_batch.ready_to_train
  network: "@network_def"
  device: "@device"
  finetune_from: "@finetune_from"
loss:
  _target_: monai_ppe.server.training.loss.TrainingLoss
  network: "@network"
  dataset: "@train#dataset"
  recipe: "@recipe"
optimizer: $@recipe.make_optimizer(@network)
lr_scheduler: $@recipe.make_scheduler(@optimizer, @train#trainer#max_epochs, len(@train#dataloader))

train:
  preprocessing: {_target_: monai_ppe.server.data.augmentation.Augment, name: "@augmentation", spec: $@network.spec}
  dataset:
    _target_: monai_ppe.server.data.dataset.ExportDataset
    data: $@exports.datalist("training", @network.spec)
    spec: $@network.spec
    device: "@device"
    cache_gb: "@cache_gb"
    summarise: $once_for_each_image(@network, @train#preprocessing)
  dataloader:
    _target_: monai_ppe.server.data.loader.BatchLoader
    dataset: "@train#dataset"
    batch_size: "@batch_size"
    seed: "@seed"
    workers: "@workers"
    copies: $getattr(@train#preprocessing, "copies", 1)
  inferer: {_target_: monai.inferers.SimpleInferer}
  key_metric: null
  handlers:  # at each event they are called in this order
    - _target_: monai_ppe.server.training.handlers.optimization.FitScales
      _disabled_: $bool(@finetune_from)
      network: "@network"
      dataset: "@train#dataset"
    - _target_: monai_ppe.server.training.handlers.compile.Accelerate
      cuda_graphs: "@cuda_graphs"
      compile: "@compile"
    - _target_: monai_ppe.server.training.handlers.optimization.SeedEachEpoch
      seed: "@seed"
    - _target_: monai_ppe.server.training.handlers.optimization.ClipGradients
      _disabled_: $not @recipe.clip
      largest_norm: $@recipe.clip
    - _target_: monai.handlers.LrScheduleHandler
      lr_scheduler: "@lr_scheduler"
      epoch_level: false
      print_lr: false
    - _target_: monai_ppe.server.training.handlers.history.TallySteps
    - _target_: monai_ppe.server.training.handlers.optimization.SettleBatchNorms
      network: "@network"
      learner: "@validate#evaluator#network"
      dataset: "@train#dataset"
      interval: "@val_interval"
    - _target_: monai_ppe.server.training.handlers.ensemble.WeighMembers
      network: "@network"
      dataset: "@validate#dataset"
      training: "@train#dataset"
      balance_classes: $@recipe.balance_classes
      interval: "@val_interval"
    - _target_: monai.handlers.ValidationHandler
      validator: "@validate#evaluator"
      interval: "@val_interval"
    - _target_: monai_ppe.server.training.handlers.history.RecordEpoch
      folder: "@run_folder"
      validator: "@validate#evaluator"
      interval: "@val_interval"
    - _target_: monai_ppe.server.training.handlers.checkpoint.KeepRun
      folder: "@run_folder"
      network: "@network"
      recipe: "@recipe"
      scheduler: "@lr_scheduler"
      datasets: ["@train#dataset", "@validate#dataset"]
      validation_handlers: "@validate#handlers"
      interval: "@val_interval"
    - _target_: monai.handlers.StatsHandler
      _disabled_: "@is_silent"
      iteration_log: false
      epoch_log: "$lambda engine, epoch: epoch % @val_interval == 0"
      epoch_print_logger: $print_epoch
    - _target_: monai.handlers.TensorBoardStatsHandler
      _disabled_: "@is_silent"
      log_dir: $str(@run_folder.path / "tensorboard")
      iteration_log: false
      epoch_log: "@val_interval"
    - _target_: monai_ppe.server.training.handlers.optimization.StopEarly
      _disabled_: $not @recipe.patience
      folder: "@run_folder"
      patience: $@recipe.patience
    - _target_: monai_ppe.server.training.handlers.checkpoint.FinishRun
      _disabled_: "@is_silent"
      folder: "@run_folder"
      training: "@train#dataset"
      validation: "@validate#dataset"
  trainer:
    _target_: monai.engines.SupervisedTrainer
    device: "@device"
    max_epochs: "@epochs"
    train_data_loader: "@train#dataloader"
    prepare_batch:
      _target_: monai_ppe.server.training.prepare_batch.PrepareBatch
      network: "@network"
      preprocessing: "@train#preprocessing"
    network:
      _target_: monai_ppe.server.training.prepare_batch.Uncalibrated
      network: "@network"
      mixed_precision: "@mixed_precision"
    inferer: "@train#inferer"
    loss_function: "@loss"
    optimizer: "@optimizer"
    optim_set_to_none: true
    amp: $@mixed_precision and runtime.reduced_precision(@device) == torch.float16  # only that needs a scaled loss
    decollate: false
    key_train_metric: "@train#key_metric"
    train_handlers: "@train#handlers"

validate:
  dataset:
    _target_: monai_ppe.server.data.dataset.ExportDataset
    data: $@exports.datalist("validation", @network.spec)
    spec: $@network.spec
    device: "@device"
    cache_gb: "@cache_gb"
    summarise: $once_for_each_image(@network)
  dataloader:
    _target_: monai_ppe.server.data.loader.BatchLoader
    dataset: "@validate#dataset"
    batch_size: "@validation_batch_size"
    workers: "@workers"
  inferer: {_target_: monai.inferers.SimpleInferer}
  key_metric:
    val_loss:
      _target_: monai_ppe.server.training.handlers.evaluation.Calibrate
      network: "@network"
      dataset: "@validate#dataset"
      training: "@train#dataset"
      balance_classes: $@recipe.balance_classes
  additional_metrics: null  # yours, by name; they appear in the history
  handlers:
    - _target_: monai.handlers.CheckpointSaver
      _disabled_: "@is_silent"
      save_dir: $str(@run_folder.weights.parent)
      save_dict: {model: "@network"}
      save_key_metric: true
      key_metric_filename: model.pt
      key_metric_negative_sign: true
  evaluator:
    _target_: monai.engines.SupervisedEvaluator
    device: "@device"
    val_data_loader: "@validate#dataloader"
    prepare_batch: {_target_: monai_ppe.server.training.prepare_batch.PrepareBatch, network: "@network"}
    network:
      _target_: monai_ppe.server.training.prepare_batch.Uncalibrated
      network: "@network"
      mixed_precision: "@mixed_precision"
    inferer: "@validate#inferer"
    decollate: false
    key_val_metric: "@validate#key_metric"
    additional_metrics: "@validate#additional_metrics"
    metric_cmp_fn: $operator.lt
    val_handlers: "@validate#handlers"

initialize:
  - $runtime.start(@seed, @distributed, @deterministic)
run:
  - $launch("job", @known_settings, @number_settings)
job:
  - $runtime.need(@dataset_dir, @output_dir)
  - $(@recipe, @run_folder)  # a bad recipe, or a finished run, is refused before any image is read
  - $@train#trainer.run()
finalize:
  - $runtime.stop()
known_settings: dataset_dir output_dir model_name pretrained epochs patience learning_rate weight_decay augmentation
  batch_size validation_batch_size val_interval keep_within seed finetune_from balance_classes mixed_precision cuda_graphs
  compile deterministic cache_gb workers network_def recipe imports bundle_root device distributed is_silent exports
  run_folder network loss optimizer lr_scheduler train validate initialize run job finalize train#preprocessing
  train#dataset train#dataloader train#inferer train#key_metric train#handlers train#trainer validate#dataset validate#dataloader
  validate#inferer validate#key_metric validate#additional_metrics validate#handlers validate#evaluator
number_settings: epochs patience learning_rate weight_decay val_interval keep_within seed workers
