"""Times a server of OpenAI's API, through HTTP."""

import asyncio
import itertools
import json
import statistics
import time
from dataclasses import dataclass

import aiohttp
import numpy as np

_SEEDS = itertools.count()


def new_prompt(length: int) -> list[int]:
    """Tokens that no server has cached."""
    return list(np.random.default_rng(next(_SEEDS)).integers(300, 40000, length).tolist())


@dataclass
class Request:
    url: str
    body: bytes
    count: int

    async def stream(self, session: aiohttp.ClientSession) -> float:
        """Returns the moment at which the first token came."""
        headers = {"Content-Type": "application/json"}
        async with session.post(self.url, data=self.body, headers=headers) as response:
            start, moment = await response.content.readany(), time.perf_counter()
            events = (start + await response.content.read()).decode().strip().split("\n\n")
        if not response.ok or events[-1] != "data: [DONE]":
            raise RuntimeError(f"the server failed: {events[-1]}")
        usage = json.loads(events[-2].removeprefix("data: "))["usage"]
        if usage["completion_tokens"] != self.count:
            raise RuntimeError(f"the server stopped early: {events[-2]}")
        return moment


@dataclass
class Endpoint:
    url: str
    model: str

    async def connect(self, session: aiohttp.ClientSession) -> None:
        """Leaves a connection open, as OpenAI's client does between requests."""
        async with session.get(f"{self.url}/models") as response:
            await response.read()

    def request(self, prompt: list[int], count: int) -> Request:
        body = {"model": self.model, "prompt": prompt, "max_tokens": count, "temperature": 0}
        body |= {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}
        return Request(f"{self.url}/completions", json.dumps(body).encode(), count)

    def times(self, prompts: list[list[int]], count: int) -> tuple[float, float]:
        """The seconds until all the prompts, sent at once, have one token, and `count` tokens."""
        requests = [self.request(prompt, count) for prompt in prompts]

        async def measure() -> tuple[float, float]:
            async with aiohttp.ClientSession() as session:
                await asyncio.gather(*(self.connect(session) for _ in prompts))
                start = time.perf_counter()
                firsts = await asyncio.gather(*(each.stream(session) for each in requests))
                return max(firsts) - start, time.perf_counter() - start

        return asyncio.run(measure())

    def seconds(self, prompts: list[list[int]], count: int) -> float:
        return self.times(prompts, count)[1]

    def step_seconds(self, prompts: list[list[int]], skipped: int, steps: int) -> float:
        """The difference of a long and a short answer leaves out the prompt and the start."""
        return (self.seconds(prompts, skipped + steps) - self.seconds(prompts, skipped)) / steps

    def prompt_seconds(self, length: int, repeats: int = 1) -> float:
        """The time to the first token."""
        return statistics.median(self.times([new_prompt(length)], 1)[0] for _ in range(repeats))

    def traffic(self, seconds: float, streams: int, long_prompt: int) -> float:
        """Tokens per second of the streams, while a long prompt comes in every half second."""
        count = 64

        async def keep_streaming(session: aiohttp.ClientSession, end: float) -> int:
            made = 0
            while time.perf_counter() < end:
                await self.request(new_prompt(16), count).stream(session)
                made += count
            return made

        async def stream_all(session: aiohttp.ClientSession) -> float:
            end = (start := time.perf_counter()) + seconds
            made = await asyncio.gather(*(keep_streaming(session, end) for _ in range(streams)))
            return sum(made) / (time.perf_counter() - start)

        async def measure() -> float:
            async with aiohttp.ClientSession() as session:
                rate = asyncio.create_task(stream_all(session))
                while not rate.done():
                    reading = self.request(new_prompt(long_prompt), 1).stream(session)
                    await asyncio.gather(reading, asyncio.wait([rate], timeout=0.5))
                return rate.result()

        return asyncio.run(measure())
