# Two machines with 8 GPUs each. Share this file, and run on each machine:
#   accel launch --config_file configs/multi_machine.yaml --machine_rank N train.py
# Under `srun`, the job step gives the count, the ranks and the address instead.
distributed_type: MULTI_GPU
num_machines: 2
num_processes: 16  # Over all machines.
machine_rank: 0
main_process_ip: node-a  # Machine 0, by a name or an address that the others can reach.
main_process_port: 29500
mixed_precision: bf16
