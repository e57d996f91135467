"""Slow: `make test-ray` runs it."""

import os
import signal
import time

import numpy as np
import pytest
import ray

import rulec
import rulec.ray

ROWS, LENGTH = 1200, 24


@pytest.fixture
def cluster():
    ray.init("local", num_cpus=4, include_dashboard=False, object_store_memory=1 << 30, _node_ip_address="127.0.0.1")
    yield
    ray.shutdown()


def test_each_row_comes_once_though_a_worker_is_killed(minilm, tmp_path, cluster, monkeypatch):
    class Watched(rulec.ray._Worker):
        """Notes whether it had to compile. The first worker to be given a third batch is killed while it holds that."""

        def __init__(self, *arguments):
            super().__init__(*arguments)
            (tmp_path / f"worker-{os.getpid()}").write_text(str(self.session.cached))
            self.batches = 0

        def __call__(self, batch):
            self.batches += 1
            if self.batches == 3:
                try:
                    (tmp_path / "killed").mkdir()
                except FileExistsError:
                    pass
                else:
                    os.kill(os.getpid(), signal.SIGKILL)
                    time.sleep(60)
            return super().__call__(batch)

    monkeypatch.setattr(rulec.ray, "_Worker", Watched)
    ids = np.random.default_rng(0).integers(0, 30000, (ROWS, LENGTH))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    rows = [{"row": row, **{name: column[row] for name, column in feeds.items()}} for row in range(ROWS)]
    # With no cache, a worker can have its code only from the pickle.
    session = rulec.InferenceSession(minilm, cache=False)
    dataset = ray.data.from_items(rows, override_num_blocks=30)
    found = sorted(
        rulec.ray.map_batches(dataset, session, workers=2, batch_size=20).take_all(), key=lambda at: at["row"]
    )

    assert [row["row"] for row in found] == list(range(ROWS))
    wanted = session.run(None, feeds)[0]
    np.testing.assert_allclose(np.stack([row["last_hidden_state"] for row in found]), wanted, atol=1e-5)
    assert (tmp_path / "killed").exists()
    started = [path.read_text() for path in tmp_path.glob("worker-*")]
    assert len(started) >= 2 and set(started) == {"True"}
