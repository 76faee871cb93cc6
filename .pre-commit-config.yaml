# `make hooks` installs these. They run the versions in .venv, as `make lint` does.
repos:
  - repo: local
    hooks:
      - {id: ruff, name: ruff, entry: .venv/bin/ruff check --fix, language: system, types: [python]}
      - {id: format, name: format, entry: .venv/bin/ruff format, language: system, types: [python]}
      - id: mypy
        name: mypy
        entry: .venv/bin/mypy
        language: system
        files: ^woodlot/
        pass_filenames: false
      - id: layers
        name: layers
        entry: .venv/bin/lint-imports
        language: system
        files: ^woodlot/
        pass_filenames: false
