# Everything that builds, tests and checks accel. scripts/build creates it; no root is needed.
name: accel
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Toolchain
  - gxx_linux-64=14.3.0
  - sysroot_linux-64=2.28
  - cmake=4.2.3
  - ninja=1.13.2
  - ccache=4.12.3
  # Launcher
  - asio=1.36.0
  - cli11=2.6.2
  - ftxui=6.1.9
  - libhwloc=2.13.0
  - nlohmann_json=3.12.0
  - spdlog=1.17.0
  - yaml-cpp=0.8.0
  # Runtime and example
  - libtorch=2.14.1=cpu*
  - cpptrace=1.0.4
  - zlib=1.3
  - scikit-learn=1.8.0
  # Tests, and the peers that they compare with
  - catch2=3.13.0
  - python=3.13
  - pytorch=2.14.1=cpu*
  - cloudpickle=3.1
  - ipykernel=7
  - nbclient=0.11
  - pytest=9
  - pytest-timeout=2.4
  - pytest-xdist=3.8
  - psutil=7
  - types-psutil=7
  - pyyaml=6
  - safetensors=0.7
  - tqdm=4
  - huggingface_hub=1.32
  # Linters
  - clang-tools=22.1.0
  - clang-22=22.1.0 # The built-in headers that clang-tidy needs.
  - mypy=1.19.1
  - ruff=0.15.9
  - shellcheck=0.11.0
  # conda-forge lags behind the accelerate release whose flags accel takes.
  - pip=26
  - pip:
      - accelerate==1.15.0
