"""What a LightGBM user would write in place of woodlot's commands and server.

python -m benchmarks.interfaces.peer train|predict|serve MODEL [DATA [OUT]]
"""

import json
import socket
import sys

import lightgbm
import pandas as pd


def encode_frame(frame):
    """LightGBM takes no dates, and needs text as categories."""
    day = pd.to_datetime(frame["day"]).dt
    categories = {name: "category" for name in frame if name.startswith("category")}
    encoded = frame.drop(columns="day").astype(categories)
    return encoded.assign(year=day.year, month=day.month, day=day.day, weekday=day.weekday)


def serve_model(booster):
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    async def predict(request):
        frame = pd.DataFrame(json.loads(await request.body())["instances"])
        rows = encode_frame(frame.astype({"number7": float}))
        return JSONResponse({"predictions": booster.predict(rows, num_threads=1).tolist()})

    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/docs", file=sys.stderr, flush=True)
    app = Starlette(routes=[Route("/predict", predict, methods=["POST"])])
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


def main(command, model_path, data_path=None, output_path=None):
    if command == "serve":
        return serve_model(lightgbm.Booster(model_file=model_path))
    frame = pd.read_csv(data_path)
    y, rows = frame.pop("y"), encode_frame(frame)
    if command == "predict":
        predictions = lightgbm.Booster(model_file=model_path).predict(rows, num_threads=1)
        return pd.DataFrame({"prediction": predictions}).to_csv(output_path, index=False)
    count = len(y) * 4 // 5
    model = lightgbm.LGBMRegressor(n_jobs=1, verbose=-1).fit(rows[:count], y[:count])
    print(model.score(rows[count:], y[count:]))
    return model.booster_.save_model(model_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
