# The checks of .ci/run that take seconds. They use the checkout's .venv, so they are the versions that CI runs.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^checkmodel/
        pass_filenames: false
      - id: layers
        name: layers
        entry: .venv/bin/lint-imports --no-cache
        language: system
        files: ^checkmodel/
        pass_filenames: false
