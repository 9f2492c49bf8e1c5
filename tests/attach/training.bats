#!/usr/bin/env bats
# Trainers that resume from the mount: alone, and as the ranks of torch.distributed.checkpoint.
# bats file_tags=slow

load ../lib
load ../support/package

setup_file() { install_package; }

setup() {
    need_package
    need_module torch
    export SERVER_MAY_DIE='signal 9'
    mount_gpufs
    export OTHER=$DEV
    other_mount=("$MNT" "$KEEPER_PID" "$SERVER_LOG")
    mount_gpufs
    fresh_dir
}

teardown() {
    unmount_gpufs
    ((${#other_mount[@]} == 0)) || MNT=${other_mount[0]} KEEPER_PID=${other_mount[1]} SERVER_LOG=${other_mount[2]} unmount_gpufs
}

@test "a trainer that is killed at any moment, as its server is, ends on the same bits as one that was not" {
    py <<'PY'
from attaching import *
from training import *
STEPS = int(os.environ.get("TRAINING_STEPS", 40))
chance = random.Random(os.environ.get("SEED", "1"))

def trainer(path):
    """Gives its pid, and its reports."""
    reading, writing = os.pipe()
    pid = start(train, TORCH_DEVICE, STEPS, path, lambda line: os.write(writing, f"{line}\n".encode()))
    os.close(writing)
    return pid, (line.split(None, 1) for line in os.fdopen(reading))

pid, reports = trainer(None)
expected = dict(reports)["ended"]
assert status_of(pid) == 0
for path in ["run", f"{os.environ['MNT']}/cpu/run"][: 1 + ON_GPU]:
    begun, lives, ended = 0, 0, None
    while not ended:
        pid, reports = trainer(path)
        resumed, lives = int(next(reports)[1]), lives + 1
        assert resumed in (begun - 1, begun), (resumed, begun)
        begun, kill_at = resumed, resumed + chance.randint(2, STEPS // 3 if ON_GPU else 6)
        for word, rest in reports:
            if word == "ended":
                ended = rest
                continue
            begun = int(rest)
            time.sleep(chance.random() * 0.01 if begun in (kill_at - 1, kill_at) else 0)
            if begun == kill_at:
                os.kill(pid, signal.SIGKILL)
            # The server dies in turn just after the trainer, under it, and not at all.
            if lives % 3 and begun == kill_at + 1 - lives % 3:
                crash()
        assert status_of(pid) in (0, -signal.SIGKILL)
    assert ended == expected and lives > 2 and figure("restarts") > 0, (ended, expected, lives)
assert os.listdir() == ["run"]
PY
}

@test "FSDP2 saves on two mounts, loads only what every rank finished, and loads on other ranks where they share one" {
    py <<'PY'
from attaching import *
from training import *
from torch.distributed.checkpoint import CheckpointException
from torch.distributed.checkpoint.format_utils import _EmptyStateDictLoadPlanner
Writer, Reader = gpufs.checkpoint.Writer, gpufs.checkpoint.Reader
hosts = [os.path.abspath("run"), f"{os.environ['OTHER']}/run"]
# Two devices of one mount, where there are two.
shared = [os.path.abspath("shared"), f"{os.environ['MNT']}/cpu/shared" if ON_GPU else os.path.abspath("beside")]

def note(name, net):
    (TMP / f"{name}{dist.get_rank()}").write_text(net.digest())

def check(name, net):
    assert net.digest() == (TMP / f"{name}0").read_text()

def first_life(rank):
    net = Sharded(1)
    for _ in range(3):
        net.step()
        dcp.save(net.state(), storage_writer=Writer(hosts[rank]))
    dcp.async_save(net.state(), storage_writer=Writer(shared[rank])).result()
    gpufs.publish(f"own{rank}", {"model": net.model.state_dict(), "optimizer": net.optimizer.state_dict()})
    note("third", net)
    net.step()
    note("fourth", net)

    # One save fails on one rank, and the next is of another model, and is cut short there.
    with raises(CheckpointException, "hook"):
        dcp.save(net.state() | {"hook": len if rank else 0}, storage_writer=Writer(hosts[rank]))
    if rank == 0:
        gpufs.checkpoint.publish = lambda *_: eventually(lambda: has_written(1)) or os._exit(9)
    with raises(RuntimeError):
        dcp.save({"model": {"0.bias": torch.ones(5)}}, storage_writer=Writer(hosts[rank]))

def has_written(rank):
    return any(Path(hosts[rank]).glob("save-5-*/index.json"))

def second_life(rank):
    net = Sharded(2)
    net.load(Reader(hosts[rank]))
    check("third", net)
    net.step()
    check("fourth", net)

    # Each rank's DTensors, with no coordination. One rank still has an earlier mesh that is just alike.
    earlier = [net] * rank
    net = Sharded(3)
    state = gpufs.retrieve(f"own{rank}")
    groups = [mesh.get_group() for mesh in (state["model"]["0.bias"].device_mesh, *(each.mesh for each in earlier))]
    assert groups[0] is net.mesh.get_group() and groups[0] not in groups[1:]
    net.model.load_state_dict(state["model"])
    net.optimizer.load_state_dict(state["optimizer"])
    net.extra = {"note": "seed 1", "steps": 3}
    net.step()
    check("fourth", net)
    with raises(ValueError, "the shard of the rank"):
        gpufs.retrieve(f"own{1 - rank}")

    with raises(CheckpointException, "the shard model.0.weight@301,0 is out of reach: rank 1 saved it"):
        net.load(Reader(hosts[0]))
    with raises(CheckpointException, "the shards of rank 1 are out of reach"):
        net.load(Reader([hosts[0], f"{hosts[1]}-empty"][rank]))
    dcp.save(net.state(), storage_writer=Writer(hosts[rank]))

def resharded(rank):
    net = Sharded(4)
    net.load(Reader(shared[0]))
    check("third", net)

def alone():
    """With no process group, into whole tensors on the device."""
    state = {}
    dcp.state_dict_loader._load_state_dict(state, Reader(shared[1]), no_dist=True, planner=_EmptyStateDictLoadPlanner())
    model = make_model(5).to(TORCH_DEVICE)
    dcp.load({"model": model.state_dict()}, storage_reader=Reader(shared[1]))
    assert digest(model.state_dict().values()) == digest(state["model"][name] for name in model.state_dict())
    dcp.save({"model": model.state_dict()}, storage_writer=Writer("alone"))
    for command in ("save", "alone", TMP / "saved"), ("restore", TMP / "saved", "restored"):
        subprocess.run([os.environ["GPUFS"], *command], check=True)
    dcp.load({"model": (other := make_model(6).to(TORCH_DEVICE, torch.float64)).state_dict()}, storage_reader=Reader("restored"))
    assert digest(other.float().state_dict().values()) == digest(model.state_dict().values())
    with raises(ValueError, "use_collectives"):
        dcp.save(state, storage_writer=Writer("alone"), use_collectives=False)
    with raises(CheckpointException, "enable_plan_caching"):
        for _ in range(2):
            dcp.save(state, storage_writer=Writer("alone"), planner=dcp.DefaultSavePlanner(enable_plan_caching=True))
    with raises(CheckpointException, "not a directory on a gpufs device"):
        dcp.save(state, storage_writer=Writer(TMP / "run"))

assert run_ranks(2, first_life) == [9, 0]
crash()
assert run_ranks(2, second_life) == [0, 0]
assert [len(os.listdir(host)) for host in hosts] == [1, 2]
assert run_ranks(3, resharded) == [0, 0, 0] and status_of(start(alone)) == 0
PY
}

@test "saves that overlap may fail, and always leave one that is complete" {
    py <<'PY'
from attaching import *
from training import *
import itertools
from torch.distributed.checkpoint.default_planner import DefaultSavePlanner

def steps_of_save(path, value):
    """What dcp.save does, with a stop after each step."""
    writer, planner = gpufs.checkpoint.Writer(path), DefaultSavePlanner()
    planner.set_up_planner({"w": torch.tensor([value])}, is_coordinator=True)
    writer.set_up_storage_writer(True)
    plans, metadata = planner.create_global_plan([writer.prepare_local_plan(planner.create_local_plan())])
    (plan,) = writer.prepare_global_plan(plans)
    yield False
    results = writer.write_data(plan, planner).wait()
    yield False
    writer.finish(metadata, [results])
    yield True

for number, order in enumerate(set(itertools.permutations([1, 1, 1, 2, 2, 2]))):
    saves, done = [steps_of_save(f"run{number}", value) for value in range(3)], set()
    for turn in (0, 0, 0, *order):
        with contextlib.suppress(FileNotFoundError):
            done |= {turn} if next(saves[turn], False) else set()
        if done:
            dcp.load(state := {"w": torch.tensor([9])}, storage_reader=gpufs.checkpoint.Reader(f"run{number}"))
            assert state["w"].item() in (done - {0} or done), order
    assert done > {0}, order
PY
}
