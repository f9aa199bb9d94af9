# One TPU host, through torch_xla, which starts a process for each device.
# The script needs a function that takes no arguments, named here.
distributed_type: XLA
main_training_function: main
mixed_precision: bf16
