"""Workers that others start: under launchers, and on another host."""

import os
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
from conftest import SHIM
from harness import PROGRAM, ROOT, Client, array, eventually, mesh, normal, tensor
from secured import SECURITY, Keys, run, running, workers_endpoint

JOIN = ["worker", "--connect"]


def assert_serves_a_job(client):
    """A matrix product whose inner dimension is cut among all the workers."""
    x, w = normal(3, 8), normal(5, 8, seed=1)
    client.call("tensor.put", {"x": tensor(w), "out": "w"}, split={"x": 1})
    steps = [{"op": "linear", "args": {"weight": "w"}}, {"op": "all_reduce"}]
    for y in client.call("worker.run", {"steps": steps, "x": tensor(x)}, split={"x": 1}):
        np.testing.assert_allclose(array(y), x @ w.T, atol=1e-5)


@pytest.fixture
def waiting(up, tmp_path):
    """A broker that awaits four workers, and a client of it."""
    config = f"listen: ipc://{tmp_path}/c\nworkers_listen: tcp://127.0.0.1:*\n"
    broker = up(config + mesh("host=2,gpu=2", launch="external"), wait=False)
    broker.endpoint = f"ipc://{tmp_path}/c"
    return broker, [*JOIN, workers_endpoint(broker)]


@pytest.mark.skipif(not shutil.which("mpirun.openmpi"), reason="Open MPI is not installed")
def test_a_mesh_started_by_mpirun(waiting):
    broker, join = waiting
    mpirun = "mpirun.openmpi -n 4 --allow-run-as-root --oversubscribe --bind-to none"
    mpirun += " --mca plm isolated --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0"
    with running(*mpirun.split(), PROGRAM, *join, "--device", "cpu", stdin=subprocess.DEVNULL):
        broker.wait_until_ready()
        assert_serves_a_job(broker.client())


@pytest.mark.skipif(not shutil.which("mpiexec.hydra"), reason="MPICH is not installed")
def test_a_mesh_started_by_mpich(waiting):
    broker, join = waiting
    mpiexec = ["mpiexec.hydra", "-n", "4", "-launcher", "fork", "-hosts", "127.0.0.1"]
    with running(*mpiexec, PROGRAM, *join, "--device", "cpu", stdin=subprocess.DEVNULL):
        broker.wait_until_ready()
        assert_serves_a_job(broker.client())


@pytest.mark.skipif("MESHCAST_LONG" not in os.environ, reason="slow; set MESHCAST_LONG")
def test_a_mesh_started_by_torchrun(waiting):
    pytest.importorskip("torch")
    broker, join = waiting
    torchrun = "-m torch.distributed.run --nproc-per-node 4 --no-python"
    torchrun += " --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1"
    with running(sys.executable, *torchrun.split(), PROGRAM, *join, "--device", "cpu"):
        broker.wait_until_ready()
        assert_serves_a_job(broker.client())


TORCH = {"RANK": "3", "LOCAL_RANK": "2", "WORLD_SIZE": "4"}
MPI = {"OMPI_COMM_WORLD_RANK": "2", "OMPI_COMM_WORLD_LOCAL_RANK": "1", "OMPI_COMM_WORLD_SIZE": "4"}
SLURM = {"SLURM_PROCID": "1", "SLURM_LOCALID": "0", "SLURM_STEP_NUM_TASKS": "4"}
MPICH = {"PMI_RANK": "2", "MPI_LOCALRANKID": "3", "PMI_SIZE": "4"}
POD = {"JOB_COMPLETION_INDEX": "3"}


@pytest.mark.skipif(not SHIM.exists(), reason="the host shim is not built")
@pytest.mark.parametrize(
    ("env", "flags", "gpus", "rank", "device"),
    [
        (TORCH | MPI | SLURM, [], 4, 3, "cuda:2"),
        (MPI | SLURM | POD, [], 4, 2, "cuda:1"),
        (SLURM | POD | {"RANK": "0"}, [], 4, 1, "cuda:0"),
        (MPICH | SLURM, [], 4, 2, "cuda:3"),
        (SLURM | {"PMI_RANK": "1"}, [], 4, 1, "cuda:0"),
        (POD | {"PMI_RANK": "2"}, [], 4, 2, "cuda:2"),
        (POD, [], 2, 3, "cuda:1"),
        (TORCH, [], 1, 3, "cuda:0"),  # as when CUDA_VISIBLE_DEVICES is set for each task
        (TORCH, ["--device", "cpu"], 4, 3, "cpu"),
        (TORCH, ["--rank", "1"], 4, 1, "cuda:1"),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "2"}, ["--first-rank", "2"], 4, 3, "cuda:0"),
    ],
)
def test_rank_and_device_come_from_the_innermost_launcher(waiting, env, flags, gpus, rank, device):
    broker, join = waiting
    env = env | {"MESHCAST_CUDA_MODULE": str(SHIM), "MESHCAST_SHIM_DEVICES": str(gpus)}
    with running(PROGRAM, *join, *flags, env=env):
        broker.await_log(" is up on ")
        assert f"main/{rank} is up on {device}" in broker.log()


@pytest.mark.parametrize(
    ("env", "status", "cause"),
    [
        ({}, 2, "needs --rank, unless"),
        ({"SLURM_PROCID": "one"}, 2, "SLURM_PROCID must be an integer"),
        ({"JOB_COMPLETION_INDEX": "4"}, 1, "rank"),
        (MPI | {"OMPI_COMM_WORLD_SIZE": "3"}, 1, "started 3 workers, and mesh main has 4"),
    ],
)
def test_a_launcher_that_does_not_fit(waiting, env, status, cause):
    told = run(*waiting[1], "--device", "cpu", env=env, status=status).stderr
    assert cause in told.splitlines()[-1]


def test_the_launcher_files_hold_valid_configs(tmp_path):
    for name in ["config", "public", "secret", "config/clients"]:
        (tmp_path / name).mkdir()
    for name in ["secret/broker", "public/client", "public/worker"]:
        run("keygen", tmp_path / name)
    shutil.copy(tmp_path / "public/client.key", tmp_path / "config/clients")
    shutil.copy(tmp_path / "public/worker.key", tmp_path / "config")
    manifest = (ROOT / "config/kubernetes/meshcast.yaml").read_text()
    unit = (ROOT / "config/systemd/mesh.yaml").read_text()
    for text in [
        manifest.split("mesh.yaml: |")[1].split("---")[0],
        unit.replace("/run/credentials/meshcast.service", "../secret"),
    ]:
        (tmp_path / "config/mesh.yaml").write_text(text)
        assert run("check", tmp_path / "config/mesh.yaml").stdout.count("need CURVE: 1") == 2


class Host:
    """A network namespace with nothing but one end of a cable. It ends with its last process."""

    def __init__(self, stack, address):
        holder = ["unshare", "--net", "sh", "-c", "echo made && exec cat"]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        process = stack.enter_context(running(*holder, **pipes))
        if not process.stdout.readline():
            pytest.skip(f"cannot make a network namespace: {process.stderr.read()}")
        self.pid, self.address = process.pid, address
        self.enter = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]

    def ip(self, words):
        subprocess.run([*self.enter, "ip", *words.split()], check=True)

    def connections(self):
        ss = [*self.enter, "ss", "-Htn", "state", "established"]
        return len(subprocess.check_output(ss).splitlines())


class Network:
    """A broker and rank 0 on one host, and rank 1 on another."""

    def __init__(self, stack, folder):
        self.stack, self.folder, self.keys = stack, folder, Keys(folder)
        self.near, self.far = Host(stack, "192.0.2.1"), Host(stack, "192.0.2.2")
        try:
            self.near.ip(f"link add cable type veth peer name cable netns {self.far.pid}")
        except subprocess.CalledProcessError:
            pytest.skip("cannot make a veth pair")
        for host in [self.near, self.far]:
            host.ip(f"address add {host.address}/24 dev cable")
            host.ip("link set cable up")
            host.ip("link set lo up")
        listen = "listen: [ipc://c, 'tcp://192.0.2.1:5570']\nworkers_listen: tcp://192.0.2.1:5571\n"
        (folder / "c.yaml").write_text(listen + SECURITY + mesh("host=2", launch="external"))
        self.start(self.near, "broker", "up", folder / "c.yaml")
        self.join = [*JOIN, "tcp://192.0.2.1:5571", "--device", "cpu", "--rank"]
        for rank, host in enumerate([self.near, self.far]):
            self.start(host, f"rank{rank}", *self.join, str(rank), *self.keys.flags("worker"))
        eventually(lambda: "ready" in self.log("broker"))
        self.client = Client(f"ipc://{folder}/c", **self.keys.options("clients/ada"))
        stack.callback(self.client.socket.close)

    def start(self, host, name, *words):
        with open(self.folder / f"{name}.log", "w") as log:
            process = running(*host.enter, PROGRAM, *words, stdout=log, stderr=log)
            return self.stack.enter_context(process)

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def cut(self):
        """Frames for an address that nobody has vanish, and neither kernel is told."""
        for host, other in [(self.near, self.far), (self.far, self.near)]:
            host.ip(f"neighbour replace {other.address} lladdr 02:00:00:00:00:99 dev cable")

    def mend(self):
        for host, other in [(self.near, self.far), (self.far, self.near)]:
            host.ip(f"neighbour delete {other.address} dev cable")

    def assert_recovers(self):
        self.mend()
        self.client.wait_until_up()
        assert len(self.client.call("tensor.get", {"x": "w"})) == 2  # both kept their tensors
        assert_serves_a_job(self.client)


@pytest.fixture
def network(tmp_path):
    if not all(map(shutil.which, ["ip", "unshare", "nsenter"])):
        pytest.skip("iproute2 or util-linux is not installed")
    with ExitStack() as stack:
        yield Network(stack, tmp_path)


def test_a_mesh_across_hosts_outlasts_a_partition(network):
    keys, far, client = network.keys, network.far.enter, network.client
    assert_serves_a_job(client)
    call = ["call", "worker.whoami", "--connect", "tcp://192.0.2.1:5570"]
    run(*call, *keys.flags("clients/bob"), prefix=far)
    for words in [call + keys.flags("stranger"), [*network.join, "1", *keys.flags("clients/bob")]]:
        assert "refused the key" in run(*words, prefix=far, status=1).stderr
    assert f"{keys.public('stranger')}, from 192.0.2.2, is not listed" in network.log("broker")

    network.cut()
    client.fails("worker_lost", "main/1", "tensor.all_reduce", {"x": "w"})
    client.fails("unavailable", "", "worker.whoami")
    assert client.one("worker.whoami")["rank"] == 0
    network.assert_recovers()


@pytest.mark.skipif("MESHCAST_LONG" not in os.environ, reason="slow; set MESHCAST_LONG")
def test_both_ends_close_the_connections_of_a_long_partition(network):
    assert_serves_a_job(network.client)
    call = ["call", "worker.sleep", "ms=200000", "--timeout-ms", "200000", "--select", "host=1"]
    flags = ["--connect", "tcp://192.0.2.1:5570", *network.keys.flags("clients/bob")]
    caller = network.start(network.far, "caller", *call, *flags)
    eventually(lambda: network.client.call("broker.status")["queues"]["requests"])
    network.cut()
    eventually(lambda: "lost the broker" in network.log("rank1"))
    eventually(lambda: caller.poll() == 1 and "lost the broker" in network.log("caller"))
    eventually(lambda: network.far.connections() == 0)
    eventually(lambda: network.near.connections() <= 3)  # rank 0's two ends, and an unsent reply
    network.assert_recovers()
