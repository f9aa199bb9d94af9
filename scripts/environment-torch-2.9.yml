# An older PyTorch, for the observer's tests in scripts/test --ecosystem.
name: accel-torch-2.9
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch=2.9.1=cpu*
  - numpy
