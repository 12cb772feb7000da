"""Ask a daemon for its metrics, and Prometheus for what it has seen."""

import aiohttp


async def exposed(system, mta):
    """The text of statd's /metrics, and of the mta's."""
    async with aiohttp.request("GET", f"http://{system.statd.config.statd.metrics}/metrics") as response:
        return await response.text(), await mta.get("/metrics")


async def query(prometheus, expression):
    """The labels of each series that the expression gives; none while Prometheus starts."""
    try:
        async with aiohttp.request(
            "GET", f"http://{prometheus}/api/v1/query", params={"query": expression}
        ) as response:
            if response.status == 503:
                return []
            answer = await response.json()
    except aiohttp.ClientConnectorError:
        return []
    assert answer["status"] == "success", (expression, answer)
    return [series["metric"] for series in answer["data"]["result"]]
