# FSDP 2: parameters, gradients and optimizer state are sharded over the GPUs.
distributed_type: FSDP
num_processes: 8
mixed_precision: bf16
fsdp_config:
  fsdp_version: 2
  fsdp_reshard_after_forward: true  # false spends memory to save communication.
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_state_dict_type: SHARDED_STATE_DICT  # Each rank saves its own shard.
  fsdp_cpu_ram_efficient_loading: true      # Only one rank reads pretrained weights.
  fsdp_activation_checkpointing: false
