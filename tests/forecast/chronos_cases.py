"""Tests with the real Chronos, which test_chronos.py runs."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import torch
from chronos import BaseChronosPipeline
from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

from benchmarks.forecast import panels
from tests.forecast.series import create_training, join_messages, make_weekly_series, predict_frame
from woodlot import load_model
from woodlot.errors import GpuError, InputError
from woodlot.executor import ThreadExecutor
from woodlot.forecast.method import ExecutionContext
from woodlot.forecast.prediction import predict_ahead
from woodlot.forecast.pretrained import inference
from woodlot.schemas.stages.forecast import Forecaster
from woodlot.tasks.stages.forecaster import KIND

SMALLEST = "amazon/chronos-bolt-tiny"


def train_chronos(panel, **settings):
    return create_training(panel, **{"model": "chronos", "horizon": 7} | settings).run()


@pytest.fixture
def random_chronos2(tmp_path):
    """A directory with Chronos-2's architecture, tiny and untrained."""
    options = {"input_patch_size": 16, "input_patch_stride": 16, "output_patch_size": 16}
    options |= {"use_reg_token": True}
    config = Chronos2CoreConfig(
        d_model=16,
        d_kv=8,
        d_ff=16,
        num_layers=1,
        num_heads=2,
        initializer_factor=1.0,
        chronos_pipeline_class="Chronos2Pipeline",
        chronos_config={
            "context_length": 64,
            "quantiles": [level / 10 for level in range(1, 10)],
            **options,
        },
    )
    torch.manual_seed(0)
    Chronos2Model(config).save_pretrained(tmp_path / "weights")
    return tmp_path / "weights"


def test_the_download_is_announced_once_and_a_stored_model_needs_its_revision(
    read, reported, tmp_path, monkeypatch
):
    prefetched, cache = Path(huggingface_hub.constants.HF_HUB_CACHE), tmp_path / "cache"
    snapshot, download = (
        huggingface_hub.snapshot_download(SMALLEST),
        huggingface_hub.snapshot_download,
    )

    def copy_snapshot(name, dry_run=False, **options):
        """Stands in for the network, which no test may reach."""
        if dry_run:
            sizes = (Path(snapshot, file).stat().st_size for file in options["allow_patterns"])
            return [SimpleNamespace(file_size=size, will_download=True) for size in sizes]
        assert join_messages(reported, "download")
        shutil.copytree(prefetched, cache)
        return download(name, **options)

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(cache))
    monkeypatch.setattr(huggingface_hub, "snapshot_download", copy_snapshot)
    frame = make_weekly_series(120)
    train_chronos(read(frame), chronos_model=SMALLEST, loss="mae").save(tmp_path / "model")
    assert join_messages(reported, "download").count(f"Downloading {SMALLEST} (34.6 MB)") == 1
    model = load_model(tmp_path / "model")
    revision = model.describe()["settings"]["chronos_revision"]
    assert len(revision) == 40
    pipeline = BaseChronosPipeline.from_pretrained(snapshot, use_kernels=False)
    expected = pipeline.predict_quantiles(torch.tensor(frame.y.to_numpy()), 7, [0.5])[0].ravel()
    assert np.allclose(model.predict(frame), expected, rtol=1e-5)

    inference._load_pipeline.cache_clear()
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(InputError, match=f"{SMALLEST} at revision {revision} are absent"):
        model.predict(frame)
    model = train_chronos(read(frame), model="auto", candidates=["boost", "chronos"])
    assert 'leaves out "chronos". The weights' in join_messages(reported, "left_out")


def test_auto_blends_it_and_bolt_warns_of_covariates(read, reported):
    assert "chronos" in KIND.prepare(Forecaster(series="data", horizon=4), {}).code["methods"]
    panel = read(make_weekly_series(60).assign(x=np.arange(60) % 3), observed="x")
    settings = {"model": "auto", "candidates": ["boost", "chronos"], "chronos_model": SMALLEST}
    table = train_chronos(panel, **settings).describe()["candidates"]
    assert next(line for line in table if line["method"] == "chronos")["weight"] > 0
    assert 'ignores "x"' in join_messages(reported, "ignored_covariates")


def test_chronos2_reads_each_covariate_of_its_own_series_on_any_threads(read, random_chronos2):
    frame = panels.generate_stores(20, days=60, horizon=7)
    frame = frame.assign(kind=np.where(frame.promo, "sale", "plain"), visits=frame.sales * 2 + 1)
    settings = {"target": ["sales", "visits"], "series": "store", "known": ["promo", "kind"]}
    settings |= {"observed": "usual", "holidays": "DE"}
    model = train_chronos(panel := read(frame, **settings), chronos_directory=random_chronos2)
    forecast = predict_frame(model, panel)
    threaded = predict_ahead(model.blend, panel, ExecutionContext(None, ThreadExecutor(2)))
    assert forecast.equals(threaded.to_pandas())
    is_changed = (frame.store == "store 003") & frame.sales.isna()
    changed = read(frame.assign(promo=frame.promo.mask(is_changed, 5)), **settings)
    differs = predict_frame(model, changed).prediction != forecast.prediction
    assert set(forecast.store[differs]) == {"store 003"}
    with pytest.raises(InputError, match="does not cover the horizon"):
        predict_frame(model, read(frame.dropna(), **settings))
    with pytest.raises(GpuError, match="Install a CUDA build"):
        predict_ahead(model.blend, panel, ExecutionContext(None, gpu="GPU-0"))


def test_changed_or_absent_weights_in_a_directory_are_refused(read, random_chronos2):
    model = train_chronos(panel := read(make_weekly_series(60)), chronos_directory=random_chronos2)
    inference._load_pipeline.cache_clear()
    (random_chronos2 / "model.safetensors").write_bytes(b"other")
    with pytest.raises(InputError, match="not those that the model was trained with"):
        predict_frame(model, panel)
    (random_chronos2 / "model.safetensors").unlink()
    with pytest.raises(InputError, match="weights are absent"):
        predict_frame(model, panel)
