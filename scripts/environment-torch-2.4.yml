# An older PyTorch, for the observer's tests in scripts/test --ecosystem.
name: accel-torch-2.4
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - pytorch=2.4.1=cpu*
  - numpy
