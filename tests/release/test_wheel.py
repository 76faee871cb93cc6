import json
import os
import re
import shutil
import subprocess
import sys
import zipfile

from tests.pipelines import ROOT, build_python_path, get_statuses


def test_the_wheel_holds_every_file_and_runs_all_three_families(prefect, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    (wheel,) = map(zipfile.ZipFile, tmp_path.glob("*.whl"))
    sources = {
        p.relative_to(ROOT).as_posix()
        for p in (ROOT / "woodlot").rglob("*.*")
        if "__pycache__" not in p.parts
    }
    assert {name for name in wheel.namelist() if name.startswith("woodlot/")} == sources
    wheel.extractall(tmp_path / "site")
    for compiled in (ROOT / "woodlot").rglob("*.nb[ci]"):  # Or the kernels would compile again.
        (copy := tmp_path / "site" / compiled.relative_to(ROOT)).parent.mkdir(exist_ok=True)
        shutil.copy(compiled, copy)
    for name in ("pipeline.yaml", "sales.csv"):
        shutil.copy(ROOT / "tests/release/format1" / name, tmp_path)
    script = (
        "import json, woodlot; print(json.dumps([woodlot.__file__, woodlot.run('pipeline.yaml')]))"
    )
    env = {**os.environ, "PYTHONPATH": build_python_path(tmp_path / "site")}
    origin, result = json.loads(
        subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=env)
    )
    assert origin.startswith(str(tmp_path / "site"))
    assert list(get_statuses(result).values()) == ["ran"] * 11


def test_the_readmes_python_runs(prefect, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    monkeypatch.chdir(ROOT)
    printed = []
    exec(example, {"print": lambda *values: printed.append(values)})
    assert list(printed[1][0]) == ["versicolor"]


def test_every_link_in_the_docs_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]:
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
                slugs = [
                    re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                    for heading in headings
                ]
                assert anchor in slugs, (page.name, path, anchor)
