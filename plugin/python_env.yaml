python: "3.11"
build_dependencies:
  - pip
dependencies:
  # MLflow looks for this from the project's root, not from this folder.
  - -r plugin/requirements.txt
