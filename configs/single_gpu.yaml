# One process on one GPU. No rank variables are set, so the script runs as it does by itself.
distributed_type: 'NO'
num_processes: 1
gpu_ids: '0'
mixed_precision: bf16  # Needs compute capability 8.0; use fp16 on older GPUs.
