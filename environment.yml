# From this folder: conda env create -f environment.yml; conda activate corrteach; corrteach lab
# The version bounds are in pyproject.toml, and the last line holds the packages to them.
name: corrteach
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - anywidget
  - arviz-stats
  - charset-normalizer
  - ipykernel
  - ipywidgets
  - joblib
  - jupyter-book<2
  - jupyterlab
  - lazy-loader
  - matplotlib-base
  - nbclient
  - nbformat
  - numpy
  - openpyxl
  - pandas
  - pillow
  - psutil
  - scipy
  - statsmodels
  - threadpoolctl
  - toytree
  - tqdm
  - typer
  - pip
  - pip:
      - --editable .[instructor]
