"""The peer in kafka_vs_quix: exactly once, with a river HoltWinters in each key's state.

It prints the wall and CPU seconds from its first record to its last commit.
"""

import pickle
import sys
import time

from quixstreams import Application
from river.time_series import HoltWinters

SEASON = 24
start_times: list[float] = []


def forecast_record(record, state):
    """Update the model in the key's `state` with `record`, and return a forecast message."""
    if not start_times:
        start_times.extend([time.perf_counter(), time.process_time()])
    stored = state.get_bytes("model")
    if stored:
        model, record_count = pickle.loads(stored)
    else:
        model, record_count = HoltWinters(0.1, 0.01, 0.15, SEASON), 0
    model.learn_one(record["value"])
    state.set_bytes("model", pickle.dumps((model, record_count + 1), pickle.HIGHEST_PROTOCOL))
    curve = model.forecast(SEASON) if record_count > SEASON else [record["value"]] * SEASON
    return {"series_id": record["series_id"], "origin": record["timestamp"], "forecast": curve}


if __name__ == "__main__":
    address, source, target, state_directory, count = sys.argv[1:]
    app = Application(
        address,
        consumer_group=target,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        producer_extra_config={"linger.ms": 50, "batch.size": 512 * 1024},
        state_dir=state_directory,
        loglevel="ERROR",
    )
    forecasts = app.dataframe(app.topic(source)).apply(forecast_record, stateful=True)
    forecasts.to_topic(app.topic(target))
    app.run(count=int(count), collect=False)
    print(time.perf_counter() - start_times[0], time.process_time() - start_times[1])
