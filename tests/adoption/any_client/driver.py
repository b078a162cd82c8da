"""Lets the scenarios use the Python client. remote.py describes the messages."""

import asyncio
import json
import logging
import sys

from cguard import Settings
from cguard.asyncio import Guard

guards, loads, tasks = {}, {}, set()


def say(**message):
    print(json.dumps(message), flush=True)


async def get(guard, id, key, options):
    async def load():
        loads[id] = asyncio.get_running_loop().create_future()
        say(load=id, key=key)
        order = await loads[id]
        if "error" in order:
            raise LookupError(order["error"])
        return await get(guard, **order["get"]) if "get" in order else order["row"]

    return await guard.get(key, load, **options)


async def perform(id, call, guard, options=None, **given):
    if call == "open":
        settings = Settings(timeout=given["timeout"])
        guards[guard] = Guard.from_url(given["url"], settings, prefix=given["prefix"])
        return None
    if call == "get":
        return await get(guards[guard], id, given["key"], options)
    names = [given["key"]] if call == "created" else given.get("names", [])
    return await getattr(guards[guard], call)(*names, **options or {})


async def answer(message):
    try:
        say(id=message["id"], value=await perform(**message))
    except Exception as error:
        say(id=message["id"], error=f"{type(error).__name__}: {error}")


async def main():
    lines = asyncio.StreamReader(limit=1 << 26)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async for line in lines:
        message = json.loads(line)
        if "loaded" in message:
            loads[message["loaded"]].set_result(message)
        else:
            tasks.add(task := asyncio.create_task(answer(message)))
            task.add_done_callback(tasks.discard)


logging.disable()
asyncio.run(main())
