import shutil
import signal
from contextlib import closing

import pytest

from tests.pipeline.commands import Command
from tests.pipeline.receiver import Receiver
from tests.pipeline.service import Service
from tests.pipeline.studies import write_study
from wavelocus.flows.locate import locate
from wavelocus.service.server import start_server
from wavelocus.service.session import run_flow
from wavelocus.tasks.pipeline import Pipeline

# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    """Forty cases, which make three blocks. Tests that edit a study write their own."""
    return write_study(tmp_path_factory.mktemp("plate"), 40)


@pytest.fixture(scope="session")
def reference_run(study, tmp_path_factory):
    """The result and the store of an uninterrupted run."""
    pipeline = Pipeline(tmp_path_factory.mktemp("reference_run"))
    return locate(pipeline, study) | {"stages": pipeline.summarize_stages()}, pipeline.store.url


@pytest.fixture
def start():
    """Start commands, and kill their remaining processes after the test."""
    commands = []
    yield lambda *arguments, **keywords: commands.append(Command(*arguments, **keywords)) or commands[-1]
    for command in commands:
        command.close()


@pytest.fixture(scope="package")
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def migrated_home(tmp_path_factory):
    """An application directory with Prefect's empty database, whose migrations take longer than most tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAVELOCUS_HOME", str(home := tmp_path_factory.mktemp("migrated") / "home"))
        with start_server() as server:
            server.wait_until_ready()
    return home


@pytest.fixture(scope="package")
def service(tmp_path_factory, migrated_home, receiver):
    """One ``up`` for all tests. Its schedule is never due, and its processes import from ``site_directory``."""
    shutil.copytree(migrated_home, (directory := tmp_path_factory.mktemp("service")) / "home")
    write_study(directory / "wing", 1, "inbox/*.nc")
    schedule = {"flow": "watch", "cron": "0 0 29 2 *", "study": "wing/study.yaml", "method": "weighted", "settle_s": 0}
    with closing(Service(directory, {"wing": schedule | {"notify": [receiver.url]}})) as service:
        service.wait_until_ready()
        yield service


@pytest.fixture
def run_here(service, tmp_path):
    """Run a flow from this process on the service's server and workers, which saves a command's imports."""
    with service.connect():
        yield lambda flow, store=tmp_path / "store", workers=None, **parameters: run_flow(
            flow, parameters, store=str(store), workers=workers
        )


@pytest.fixture
def run(service, start, tmp_path):
    """Start a flow while ``up`` is running, on a separate store."""

    def start_flow(*arguments, store=tmp_path / "store", env=(), **keywords):
        return start("run", *arguments, "--store", store, "--json", env=service.env | dict(env), **keywords)

    return start_flow
