# torch.compile, and FP8 matrix products through torchao. FP8 needs compute capability 8.9.
distributed_type: MULTI_GPU
num_processes: 8
mixed_precision: fp8
fp8_config:
  backend: AO
dynamo_config:
  dynamo_backend: INDUCTOR
  dynamo_use_regional_compilation: true  # Compile each repeated block once.
