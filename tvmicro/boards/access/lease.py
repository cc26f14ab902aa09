"""A program that holds places of a labgrid farm until its standard input closes.

However the process that started it dies, the places are released. It also keeps gRPC's threads out of that process.
It takes the coordinator's address and a request in JSON, and answers in one line of JSON.
"""

import asyncio
import json
import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any

import grpc
from labgrid.remote.client import ServerError, start_session
from labgrid.remote.generated import labgrid_coordinator_pb2 as messages
from labgrid.resource.common import NetworkResource
from labgrid.util.proxy import proxymanager

_POLL_SECONDS, _EXPORT_SECONDS = 0.25, 10


class RefusedError(Exception):
    pass


def _endpoint(host: str, port: int, extra: Any) -> tuple[str, int]:
    """Through an ssh tunnel, if the exporter is isolated or LG_PROXY is set."""
    resource = NetworkResource(None, None, host=host)
    resource.extra = extra
    host, port = proxymanager.get_host_and_port(resource, force_port=port)
    return host, port


class Lease:
    def __init__(self, session: Any) -> None:
        self._session, self._ended = session, asyncio.Event()
        self._held: list[str] = []
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            session.loop.add_signal_handler(number, self._ended.set)
        session.loop.add_reader(sys.stdin.fileno(), self._end)

    def _end(self) -> None:
        self._session.loop.remove_reader(sys.stdin.fileno())
        self._ended.set()

    def _tags(self, wanted: str) -> dict[str, str]:
        if "=" not in wanted:
            return {"name": next((p.name for p in self._session.places.values() if wanted in p.aliases), wanted)}
        return {key: value for key, _, value in (pair.partition("=") for pair in wanted.replace(",", " ").split())}

    def _matching(self, tags: dict[str, str]) -> list[Any]:
        places = sorted(self._session.places.items())
        return [place for name, place in places if tags.items() <= {**place.tags, "name": name}.items()]

    def _resources(self, place: Any) -> dict[tuple[str, ...], Any]:
        return {
            (exporter, group, resource.cls, name): resource
            for exporter, groups in self._session.resources.items()
            for group, resources in groups.items()
            for name, resource in resources.items()
            if resource.data.get("avail") and place.hasmatch((exporter, group, resource.cls, name))
        }

    async def _try(self, place: Any) -> str | None:
        """Acquires it, or says why not."""
        if place.acquired:
            return f"{place.name} is held by {place.acquired}"
        if not (resources := self._resources(place)) or place.unmatched(resources):
            return f"{place.name} has a resource that no exporter offers"
        try:
            await self._session.stub.AcquirePlace(messages.AcquirePlaceRequest(placename=place.name))
        except grpc.aio.AioRpcError as error:
            return str(error.details())
        self._held.append(place.name)
        return None

    async def _acquire(self, wanted: str, deadline: float, every: bool) -> None:
        """One place that is wanted, or every free one. Meanwhile a reservation keeps our turn in the queue."""
        stub, tags, token = self._session.stub, self._tags(wanted), None
        if not self._matching(tags):
            known = "; ".join(
                " ".join([name, *(f"{key}={value}" for key, value in place.tags.items())])
                for name, place in sorted(self._session.places.items())
            )
            raise RefusedError(f"the farm has no place {wanted!r}. It has {known or 'none at all'}.")
        try:
            while True:
                before, reasons = len(self._held), []
                for place in self._matching(tags):
                    if every or len(self._held) == before:
                        reasons.append(await self._try(place))
                if len(self._held) > before:
                    return
                if time.monotonic() > deadline or self._ended.is_set() or self._session.stopping.is_set():
                    why = "; ".join(filter(None, reasons))
                    raise RefusedError(
                        f"no place {wanted!r} is free: {why}. Give --wait more time, or ask for another."
                    )
                if token:
                    await stub.PollReservation(messages.PollReservationRequest(token=token))
                else:
                    request = messages.CreateReservationRequest(filters={"main": {"filter": tags}})
                    token = (await stub.CreateReservation(request)).reservation.token
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            if token:
                await stub.CancelReservation(messages.CancelReservationRequest(token=token))

    async def _describe(self, name: str) -> dict[str, Any]:
        """An exporter opens a serial port's socket only once it is acquired."""
        place, deadline = self._session.places[name], time.monotonic() + _EXPORT_SECONDS
        await self._session.sync_with_coordinator()
        while any(r.params.get("port", 0) is None for r in self._resources(place).values()):
            if time.monotonic() > deadline:
                raise RefusedError(f"the exporter of {name} did not open its serial port. Look at its log.")
            await asyncio.sleep(_POLL_SECONDS)
        found: dict[str, Any] = {"name": name}
        for path, resource in self._resources(place).items():
            values = resource.params
            if resource.cls == "NetworkSerialPort":
                host, port = _endpoint(values["host"], values["port"], resource.extra)
                form = "socket://{}:{}" if values.get("protocol") == "raw" else "rfc2217://{}:{}?ign_set_control"
                found.setdefault("serial", form.format(host, port))
            elif resource.cls == "NetworkService":
                host, port = _endpoint(values["address"], values.get("port", 22), resource.extra)
                if (place.getmatch(path).rename or path[-1]) == "gdb":
                    found["gdb"] = f"{host}:{port}"
                else:
                    found["ssh"] = ["ssh", "-oBatchMode=yes", f"-p{port}", f"-l{values['username']}", "--", host]
        return found

    async def run(self, wanted: list[str], wait: float, every: bool) -> None:
        deadline, session = time.monotonic() + wait, self._session
        try:
            for one in dict.fromkeys(wanted):
                await self._acquire(one, deadline, every)
            _answer(places=[await self._describe(name) for name in self._held])
            await self._ended.wait()
        finally:
            user = f"{session.gethostname()}/{session.getuser()}"
            requests = (messages.ReleasePlaceRequest(placename=name, fromuser=user) for name in self._held)
            await asyncio.gather(*map(session.stub.ReleasePlace, requests), return_exceptions=True)


def _answer(**content: object) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), json.dumps(content).encode() + b"\n")


def main() -> None:
    address, request = sys.argv[1:]
    try:
        session = start_session(address)
        session.loop.run_until_complete(Lease(session).run(**json.loads(request)))
    except RefusedError as error:
        _answer(error=str(error))
    except (ServerError, grpc.aio.AioRpcError) as error:
        cause = error.details() if isinstance(error, grpc.aio.AioRpcError) else error
        _answer(error=f"labgrid's coordinator at {address} failed ({cause}). Set LG_COORDINATOR to its HOST:PORT.")


if __name__ == "__main__":
    main()
