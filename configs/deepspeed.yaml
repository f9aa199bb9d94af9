# DeepSpeed ZeRO 3, with optimizer state on the CPU.
# To use DeepSpeed's own JSON file instead, set deepspeed_config_file, and remove mixed_precision
# and all the keys of the block but zero3_init_flag.
distributed_type: DEEPSPEED
num_processes: 8
mixed_precision: bf16
deepspeed_config:
  zero_stage: 3
  offload_optimizer_device: cpu
  offload_param_device: none
  zero3_init_flag: true         # Build the model already sharded.
  zero3_save_16bit_model: true  # Gather whole weights when saving.
  gradient_clipping: 1.0
