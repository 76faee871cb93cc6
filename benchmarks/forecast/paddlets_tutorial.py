"""PaddleTS's GPU tutorial as a plain script. Of woodlot it uses only the shim.

Prints the seconds that `fit` took, then the 24 forecasts.
"""

import sys
import time

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from woodlot.forecast.paddle.shim import import_paddlets


def main(library: str, source: str, epochs: str) -> None:
    import_paddlets(library)
    from paddlets import TSDataset
    from paddlets.models.forecasting import MLPRegressor

    weather = pd.read_csv(source, parse_dates=["date"], index_col="date")[["WetBulbCelsius"]]
    train = weather[:"2012-03-31 23:00"]
    validation = weather["2012-04-01 00:00":"2013-02-28 23:00"]
    scaler = StandardScaler().fit(train)

    def build_dataset(rows: pd.DataFrame) -> TSDataset:
        scaled = pd.DataFrame(scaler.transform(rows).astype(np.float32), columns=rows.columns)
        return TSDataset.load_from_dataframe(scaled, target_cols="WetBulbCelsius")

    sets = build_dataset(train), build_dataset(validation)
    np.random.seed(2022)
    model = MLPRegressor(
        in_chunk_len=7 * 24,
        out_chunk_len=24,
        skip_chunk_len=0,
        sampling_stride=24,
        eval_metrics=["mse", "mae"],
        batch_size=32,
        max_epochs=int(epochs),
        patience=100,
        use_bn=True,
        seed=2022,
    )
    started = time.perf_counter()
    model.fit(*sets)
    seconds = time.perf_counter() - started
    scaled = model.predict(build_dataset(weather)).to_numpy().astype(np.float64)
    print(seconds, *scaler.inverse_transform(scaled).ravel())


if __name__ == "__main__":
    main(*sys.argv[1:])
