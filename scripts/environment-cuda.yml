# The CUDA LibTorch that `scripts/build --cuda` links, and the headers that its NCCL backend includes.
# The compiler and every other library come from environment.yml.
name: accel-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  - libtorch=2.10.0=cuda130*
  - cuda-version=13.2
  - cuda-crt-dev_linux-64=13.2
  - cuda-cudart-dev=13.2
  - libcublas-dev=13.3
  - libcusolver-dev=12.1
  - libcusparse-dev=12.7
  - nccl=2.29
