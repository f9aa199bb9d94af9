# A long job that nobody watches. All but the first two keys are accel's own, so accelerate does
# not read this file.
distributed_type: MULTI_GPU
mixed_precision: bf16
max_restarts: 3        # Start the job again after a failure.
hang_timeout: 1800     # Count half an hour without progress as a failure.
shutdown_timeout: 300  # Time to save a checkpoint after SIGTERM.
log_dir: logs          # Each rank's output, and the report of a failure.
env:
  NCCL_DEBUG: WARN
  PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
