# PaddleTS's GPU tutorial: the next day's wet-bulb temperature, from four years of hourly weather.
# It trains on a GPU where there is one that Paddle can use. Name your copy of the WTH data set:
#   woodlot run deployments/weather.yaml --set data.source=/path/to/WTH.csv
name: weather
cluster: {kind: auto}
stages:
  data: {kind: series, source: WTH.csv, time: date, target: WetBulbCelsius}
  forecaster:
    kind: forecaster
    series: data
    train_until: "2012-03-31 23:00"
    validation_until: "2013-02-28 23:00"
    model: mlp
    in_chunk_len: 168
    out_chunk_len: 24
    skip_chunk_len: 0
    sampling_stride: 24
    anchor: none   # Standard scaling alone, and PaddleTS's own loss.
    loss: mse
    eval_metrics: [mse, mae]
    batch_size: 32
    max_epochs: 1000
    patience: 100
    use_bn: true
    seed: 2022
    refit: false   # The tutorial forecasts with the model that it validated.
  forecast: {kind: forecast, model: forecaster, series: data}
