"""The graph under mosec."""

from operator import itemgetter

import numpy as np
import orjson
from graph import SETTINGS, Graph
from mosec import Server, Worker

NO_PRETEST = {"pretest": None}


class Policy(Worker):
    def __init__(self) -> None:
        super().__init__()
        self._graph, self._pick = Graph(), itemgetter(*SETTINGS["features"])

    def deserialize(self, data: bytes) -> object:
        if SETTINGS["payload"] == "bytes":
            return data
        parsed = orjson.loads(data)
        return self._pick(parsed["features"] | NO_PRETEST) if SETTINGS["payload"] == "named" else parsed

    def forward(self, data: list) -> list:
        batched = SETTINGS["batch"] > 1
        rows = data if batched else [data]
        if SETTINGS["payload"] == "bytes":
            features = np.frombuffer(b"".join(rows), np.float32).reshape(len(rows), -1)
        else:
            features = np.array(rows, np.float32)
        probabilities = self._graph.probabilities(features).tolist()
        return probabilities if batched else probabilities[0]

    def serialize(self, data: list) -> bytes:
        return orjson.dumps(data)


if __name__ == "__main__":
    server = Server()
    server.append_worker(
        Policy, num=SETTINGS["workers"], max_batch_size=SETTINGS["batch"], max_wait_time=SETTINGS["wait"]
    )
    server.run()
