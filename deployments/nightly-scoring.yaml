# Scores yesterday's file with the champion that weekly-retraining.yaml keeps.
name: orders-scoring
stages:
  predict:
    kind: predict
    model: orders@champion
    source: "data/orders-{date-1}.csv"
    keep: order_id
    out: "predictions/{date-1}.parquet"
