name: attnlab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - pytorch-cpu=2.13
  - cxx-compiler
  - ninja
  - numpy>=1.26
  - matplotlib-base>=3.8
  - jupyterlab>=4.2
  - nbgrader>=0.9.5,<0.9.7
  - beautifulsoup4>=4.13
  - openpyxl
  - psutil
  - rapidfuzz
  - tqdm
  - transformers>=5.17,<6
  - pytest
  - pytest-xdist
  - hypothesis
  # For installing the course itself.
  - pip
  - setuptools
  - hatchling
  - editables
  # conda-forge has no grammar for CUDA.
  - pip:
      - tree-sitter>=0.25
      - tree-sitter-cuda>=0.21
