#!/bin/bash
#SBATCH --nodes 2
#SBATCH --ntasks-per-node 1
#SBATCH --cpus-per-task 2
#SBATCH --output train.log
srun accel launch --cpu --nproc_per_node 2 ddp.py
