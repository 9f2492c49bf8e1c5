"""Storage for torch.distributed.checkpoint, in which each rank uses the mount of its own host.

    dcp.save(state, storage_writer=gpufs.checkpoint.Writer("/gpu/cpu/run"))
    dcp.load(state, storage_reader=gpufs.checkpoint.Reader("/gpu/cpu/run"))

Ranks hear of each other only through the plans that PyTorch gathers and scatters. Only the coordinator hears
that every rank has written, so its folder is the one that says at first whether a save is complete.
"""

import dataclasses
import errno
import io
import json
import os
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch.distributed.checkpoint import metadata as meta
from torch.distributed.checkpoint.planner import LoadItemType, WriteItemType
from torch.distributed.checkpoint.storage import StorageReader, StorageWriter, WriteResult

from gpufs import _saves
from gpufs._arrays import adopt
from gpufs._copies import Copies
from gpufs._load import publish
from gpufs._retrieve import Retrieval, attach_to_read, retrieve
from gpufs._saves import Folder, Save
from gpufs._types import scalar_named, type_of

__all__ = ["Reader", "Writer"]


class _Offer(NamedTuple):
    """What a rank that is about to save tells the coordinator."""

    folder: Folder
    identity: tuple[str, int, int]
    saves: list[Save]
    complete: list[Save]
    items: list[Any]  # before the planner leaves what is replicated to one rank


class _Order(NamedTuple):
    """The answer."""

    save: Save
    previous: Save | None
    rank: int
    description: bytes | None  # the index, for one rank of each folder


def _name_of(index: Any) -> str:
    return f"{index.fqn}@{','.join(map(str, index.offset or ()))}"


def _done(value: Any) -> Any:
    future: Any = torch.futures.Future()
    future.set_result(value)
    return future


class _Storage:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._folder = Folder(path)

    def reset(self, checkpoint_id: str | os.PathLike[str] | None = None) -> None:
        if checkpoint_id:
            self._folder = Folder(checkpoint_id)

    @classmethod
    def validate_checkpoint_id(cls, checkpoint_id: str | os.PathLike[str]) -> bool:
        return any((each / ".ctl").exists() for each in Folder(checkpoint_id).path.parents)


class Writer(_Storage, StorageWriter):  # type: ignore[misc]
    """Saves in a directory of a mount. The save that was there stays until the new one is complete."""

    def set_up_storage_writer(self, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if not kwargs.get("use_collectives", True):
            raise ValueError("gpufs.checkpoint needs use_collectives, to learn whether a save is complete")
        self._is_coordinator = is_coordinator

    def prepare_local_plan(self, plan: Any) -> Any:
        if not getattr(plan, "usable", True):
            raise ValueError("gpufs.checkpoint needs each save's plan: turn off enable_plan_caching")
        folder = self._folder
        if not self.validate_checkpoint_id(folder.path.resolve() / "save"):
            raise OSError(errno.ENOENT, "not a directory on a gpufs device", str(folder.path))
        folder.path.mkdir(parents=True, exist_ok=True)
        offer = _Offer(folder, folder.identity(), folder.saves(), folder.complete(), plan.items)
        return dataclasses.replace(plan, storage_data=offer)

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        offers: list[_Offer] = [plan.storage_data for plan in plans]
        self._save = _saves.save_after(save for offer in offers for save in offer.saves)
        previous = max((save for offer in offers for save in offer.complete), default=None)
        shares = _share_out(plans)
        index = json.dumps(_describe(plans, shares)).encode()
        leaders = {offer.identity: rank for rank, offer in enumerate(offers)}
        mount = self._folder.identity()[:2]
        self._near = [offers[rank].folder for identity, rank in leaders.items() if identity[:2] == mount]
        orders = [
            _Order(self._save, previous, rank, index if leaders[offer.identity] == rank else None)
            for rank, offer in enumerate(offers)
        ]
        return [
            dataclasses.replace(plan, items=items, storage_data=order)
            for plan, items, order in zip(plans, shares, orders, strict=True)
        ]

    def write_data(self, plan: Any, planner: Any) -> Any:
        folder, order = self._folder, plan.storage_data
        folder.keep_only(order.previous, order.save)
        folder.of(order.save).mkdir(exist_ok=True)
        if self._is_coordinator:
            folder.of(order.save, _saves.UNFINISHED).touch()
        shards: dict[str, dict[str, Any]] = {"tensors": {}, "objects": {}}
        results = []
        for item in plan.items:
            data = planner.resolve_data(item)
            if item.type == WriteItemType.BYTE_IO:
                # The planner has just pickled it, in this process. It is stored as plain data, or refused.
                size = data.seek(0, io.SEEK_END)
                data.seek(0)
                shards["objects"][item.index.fqn] = torch.load(data, weights_only=False)
            else:
                size = data.numel() * data.element_size()
                shards["tensors"][_name_of(item.index)] = data.detach()
            results.append(WriteResult(item.index, size, None))
        publish(folder.shards(order.save, order.rank), shards)
        if order.description:
            publish(folder.of(order.save, _saves.INDEX), order.description)
        return _done(results)

    def finish(self, metadata: Any, results: list[list[Any]]) -> None:
        folder, save = self._folder, self._save
        folder.of(save, _saves.UNFINISHED).rename(folder.of(save, _saves.COMPLETE))
        for near in self._near:
            # A rank in another container may know the same mount by another path.
            (near if folder.shares_mount(near) else folder).keep_only(save)


def _share_out(plans: list[Any]) -> list[list[Any]]:
    """Gives each rank's items. What is replicated is written once in each folder, for every host to read."""
    shares = [list(plan.items) for plan in plans]
    wanted = {item.index for items in shares for item in items}
    held: dict[Any, set[Any]] = defaultdict(set)
    for plan in plans:
        held[plan.storage_data.identity].update(item.index for item in plan.items)
    for plan, items in zip(plans, shares, strict=True):
        there = held[plan.storage_data.identity]
        items += [
            item for item in plan.storage_data.items if item.index in wanted and item.index not in there
        ]
        there.update(item.index for item in items)
    return shares


def _describe(plans: list[Any], shares: list[list[Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    ranks = defaultdict(list)
    for rank, items in enumerate(shares):
        for item in items:
            data, name = item.tensor_data, _name_of(item.index)
            value = values.setdefault(item.index.fqn, {})
            if data and name not in ranks:
                try:
                    value |= {"type": type_of(data.properties.dtype), "shape": data.size}
                except TypeError as error:
                    raise TypeError(f"{item.index.fqn}: {error}") from None
                value.setdefault("shards", []).append([data.chunk.offsets, data.chunk.sizes])
            ranks[name].append(rank)
    keys = {
        fqn: path
        for plan in plans
        if isinstance(plan.planner_data, dict)
        for fqn, path in plan.planner_data.items()
    }
    folders = [str(plan.storage_data.folder.path) for plan in plans]
    return {"version": _saves.VERSION, "values": values, "keys": keys, "ranks": ranks, "folders": folders}


def _metadata_of(value: dict[str, Any]) -> Any:
    if not value:
        return meta.BytesStorageMetadata()
    chunks = [meta.ChunkStorageMetadata(*map(torch.Size, shard)) for shard in value["shards"]]
    properties = meta.TensorProperties(getattr(torch, scalar_named(value["type"]).dtype))
    return meta.TensorStorageMetadata(properties, torch.Size(value["shape"]), chunks)


class Reader(_Storage, StorageReader):  # type: ignore[misc]
    """Loads the last complete save in a directory of a mount."""

    _failure: Exception | None = None

    def read_metadata(self, *args: Any, **kwargs: Any) -> Any:
        self._metadata, self._failure = meta.Metadata({}), None
        try:
            self._indices = {save: self._folder.index(save) for save in self._folder.candidates()}
            if not self._indices:
                whose = (
                    f", so the shards of rank {kwargs['rank']} are out of reach" if "rank" in kwargs else ""
                )
                raise OSError(errno.ENOENT, f"no checkpoint is saved here{whose}", str(self._folder.path))
            self._fill_metadata(list(self._indices.values()))
        except (OSError, ValueError) as error:
            # dcp.load() hides an error here, and asks again with a rank. It passes on one from the next step.
            if "rank" not in kwargs:
                raise
            self._failure = error
        return self._metadata

    def _fill_metadata(self, indices: list[dict[str, Any]]) -> None:
        """Of several saves, it makes one that any plan for either would accept."""
        values: dict[str, Any] = {}
        for index in indices:
            for fqn, value in index["values"].items():
                values[fqn] = value if values.get(fqn, value).get("shape") == value.get("shape") else {}
        self._metadata.state_dict_metadata = {fqn: _metadata_of(value) for fqn, value in values.items()}
        self._metadata.planner_data = {
            fqn: tuple(path) for index in indices for fqn, path in index["keys"].items()
        }

    def set_up_storage_reader(self, metadata: Any, is_coordinator: bool, *args: Any, **kwargs: Any) -> None:
        if self._failure:
            raise self._failure

    def prepare_local_plan(self, plan: Any) -> Any:
        return dataclasses.replace(plan, storage_data=self._folder.complete())

    def prepare_global_plan(self, plans: list[Any]) -> list[Any]:
        save = max((save for plan in plans for save in plan.storage_data), default=None)
        if not save:
            raise OSError(errno.ENOENT, "no rank knows of a complete save", str(self._folder.path))
        return [dataclasses.replace(plan, storage_data=(save, rank)) for rank, plan in enumerate(plans)]

    def read_data(self, plan: Any, planner: Any) -> Any:
        save, rank = plan.storage_data
        if save not in self._indices:
            cause = (
                f"the shards of rank {rank} are out of reach: this host has no part of the last complete save"
            )
            raise OSError(errno.ENOENT, cause, str(self._folder.of(save)))
        if len(self._indices) > 1:
            self._fill_metadata([self._indices[save]])
            plan = planner.finish_plan(planner.create_local_plan())
        shards = _Shards(self._folder, save, self._indices[save])
        # All are found first, so that a rank that lacks one has changed nothing.
        sources = [shards.find(item) for item in plan.items]
        copies, filled = Copies(), []
        for item, source in zip(plan.items, sources, strict=True):
            if item.type == LoadItemType.BYTE_IO:
                planner.load_bytes(item, _pickled(source))
            else:
                filled.append((item, planner.resolve_tensor(item).detach()))
                _copy(filled[-1][1], _narrowed(source, item), copies)
        copies.run()
        for item, target in filled:
            planner.commit_tensor(item, target)
        return _done(None)


class _Shards:
    """Those of one save that this host can reach."""

    def __init__(self, folder: Folder, save: Save, index: dict[str, Any]) -> None:
        self._folder, self._save, self._index = folder, save, index
        self._opened: dict[int, dict[str, Any] | None] = {}

    def find(self, item: Any) -> Any:
        name, fqn = _name_of(item.storage_index), item.storage_index.fqn
        ranks = self._index["ranks"][name]
        for rank in ranks:
            if rank not in self._opened:
                self._opened[rank] = self._open(rank)
            if shards := self._opened[rank]:
                return (
                    shards["objects"][fqn] if item.type == LoadItemType.BYTE_IO else shards["tensors"][name]
                )
        cause = f"the shard {name} is out of reach: rank {ranks[0]} saved it, and this mount does not have it"
        raise OSError(errno.ENOENT, cause, str(self._folder.shards(self._save, ranks[0])))

    def _open(self, rank: int) -> dict[str, Any] | None:
        """Its own folder may be on another device of this mount."""
        for folder in self._folder, Folder(self._index["folders"][rank]):
            path = folder.shards(self._save, rank)
            if path.is_dir() and self._folder.shares_mount(folder):
                tensors = Retrieval(f"{path}/tensors", copy=False).make(attach_to_read(f"{path}/tensors"))
                return {"tensors": tensors, "objects": retrieve(path / "objects")}
        return None


def _pickled(value: Any) -> io.BytesIO:
    """A planner takes nothing else. This pickle is of plain data that this process has just made."""
    data = io.BytesIO()
    torch.save(value, data)
    data.seek(0)
    return data


def _narrowed(shard: Any, item: Any) -> Any:
    for axis, (start, length) in enumerate(zip(item.storage_offsets, item.lengths, strict=True)):
        if length != shard.shape[axis]:
            shard = shard.narrow(axis, start, length)
    return shard


def _copy(target: Any, source: Any, copies: Copies) -> None:
    if target.shape != source.shape:
        raise ValueError(f"a shard has the shape {tuple(source.shape)} where {tuple(target.shape)} is wanted")
    plain = all(
        type(each) is torch.Tensor and each.is_contiguous() and not each.is_quantized
        for each in (target, source)
    )
    if plain and target.dtype == source.dtype and target.numel() and not target.is_meta:
        to = adopt(target).dense()
        if not to.temporary:
            return copies.add(to, adopt(source).dense(), target.nbytes)
    target.copy_(source)
