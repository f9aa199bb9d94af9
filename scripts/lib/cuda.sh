# shellcheck shell=bash disable=SC2154
# Sourced after environment.sh: installs PyPI's CUDA torch. The CUDA build links that torch, and the
# GPU tests run their Python jobs with it.

# shellcheck source=scripts/lib/ecosystem.sh
source "$root/scripts/lib/ecosystem.sh"

usual_cuda_torch=2.11.0
cuda_torch=${ACCEL_CUDA_TORCH:-$usual_cuda_torch}
cuda_packages=("torch==$cuda_torch" "$accelerate_package" "$transformers_package" cloudpickle psutil
  pytest)
cuda_build=build-cuda
[[ $cuda_torch == "$usual_cuda_torch" ]] || cuda_build+=-$cuda_torch

install_cuda_torch() {
  local python=$cache/cuda-torch-$cuda_torch/bin/python
  say "Installing ${cuda_packages[*]} into ${python%/bin/*} (once; about 5 GB)"
  # The extras are the headers that LibTorch includes and that torch's own packages lack.
  python -m venv "${python%/bin/*}" &&
    "$python" -m pip install --quiet "${cuda_packages[@]}" 'cuda-toolkit[cccl,crt]'
}

use_cuda_torch() {
  install_once "cuda-torch-$cuda_torch" "${cuda_packages[*]}" install_cuda_torch ||
    die "cannot install torch $cuda_torch"
  export ACCEL_TEST_CUDA_PYTHON=$cache/cuda-torch-$cuda_torch/bin/python
  ACCEL_CUDA_TORCH_ROOT=$(packages_folder "$ACCEL_TEST_CUDA_PYTHON")/torch
  export ACCEL_CUDA_TORCH_ROOT ACCEL_TEST_CUDA_BUILD=$root/$cuda_build
}
