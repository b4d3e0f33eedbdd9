# Chat rooms on FastAPI. Each room runs on one server, loses no line that anybody has seen, and ends after a silence.
#   pip install -r requirements.txt
#   tenure serve --port 8080 --key '/rooms/:key' --hooks /hooks -- python3 rooms.py
import asyncio, collections, contextlib, os
import httpx, uvicorn
from fastapi import FastAPI, Request, WebSocket
from fastapi.requests import HTTPConnection

SILENCE_MS, LINES_KEPT = int(os.environ.get("SILENCE_MS", 86_400_000)), 20
app = FastAPI()
local = httpx.AsyncClient(base_url=os.environ["TENURE_LOCAL"], trust_env=False, timeout=None)
members: dict[str, set[WebSocket]] = collections.defaultdict(set)
locks: dict[str, asyncio.Lock] = collections.defaultdict(asyncio.Lock)  # --serial does not cover socket messages.

async def tenure(call: str, source: HTTPConnection, **fields: object) -> dict:
    session = {"key": source.headers["Tenure-Key"], "token": source.headers["Tenure-Token"]}
    reply = await local.post(call, json=session | fields)
    reply.raise_for_status()
    return reply.json()

async def say(source: HTTPConnection, text: str) -> dict:
    room = source.headers["Tenure-Key"]
    async with locks[room]:
        number = (await tenure("read", source, names=["said"]))["values"].get("said", 0) + 1
        line = {"number": number, "text": text[:500]}
        await tenure("write", source, set={"said": number, f"line:{number:012}": line},
                     delete=[f"line:{number - LINES_KEPT:012}"], timers={"silence": {"inMs": SILENCE_MS}})
        await asyncio.gather(*(each.send_json(line) for each in members[room]), return_exceptions=True)
    return line  # Nobody hears the line until it is stored.

@app.get("/rooms/{name}")
async def lines(request: Request) -> list[dict]:
    return list((await tenure("read", request, prefix="line:"))["values"].values())

@app.post("/rooms/{name}")
async def post(request: Request) -> dict:
    return await say(request, (await request.body()).decode(errors="replace"))

@app.websocket("/rooms/{name}")
async def listen(socket: WebSocket) -> None:
    await socket.accept()
    (room := members[socket.headers["Tenure-Key"]]).add(socket)
    with contextlib.suppress(httpx.HTTPStatusError):  # The room has moved, and its sockets are being closed.
        async for text in socket.iter_text():
            await say(socket, text)
    room.discard(socket)

@app.post("/hooks/{hook}")
async def hook(hook: str, request: Request) -> None:
    if hook == "timer":
        await tenure("end", request)
    if hook == "lost":
        for memory in (members, locks):
            memory.pop(request.headers["Tenure-Key"], None)

uvicorn.run(app, port=int(os.environ["PORT"]), log_level="warning")
