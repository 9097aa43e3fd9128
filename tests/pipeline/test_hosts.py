"""Workers on separate hosts, which are network namespaces, with a store on a mock of S3."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from uuid import uuid4

import pytest
import xarray as xr

from tests.pipeline.commands import make_clean_environment
from tests.pipeline.studies import RECIPE, TRAINING, assert_same_weights
from wavelocus.flows.generate import generate
from wavelocus.flows.train import train
from wavelocus.storage.models import read_model
from wavelocus.storage.store import Store
from wavelocus.tasks.pipeline import Pipeline

pytestmark = pytest.mark.scenario

ADDRESSES = {"hub": "10.77.0.1", "a": "10.77.0.2", "b": "10.77.0.3"}
"""On a bridge in the namespace ``hub``. No namespace has a link to the machine's own network."""
SCHEDULER, STORE = f"tcp://{ADDRESSES['hub']}:8786", "s3://bucket/store"
AWS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_DEFAULT_REGION": "us-east-1"}
AWS |= {"AWS_ENDPOINT_URL": f"http://{ADDRESSES['hub']}:5000", "AWS_EC2_METADATA_DISABLED": "true", "no_proxy": "*"}


class Network:
    def __init__(self, start, home):
        self._start, self._prefix, self._env = (
            start,
            f"wavelocus-{uuid4().hex[:8]}",
            make_clean_environment(home, **AWS),
        )

    def get_namespace(self, host):
        return f"{self._prefix}-{host}"

    def configure(self, host, command):
        subprocess.run(["ip", "-n", self.get_namespace(host), *command.split()], check=True)

    def start(self, host, program, *arguments):
        command = "netns", "exec", self.get_namespace(host), Path(sys.executable).with_name(program), *arguments
        return self._start(*command, program=shutil.which("ip"), env=self._env)

    def run_python(self, code):
        return self.start("hub", "python", "-c", code).wait() == 0


@pytest.fixture
def network(start, migrated_home, tmp_path):
    network = Network(start, shutil.copytree(migrated_home, tmp_path / "home"))
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", network.get_namespace("hub")]).returncode:
        pytest.skip("this user cannot create network namespaces")
    try:
        network.configure("hub", "link add lan type bridge")
        for host, address in ADDRESSES.items():
            if host != "hub":
                subprocess.run(["ip", "netns", "add", namespace := network.get_namespace(host)], check=True)
                network.configure("hub", f"link add to-{host} type veth peer name lan netns {namespace}")
                network.configure("hub", f"link set to-{host} master lan up")
            for command in ("link set lo up", f"address add {address}/24 dev lan", "link set lan up"):
                network.configure(host, command)
        yield network
    finally:
        for host in ADDRESSES:
            subprocess.run(["ip", "netns", "delete", network.get_namespace(host)])


def test_generation_and_two_rank_training_survive_loss_of_host(network, study, tmp_path):
    s3 = network.start("hub", "python", "-m", "moto.server", "-H", ADDRESSES["hub"], "-p", 5000)
    local = "--dashboard-address", "127.0.0.1:0", "--no-dashboard"
    scheduler = network.start("hub", "dask", "scheduler", "--host", ADDRESSES["hub"], *local)

    def start_worker(host):
        count = scheduler.read_stderr().count("Register worker")
        options = "--host", ADDRESSES[host], "--nthreads", 1, "--memory-limit", 0, *local
        worker = network.start(host, "dask", "worker", SCHEDULER, *options)
        worker.wait_until(lambda: scheduler.read_stderr().count("Register worker") > count, "the worker joined")
        return worker

    def run_until_cut(host, pattern, *arguments):
        """Cut off ``host`` once it has made a request that matches ``pattern``, and return the flow's result."""
        command = network.start(
            "hub", "wavelocus", "run", *arguments, "--store", STORE, "--scheduler", SCHEDULER, "--json"
        )
        command.wait_until(lambda: re.search(f"{ADDRESSES[host]} .*{pattern}", s3.read_stderr()), "the host worked")
        network.configure("hub", f"link set to-{host} nomaster")  # Its packets vanish, with no error on either side.
        return command.read_result(), command.read_stderr()

    s3.wait_until(lambda: network.run_python("import s3fs; s3fs.S3FileSystem().mkdir('bucket')"), "the bucket existed")
    workers = {host: start_worker(host) for host in "ab"}
    generated, _ = run_until_cut("b", r"PUT \S+/generate-\S+/commit", "generate", study, "--kind=sem", "--cases=800")
    assert re.search(f"Remove worker.*{ADDRESSES['b']}", scheduler.read_stderr())

    workers["b"].close()
    network.configure("hub", "link set to-b master lan")
    start_worker("b")
    # Host a has rank 0, which writes the checkpoints.
    trained, log = run_until_cut("a", r"PUT \S+/checkpoints/model-\w+ ", "train", study, *TRAINING, "--ranks=2")
    assert "a rank was lost" in log
    assert re.search(rf"{ADDRESSES['b']} .*PUT \S+-ranks/", s3.read_stderr())

    copy = tmp_path / "copy"
    assert network.run_python(f"import s3fs; s3fs.S3FileSystem().get('bucket/store', {json.dumps(str(copy))}, True)")
    pipeline = Pipeline(tmp_path / "reference")
    expected = xr.open_zarr(generate(pipeline, study, "sem", 800)["dataset"])
    xr.testing.assert_identical(xr.open_zarr(generated["dataset"].replace(STORE, str(copy))), expected)
    reference = read_model(pipeline.store, train(pipeline, study, "unet", changes=RECIPE)["model"])
    assert_same_weights(read_model(Store(copy), trained["model"]), reference)
