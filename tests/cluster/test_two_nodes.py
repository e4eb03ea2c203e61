"""Submitted jobs, on two Ray nodes that share nothing but S3 and an MLflow server."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from urllib.request import Request, urlopen

import mlflow
import psutil
import pytest
import s3fs

from tests.local_cluster import local_cluster
from tests.servers import KEY, SECRET
from tests.support import LEAST_WARD_MAP, ROOT, SHORT_FUSION, gaitfuse, tiny, unpack
from tests.trees import write

pytestmark = pytest.mark.ray

NODES_PASSWORD, SUBMITTERS_PASSWORD = "planted-on-the-nodes", "planted-on-the-laptop"
STEPS, EVERY = 500, 20
OUTAGE_S = 30


def with_password(uri, password):
    return {"MLFLOW_TRACKING_URI": uri.replace("://", f"://me:{password}@")}


class Submitter:
    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.printed = cluster, folder, []
        uri = cluster.environment["MLFLOW_TRACKING_URI"]
        self.environment = cluster.environment | with_password(uri, SUBMITTERS_PASSWORD)
        self.tracker = mlflow.MlflowClient(uri, uri)
        self.s3 = s3fs.S3FileSystem(
            endpoint_url=cluster.environment["AWS_ENDPOINT_URL"],
            key=KEY,
            secret=SECRET,
            use_listings_cache=False,
        )

    def run(self, *arguments, **changes):
        result = gaitfuse(*arguments, cwd=self.folder, timeout=1200, **self.environment | changes)
        self.printed += [result.stdout, result.stderr]
        assert "Traceback" not in result.stderr, result.stderr
        return result

    def json(self, *arguments):
        result = self.run(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def start(self, *command):
        return self.json("submit", "--no-wait", "--json", "--", *command)["job"]

    def api(self, path):
        token = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        with urlopen(Request(f"{self.cluster.address}/api/jobs/{path}", headers=token)) as answer:
            return json.load(answer)

    def wait_until(self, job, is_so):
        deadline = time.monotonic() + 600
        while not is_so():
            is_on = self.api(job)["status"] in ("PENDING", "RUNNING")
            assert is_on and time.monotonic() < deadline, self.log(job)
            time.sleep(0.2)

    def log(self, job):
        return self.api(f"{job}/logs")["logs"]

    def saved_step(self, run):
        keys = self.s3.find(f"bucket/gaitfuse/runs/{run}/checkpoints")
        whole = [key.split("/")[-2] for key in keys if key.endswith("progress.json")]
        return max((int(name.removeprefix("step-")) for name in whole), default=0)

    def wait_for_checkpoints(self, job, run, count=2):
        """Two, since one may be on its way already."""
        wanted = self.saved_step(run) + count * EVERY
        self.wait_until(job, lambda: self.saved_step(run) >= wanted)


def processes(node, named):
    found = []
    for process in psutil.Process(node.process.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            found += [process] * (named in " ".join(process.cmdline()))
    return found


@pytest.fixture(scope="module")
def user(tmp_path_factory, dataset):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed` on the PATH")

    def secret(shared):
        return with_password(shared["MLFLOW_TRACKING_URI"], NODES_PASSWORD)

    with local_cluster(tmp_path_factory.mktemp("cluster"), secret) as cluster:
        submitter = Submitter(cluster, tmp_path_factory.mktemp("laptop"))
        submitter.s3.put(str(dataset.path), "bucket/walkers", recursive=True)
        yield submitter


def training(name, workers, steps=STEPS):
    settings = tiny("gaitset", f"train.steps={steps}", f"train.checkpoint_every={EVERY}")
    how = ["--data", "s3://bucket/walkers", "--name", name, "--workers", workers]
    return ["train", "gaitset-small", *how, *settings]


@pytest.fixture(scope="module")
def ward(user, real_data, tmp_path_factory):
    source = unpack(real_data / "ward.tar.gz", tmp_path_factory.mktemp("ward"))
    user.s3.put(str(source), "bucket/ward source", recursive=True, batch_size=32)
    prepared = user.json("submit", "--", "prepare", "s3://bucket/ward source", "s3://bucket/ward")
    assert [prepared[key] for key in ("tracklets", "frames", "people")] == [210, 4786, 70]
    return "s3://bucket/ward"


def test_the_recommended_model_learns_across_two_nodes(user, ward):
    data = ["--data", ward]
    trained = user.json(
        "submit", "--", "train", "fusion-small", *data, "--workers", 2, *SHORT_FUSION
    )
    assert user.json("submit", "--", "evaluate", trained["model"], *data)["mAP"] > LEAST_WARD_MAP


def test_real_walkers_from_s3_to_a_registered_model(user, ward):
    """The nodes have no hub, so the pretrained ResNet-18 must come from the submitter."""
    write(user.folder / "base.yaml", "extends: appearance-small\ndata.tracklet_length: 2")
    odd = "it's $HOME; `a` *é.yaml"
    recipe = write(user.folder / "my recipes" / odd, "extends: ../base.yaml\ntrain.steps: 10")
    how = ["--data", ward, "train.checkpoint_every=5"]
    job = user.start("train", recipe, *how, "--workers", 2, "--name", "ddp")
    user.wait_until(job, lambda: all(processes(n, "RayTrainWorker") for n in user.cluster.nodes))
    followed = user.run("logs", "--follow", job)
    trained = json.loads(followed.stdout)
    parameters = user.tracker.get_run(trained["run_id"]).data.params
    assert (followed.returncode, trained["steps"]) == (0, 10)
    assert (parameters["data.tracklet_length"], parameters["model.weights"]) == ("2", "hub")
    assert all(list(node.folder.glob("cache/shards/*.parquet")) for node in user.cluster.nodes)

    study = {"recipe": f"my recipes/{odd}", "vary": {"optimizer.lr": {"choices": [1e-4]}}}
    write(user.folder / "study.yaml", json.dumps(study, ensure_ascii=False))
    tuned = user.json(
        "submit", "--", "tune", "study.yaml", *how, "--trials", 2, "--register", "reid"
    )
    assert (tuned["trials"], tuned["states"]["failed"]) == (2, 0)
    assert tuned["best"]["model"] == "models:/reid/1"

    testing = ["models:/reid/1", "--data", ward]
    there = user.json("submit", "--", "evaluate", *testing)
    user.json(
        "submit", "--", "embed", *testing, "--split", "test", "--out", "s3://bucket/e.parquet"
    )
    assert (there["queries"], user.s3.exists(there["report"])) == (105, True)
    for here in (("evaluate", *testing), ("score", "s3://bucket/e.parquet")):
        assert user.json(*here)["mAP"] == pytest.approx(there["mAP"], abs=0.005)

    assert user.json("submit", "--", "register", "ddp", "reid")["model"] == "models:/reid/2"
    for alias in ("here", "there"):
        user.json("promote", "reid", 1, "--alias", alias)
    promoting = ["promote", "reid", 2, "--force", "--alias"]
    here, there = user.json(*promoting, "here"), user.json("submit", "--", *promoting, "there")
    assert there["mAP"] == pytest.approx(here["mAP"], abs=0.005)
    assert list(there["mAP"]) == ["models:/reid/2", "models:/reid/1"]
    assert user.tracker.get_model_version_by_alias("reid", "there").version == "2"


def test_whatever_is_lost_the_run_ends_as_an_unbroken_one(user):
    cluster, command = user.cluster, training("broken", 2)
    job = user.start(*command)
    user.wait_for_checkpoints(job, "broken")
    processes(cluster.nodes[0], "RayTrainWorker")[0].kill()
    user.wait_for_checkpoints(job, "broken")

    cluster.nodes[-1].kill()
    cluster.add_node()
    user.wait_for_checkpoints(job, "broken")

    cluster.tracker.kill()
    user.wait_for_checkpoints(job, "broken")  # training does not wait for it
    cluster.s3.kill()
    time.sleep(OUTAGE_S)
    cluster.s3.start()
    cluster.tracker.start()
    user.wait_for_checkpoints(job, "broken")
    assert user.log(job).count("Starting again from the last checkpoint") == 2

    (driver,) = processes(cluster.nodes[0], "jobs.submitted")
    driver.kill()
    killed = user.run("logs", "--follow", job)
    assert (killed.returncode, "to resume it" in killed.stderr) == (137, True)
    step, place = user.saved_step("broken"), "bucket/gaitfuse/runs/broken/checkpoints"
    assert step < STEPS
    user.s3.pipe(f"{place}/step-{step:06d}/optimizer.safetensors", b"cut short")
    user.s3.pipe(f"{place}/step-{step + EVERY:06d}/weights.safetensors", b"half")

    refused = user.run("submit", "--", *command, "seed=1")
    assert (refused.returncode, "was begun with seed=0" in refused.stderr) == (2, True)
    resumed = user.json("submit", "--", *command)
    assert f"Passing over s3://{place}/step-{step:06d}" in user.printed[-1]
    unbroken = user.json("submit", "--", *training("unbroken", 2))
    for key in ("weights_sha256", "best_step", "losses"):
        assert resumed[key] == unbroken[key]
    run = user.tracker.get_run(resumed["run_id"])
    assert [each.info.status for each in runs_named(user, "broken")] == ["FINISHED"]
    for metric in run.data.metrics:
        history = user.tracker.get_metric_history(run.info.run_id, metric)
        every = EVERY if metric.startswith("validation") else 1
        assert sorted(each.step for each in history) == [*range(every, STEPS + 1, every)], metric
    assert len(run.data.metrics) > 5


def runs_named(user, name):
    experiment = user.tracker.get_experiment_by_name("gaitfuse").experiment_id
    return user.tracker.search_runs([experiment], f"attributes.run_name = '{name}'")


def test_an_elastic_run_shrinks_grows_and_is_stopped(user):
    cluster, job = user.cluster, user.start(*training("elastic", "1:2", steps=10**6))
    user.wait_for_checkpoints(job, "elastic", 1)
    assert processes(cluster.nodes[-1], "RayTrainWorker")
    cluster.nodes[-1].kill()
    user.wait_for_checkpoints(job, "elastic")
    assert "room for 1 CPU worker now" in user.log(job)

    node = cluster.add_node()
    user.wait_until(job, lambda: processes(node, "RayTrainWorker"))
    user.wait_for_checkpoints(job, "elastic")
    assert "room for 2 CPU workers now" in user.run("logs", job).stdout
    assert user.json("status", job)["jobs"][0]["state"] == "running"

    assert user.json("stop", job)["jobs"][0]["state"] == "stopped"
    (run,) = runs_named(user, "elastic")
    steps = sorted(each.step for each in user.tracker.get_metric_history(run.info.run_id, "lr"))
    assert (run.info.status, steps) == ("KILLED", [*range(1, len(steps) + 1)])
    assert len(steps) >= 5 * EVERY
    assert f"{job} " in user.run("status").stdout


@pytest.mark.parametrize("token", ["", "0" * 64])
def test_a_missing_or_wrong_token_is_refused_with_the_remedy(user, token, tmp_path):
    before = len(user.api(""))
    result = user.run("submit", "--", "doctor", RAY_AUTH_TOKEN=token, HOME=str(tmp_path))
    assert (result.returncode, len(user.api(""))) == (2, before)
    assert ("refused the token" if token else "needs its token") in result.stderr
    assert "RAY_AUTH_TOKEN_PATH" in result.stderr


def test_what_the_nodes_do_not_share_is_refused(user, dataset):
    command = ["submit", "--", "train", "gaitset-small", "--data"]
    local = user.run(*command, dataset.path)
    assert (local.returncode, "is a local path" in local.stderr) == (2, True)
    nowhere = user.run(*command, "s3://bucket/walkers", GAITFUSE_STORAGE="")
    assert (nowhere.returncode, "--storage s3://" in nowhere.stderr) == (2, True)

    on_a_node = {"RAY_ADDRESS": f"127.0.0.1:{user.cluster.gcs_port}", "MLFLOW_TRACKING_URI": ""}
    on_a_node |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "GAITFUSE_STORAGE": "runs"}
    sqlite = user.run(*training("sqlite", 1), GAITFUSE_SHARED="1", **on_a_node)
    assert (sqlite.returncode, "Start `mlflow server`" in sqlite.stderr) == (2, True)


def test_the_submitters_code_runs_and_doctor_names_a_bad_node(user, tmp_path):
    for package in ("cluster", "data_prep", "jobs", "reid_models"):
        shutil.copytree(ROOT / package, tmp_path / package)
    edited = tmp_path / "jobs/preflight.py"
    edited.write_text(edited.read_text().replace("has the same versions", "runs the edit"))
    node = user.cluster.add_node(AWS_SECRET_ACCESS_KEY="wrong")
    try:
        words = [
            "submit",
            "--",
            "doctor",
            "--data",
            "s3://bucket/walkers",
            "--workers",
            4,
            "--json",
        ]
        result = user.run(
            "-c", "from jobs.cli import main; main()", *words, program=sys.executable,
            PYTHONPATH=str(tmp_path),
        )  # fmt: skip
    finally:
        node.kill()
    checks = json.loads(result.stdout)["checks"]
    failed = [check for check in checks if check["problem"]]
    assert result.returncode == 2
    assert sum(check["subject"].endswith("runs the edit") for check in checks) == 3
    assert [check["subject"].split()[2] for check in failed] == ["fits,", "reads", "writes"]
    assert all("AWS_SECRET_ACCESS_KEY" in check["problem"] for check in failed[1:])


def test_no_secret_is_in_any_log_run_or_job_record(user):
    """After all the other tests, or after one job if it runs alone."""
    if not user.api(""):
        user.json("submit", "--", *training("alone", 1, steps=2))
    folders = [*(node.folder for node in user.cluster.nodes), user.cluster.folder / "mlflow"]
    secrets = [SECRET, NODES_PASSWORD, SUBMITTERS_PASSWORD, user.environment["RAY_AUTH_TOKEN"]]
    stored = [key for place in ("gaitfuse", "mlflow") for key in user.s3.find(f"bucket/{place}")]
    records = [json.dumps(user.api("")), *user.printed]
    everything = b"".join([*user.s3.cat(stored).values(), *map(str.encode, records)])
    assert b"jobs.submitted" in everything
    assert [secret for secret in secrets if secret.encode() in everything] == []

    def files_with(*words):
        options = [f"--regexp={word}" for word in words]
        found = subprocess.run(
            ["grep", "-rlFs", *options, *folders], capture_output=True, text=True
        )
        return found.stdout.splitlines()

    assert files_with("Running entrypoint")
    assert files_with(*secrets) == []
