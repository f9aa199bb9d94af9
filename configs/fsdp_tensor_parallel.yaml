# FSDP 2 across pairs of GPUs that split each layer between them.
distributed_type: FSDP
num_processes: 8  # The product of the degrees below.
mixed_precision: bf16
fsdp_config:
  fsdp_version: 2
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_state_dict_type: SHARDED_STATE_DICT
parallelism_config:
  parallelism_config_dp_shard_size: 4
  parallelism_config_tp_size: 2
