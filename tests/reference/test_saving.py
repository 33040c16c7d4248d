"""What every save does about links, permissions, special files and the leftovers of a kill."""

import errno
import fcntl
import io
import os
import signal
import stat
import struct
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from samebits.reference import Tensor, checkpoint, disk, graph, llama, text_files
from samebits.verify.gates.llama.files import SMALL

NOBODY = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


def scaling(factor):
    g = graph.Graph()
    g.output("y", g.op("mul", g.input("x"), g.const("factor", [factor])))
    return g


def with_note(number):
    model = llama.Llama.from_seed(SMALL, 0)
    return llama.Llama(model.config, model.parameters, {"tokenizer.note": number})


# How each kind of file saves a number, and reads it back.
KINDS = {
    "checkpoint": (
        lambda path, n: checkpoint.save(path, {"w": Tensor([1.0])}, step=n),
        lambda path: checkpoint.load(path, {"w": Tensor([0.0])}),
    ),
    "graph": (
        lambda path, n: scaling(n).save(path),
        lambda path: graph.load(path).constants["factor"].item(),
    ),
    "gguf": (
        lambda path, n: llama.save(path, with_note(n)),
        lambda path: llama.load(path).metadata["tokenizer.note"],
    ),
    "text": (  # Goldens and reports.
        lambda path, n: text_files.write_text(path, str(n)),
        lambda path: int(path.read_text()),
    ),
}
each_kind = pytest.mark.parametrize(("save", "load"), KINDS.values(), ids=KINDS)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def hidden(folder):
    return {path.name for path in folder.glob(".*")}


def in_child(work):
    """The exit code of a forked process that does the work."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def kill_during(save):
    def work():
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        save()

    assert in_child(work) == -signal.SIGKILL


def planted(path, hours_idle=0):
    path.write_bytes(b"half")
    os.utime(path, (time.time() - 3600 * hours_idle,) * 2)
    return path


@each_kind
def test_a_chain_of_links_is_followed_even_if_it_dangles(tmp_path, save, load):
    links, real = tmp_path / "links", tmp_path / "store" / "real"
    links.mkdir()
    (links / "second").symlink_to("../store/real")
    (links / "first").symlink_to("second")
    for number in (1, 2):
        save(links / "first", number)
        assert load(real) == load(links / "first") == number
    assert [path.is_symlink() for path in links.iterdir()] == [True, True]
    assert len(list(real.parent.glob("*.safetensors"))) <= 1


@each_kind
def test_a_loop_of_links_is_refused(tmp_path, save, load):
    (path := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OSError, match="symbolic links"):
        save(path, 1)
    assert path.is_symlink() and list(tmp_path.iterdir()) == [path]


@each_kind
@pytest.mark.parametrize("mode", [0o600, 0o400, 0o444, 0o666, 0o750], ids=oct)
def test_a_mode_is_kept_and_is_never_wider(tmp_path, monkeypatch, save, load, mode):
    save(path := tmp_path / "file", 1)
    for each in tmp_path.iterdir():
        each.chmod(mode)
    seen, real_open = [], os.open

    def watch(name, flags, *rest):
        descriptor = real_open(name, flags, *rest)
        if flags & os.O_CREAT:
            seen.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    monkeypatch.setattr(os, "open", watch)
    save(path, 2)
    assert load(path) == 2 and {mode_of(each) for each in tmp_path.iterdir()} == {mode}
    assert seen and not any(first & ~mode for first in seen)


def test_a_new_file_follows_the_umask_and_a_saved_one_has_a_new_time(tmp_path):
    before = os.umask(0o027)
    try:
        disk.write_atomically(tmp_path / "new", b"")
    finally:
        os.umask(before)
    assert mode_of(tmp_path / "new") == 0o640
    disk.write_atomically(old := planted(tmp_path / "old", hours_idle=5), b"")
    assert old.stat().st_mtime >= (tmp_path / "new").stat().st_mtime


def test_a_graphs_constants_keep_their_own_mode_or_take_the_graphs(tmp_path):
    graph.Graph().save(path := tmp_path / "g.json")
    path.chmod(0o640)
    scaling(1).save(path)
    (constants,) = tmp_path.glob("*.safetensors")
    assert mode_of(constants) == 0o640
    constants.chmod(0o600)
    scaling(2).save(path)
    (constants,) = tmp_path.glob("*.safetensors")
    assert (mode_of(path), mode_of(constants)) == (0o640, 0o600)


def test_an_access_control_list_is_kept(tmp_path):
    """Without the list, its mask would become the rights of the file's whole group."""
    entries = (1, 6, -1), (2, 6, NOBODY), (4, 0, -1), (16, 6, -1), (32, 0, -1)
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path := planted(tmp_path / "file"), "system.posix_acl_access", listed)
    except (AttributeError, OSError):
        pytest.skip("this file system has no POSIX access control lists")
    disk.write_atomically(path, b"new")
    assert os.getxattr(path, "system.posix_acl_access") == listed


@as_root
def test_owner_and_group_are_kept_or_else_the_group_gains_nothing(tmp_path):
    os.chown(path := planted(tmp_path / "file"), 1234, 5678)
    path.chmod(0o464)
    disk.write_atomically(path, b"root's")
    assert (path.stat().st_uid, path.stat().st_gid, mode_of(path)) == (1234, 5678, 0o464)

    def as_nobody():
        os.chdir(tmp_path)  # The folders above it are closed to other users.
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        disk.write_atomically("file", b"nobody's")
        with pytest.raises(PermissionError, match="'closed/file'"):
            disk.write_atomically("closed/file", b"")

    (tmp_path / "closed").mkdir(0o755)
    tmp_path.chmod(0o777)
    assert in_child(as_nobody) == 0
    assert (path.read_bytes(), path.stat().st_gid, mode_of(path)) == (b"nobody's", NOBODY, 0o444)


def test_a_hard_link_keeps_the_earlier_content(tmp_path):
    (tmp_path / "best").hardlink_to(planted(tmp_path / "last"))
    disk.write_atomically(tmp_path / "last", b"new")
    assert [(tmp_path / name).read_bytes() for name in ("best", "last")] == [b"half", b"new"]


@pytest.mark.parametrize("kind", ["checkpoint", "gguf", "text"])
def test_a_pipe_is_written_to_and_stays_a_pipe(tmp_path, kind):
    save, _ = KINDS[kind]
    save(tmp_path / "file", 7)
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)  # The content fits the pipe's buffer.
    save(pipe, 7)
    with os.fdopen(reader, "rb") as received:
        assert received.read() == (tmp_path / "file").read_bytes() and pipe.is_fifo()


def test_a_graph_saved_again_by_a_relative_path_keeps_its_constants(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for factor in (1, 1, 2):
        scaling(factor).save("g.json")
        assert graph.load("g.json").constants["factor"].item() == factor
    assert len(list(tmp_path.iterdir())) == 2


def test_a_graph_with_constants_needs_a_real_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe is not a file"):
        scaling(1).save(pipe)
    assert list(tmp_path.iterdir()) == [pipe]


@each_kind
def test_the_next_save_in_the_folder_clears_what_a_kill_left(tmp_path, save, load):
    save(tmp_path / "first", 1)
    kill_during(lambda: save(tmp_path / "first", 2))
    assert load(tmp_path / "first") == 1 and len(hidden(tmp_path)) == 1
    save(tmp_path / "second", 3)
    assert not hidden(tmp_path)


def test_a_live_writers_temporary_is_spared_however_old(tmp_path):
    with disk.replacing(path := tmp_path / "file") as file:
        os.utime(file.name, (0, 0))
        disk.write_atomically(path, b"from this process")
        assert in_child(lambda: disk.write_atomically(path, b"from another")) == 0
        file.write(b"slow")
    assert path.read_bytes() == b"slow" and not hidden(tmp_path)


def test_a_temporary_that_is_cleared_before_it_is_locked_is_made_again(tmp_path, monkeypatch):
    def create_then_lose(path, like):
        monkeypatch.undo()
        file = disk.create(path, like)
        disk.write_atomically(tmp_path / "other", b"")
        assert not path.exists()
        return file

    monkeypatch.setattr(disk, "create", create_then_lose)
    disk.write_atomically(tmp_path / "file", b"whole")
    assert (tmp_path / "file").read_bytes() == b"whole" and not hidden(tmp_path)


def test_saves_at_once_all_succeed(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: disk.write_atomically(tmp_path / "f", bytes([n]) * 9), range(200)))
    assert len(set((tmp_path / "f").read_bytes())) == 1 and not hidden(tmp_path)


def test_where_no_lock_can_tell_only_idle_temporaries_of_ours_go(tmp_path):
    elsewhere = f"samebits-{int(disk._HOST, 16) ^ 1:08x}"
    planted(tmp_path / f".file.{uuid.uuid4().hex}.tmp", hours_idle=2)
    planted(tmp_path / f".other.{elsewhere}-{'0' * 16}.tmp", hours_idle=2)
    names = [f".other.{uuid.uuid4().hex}.tmp", ".file.tmp", ".file.notes.tmp", ".file.swp"]
    spared = [planted(tmp_path / name, hours_idle=2) for name in names]
    spared.append(planted(tmp_path / f".file.{uuid.uuid4().hex}.tmp"))
    spared.append(planted(tmp_path / f".file.{elsewhere}-{'1' * 16}.tmp"))
    spared.append(link := tmp_path / f".file.samebits-{disk._HOST}-{'2' * 16}.tmp")
    link.symlink_to(spared[0])
    disk.write_atomically(tmp_path / "file", b"")
    assert hidden(tmp_path) == {path.name for path in spared}


def test_without_locks_a_save_works_and_spares_a_live_writer(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with disk.replacing(path := tmp_path / "file") as file:
        disk.write_atomically(path, b"quick")
        file.write(b"slow")
    assert path.read_bytes() == b"slow"


def test_an_earlier_versions_idle_gguf_draft_is_cleared(tmp_path):
    for name, hours_idle in (".gguf-0ld_dead", 2), (".gguf-written1", 0), (".gguf-mine", 2):
        (tmp_path / name).mkdir()
        planted(tmp_path / name / "draft.gguf", hours_idle)
    llama.save(tmp_path / "m.gguf", with_note(1))
    assert hidden(tmp_path) == {".gguf-written1", ".gguf-mine"}


def test_a_large_folder_is_listed_only_now_and_then(tmp_path, monkeypatch):
    monkeypatch.setattr(disk, "_ENTRIES_PER_SAVE", 10)
    for number in range(300):
        Path(tmp_path, str(number)).touch()
    scaling(0).save(path := tmp_path / "g.json")
    kill_during(lambda: disk.write_atomically(tmp_path / "killed", b""))
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda folder: listed.append(folder) or listdir(folder))
    for number in range(1, 31):
        scaling(number).save(path)
    assert 0 < len(listed) <= 6
    assert not hidden(tmp_path) and len(list(tmp_path.glob("*.safetensors"))) == 1


@each_kind
def test_a_save_makes_its_folders(tmp_path, save, load):
    save(path := tmp_path / "runs" / "first" / "file", 3)
    assert load(path) == 3


def test_a_stream_may_be_as_long_as_its_limit(monkeypatch):
    monkeypatch.setattr(disk, "_READ_AT_ONCE", 2)
    assert disk.drain(io.BytesIO(b"12345"), 5) == b"12345"
    with pytest.raises(ValueError, match="larger"):
        disk.drain(io.BytesIO(b"123456"), 5)


@pytest.mark.parametrize(("old", "new"), [(0o676, 0o666), (0o671, 0o611), (0o634, 0o604)])
def test_another_group_gets_only_what_everyone_had(tmp_path, monkeypatch, old, new):
    (path := tmp_path / "file").touch()
    monkeypatch.setattr(os, "chown", lambda *_: None)
    owned = SimpleNamespace(st_mode=old, st_uid=os.geteuid(), st_gid=path.stat().st_gid + 1)
    disk._copy_permissions(path, owned, path)
    assert mode_of(path) == new


@pytest.mark.parametrize(("idle", "stays"), [(3600, True), (3600.5, False)])
def test_another_hosts_temporary_goes_after_an_hour(tmp_path, monkeypatch, idle, stays):
    (path := tmp_path / "temporary").touch()
    os.utime(path, (1000, 1000))
    monkeypatch.setattr(disk, "time", SimpleNamespace(time=lambda: 1000 + idle))
    disk.remove_if_abandoned(path)
    assert path.exists() == stays
