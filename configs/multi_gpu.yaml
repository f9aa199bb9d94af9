# Data parallelism on one machine: each GPU holds the whole model.
distributed_type: MULTI_GPU
num_processes: 2  # Without this key, accel starts a process for each visible GPU.
gpu_ids: all      # Or some of them, as in '0,1'.
mixed_precision: bf16
