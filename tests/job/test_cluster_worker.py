"""A node's worker, called directly and with no Ray."""

from contextlib import closing

from runner import __version__
from runner.agents.spec import AgentSpec
from runner.bundle.load import load_task
from runner.environment.settings import TrialSettings
from runner.job.cluster import cache
from runner.job.cluster.packing import pack_agent, task_entry, task_files
from runner.job.cluster.transfer import Spool
from runner.job.cluster.worker import TrialRequest, Worker
from runner.records.trial import TrialResult
from tests.support.tables import write_table_task


def test_one_copy_of_a_table_task_serves_each_row(native, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "node")
    task, scores = load_task(write_table_task(tmp_path / "quiz")), {}
    (tmp_path / "solve.sh").write_text("echo Paris > /app/answer.txt\n")
    with closing(Spool()) as spool, closing(Worker()) as worker:
        worker.open(__version__, "native", TrialSettings(), {}, {})
        agent = pack_agent(AgentSpec(name=f"script:{tmp_path / 'solve.sh'}"), spool, tmp_path / "jobs")
        bundle = spool.pack(task_files(task.first_row()))
        for tar in (bundle, agent.tar):
            worker.expect(tar.digest)
            worker.receive(tar.digest, b"".join(spool.read(tar)))
            worker.keep(tar.digest)
        worker.add_agent(agent)
        assert worker.add_task(bundle.digest, task_entry(task), task.digest) is None
        for row in ("france", "cube"):
            worker.start(row, TrialRequest(bundle.digest, 0, None, 1, row))
            while not isinstance(event := worker.poll(row, False)[0], TrialResult | Exception):
                pass
            worker.forget(row)
            scores[event.task] = event.score
    assert scores == {"local/quiz/france": 1, "local/quiz/cube": 0}
