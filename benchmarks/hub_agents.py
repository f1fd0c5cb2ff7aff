"""Many simulated agents on one port of loopback, each under `/N/`. `/hang` stops their job."""

import gzip
import sys
import time

from aiohttp import web

from tests.rig.fleet import STOOD, Layout


def serve(port: int, layout: Layout, full: bool) -> None:
    nodes, hung_at = range(layout.nodes), list[float]()
    healthy = [gzip.compress(layout.answer(node, False, full), 1) for node in nodes]
    hung = [] if layout.small else [layout.answer(node, True, full) for node in nodes]

    async def metrics(request: web.Request) -> web.Response:
        return web.Response(text=layout.metrics(int(request.match_info["node"]), bool(hung_at)))

    async def report(request: web.Request) -> web.Response:
        node = int(request.match_info["node"])
        body = healthy[node]
        for began in hung_at:
            stood = str(STOOD + time.monotonic() - began).encode()
            body = gzip.compress(hung[node].replace(str(STOOD).encode(), stood), 1)
        return web.Response(body=body, headers={"Content-Encoding": "gzip"})

    async def hang(_: web.Request) -> web.Response:
        hung_at[:] = [time.monotonic()]
        return web.Response(text="hung")

    app = web.Application()
    app.router.add_get("/{node}/metrics", metrics)
    app.router.add_get("/{node}/api/v1/node", report)
    app.router.add_get("/hang", hang)
    web.run_app(app, host="127.0.0.1", port=port, backlog=1024, print=None)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Layout(int(sys.argv[2]), "small" in sys.argv), "full" in sys.argv)
