# Two processes on the CPU, over Gloo: a way to try distributed code on a laptop.
#   accel launch --config_file configs/cpu.yaml train.py
distributed_type: MULTI_CPU
use_cpu: true
num_processes: 2
mixed_precision: 'no'
