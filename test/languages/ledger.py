"""The crash test's server, in Python, for `tenure serve`. test/crash/server.ts says what it must do."""
import asyncio, collections, contextlib, hashlib, json, os
import httpx, uvicorn
from fastapi import FastAPI, Request, WebSocket

app = FastAPI()
local = httpx.AsyncClient(base_url=os.environ["TENURE_LOCAL"], trust_env=False, timeout=None)
sockets = collections.defaultdict(set)
locks = collections.defaultdict(asyncio.Lock)


def session_of(source):
    return source.headers["Tenure-Key"], source.headers["Tenure-Token"]


async def tenure(call, source, **fields):
    key, token = session_of(source)
    reply = await local.post(call, json={"key": key, "token": token, **fields})
    reply.raise_for_status()
    return reply.json()


async def apply(source, change):
    async with locks[session_of(source)]:
        number = (await tenure("read", source, names=["count"]))["values"].get("count", 0) + 1
        values = {f"value:{name}": value for name, value in change["values"].items()}
        kept = {name: value for name, value in values.items() if value is not None}
        await tenure("write", source, set={**kept, "count": number, f"log:{number}": change["id"]}, delete=[*values.keys() - kept.keys()])
        news = {"number": number, "id": change["id"]}
        await asyncio.gather(*(each.send_json(news) for each in sockets[session_of(source)]), return_exceptions=True)
    return news


async def read(source):
    values = (await tenure("read", source))["values"]
    number = values.get("count", 0)
    digests = {name[6:]: hashlib.sha1(value.encode()).hexdigest() for name, value in values.items() if name.startswith("value:")}
    return {"number": number, "id": values.get(f"log:{number}"), "digests": digests}, values


@app.get("/health")
async def health():
    return "ready"


@app.post("/sessions/{key}")
async def post(request: Request):
    return await apply(request, await request.json())


@app.get("/sessions/{key}")
async def get(request: Request):
    return (await read(request))[0]


@app.get("/sessions/{key}/log")
async def log(request: Request):
    seen, values = await read(request)
    return {**seen, "log": [values.get(f"log:{number + 1}") for number in range(seen["number"])]}


@app.websocket("/sessions/{key}")
async def listen(socket: WebSocket):
    await socket.accept()
    sockets[session_of(socket)].add(socket)
    with contextlib.suppress(Exception):
        async for text in socket.iter_text():
            await (socket.send_json((await read(socket))[0]) if text == "read" else apply(socket, json.loads(text)))
    sockets[session_of(socket)].discard(socket)


uvicorn.run(app, port=int(os.environ["PORT"]), log_level="critical")
