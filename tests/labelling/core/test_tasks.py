"""Each asyncio task has labels of its own."""

import asyncio

import pytest

from graphlabel import capture, label
from tests import null_device
from tests.labelling.support import by_kernel, column, profiled, saved
from tests.null_device.gpu import launch

pytestmark = null_device.required()


def two_requests():
    async def request(name, delay):
        launch(f"{name} before")
        with label(name):
            launch(f"{name} first")
            await asyncio.sleep(delay)
            launch(f"{name} second")
            with label("inner"):
                await asyncio.sleep(0)
                launch(f"{name} third")
        launch(f"{name} after")

    async def main():
        await asyncio.gather(request("A", 0.001), request("B", 0))

    asyncio.run(main())


def captured(program):
    with capture(name="g") as _graph:
        program()
    return by_kernel(saved("g"))


def test_two_tasks_in_a_capture():
    places = {"before": "", "first": "{}", "second": "{}", "third": "{}/inner", "after": ""}
    assert captured(two_requests) == {f"{n} {when}": path.format(n) for n in "AB" for when, path in places.items()}


def test_two_tasks_under_the_profiler():
    summary = profiled(two_requests)
    assert column(summary) == {"": 4, "A": 2, "A/inner": 1, "B": 2, "B/inner": 1}


def test_an_interrupted_entry_is_one_scope_and_its_work_counts_once():
    async def request(name):
        with label(name, flops=7):
            for _ in range(3):
                launch()
                await asyncio.sleep(0)

    async def main():
        await asyncio.gather(request("A"), request("B"))

    assert [(scope.name, scope.flops) for scope in saved_scopes(lambda: asyncio.run(main()))] == [("A", 7), ("B", 7)]


def saved_scopes(program):
    with capture(name="scopes") as _graph:
        program()
    return saved("scopes").scopes


def test_a_task_is_in_the_labels_of_its_creator_while_that_is():
    async def child(name, event):
        with label(name):
            launch(f"{name} early")
            await event.wait()
            launch(f"{name} late")

    async def main():
        event = asyncio.Event()
        with label("request"):
            background = asyncio.create_task(child("background", event))
            await asyncio.sleep(0)
        with label("other"):
            event.set()
            await background

    def program():
        with label("server"):
            asyncio.run(main())

    assert captured(program) == {
        "background early": "server/request/background",
        "background late": "server/background",
    }


def test_a_cancelled_task_cleans_up_inside_its_label():
    async def waiting():
        with label("waiting"):
            try:
                await asyncio.sleep(60)
            finally:
                launch("clean-up")

    async def main():
        task = asyncio.create_task(waiting())
        await asyncio.sleep(0)
        with label("cancelling"):
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            launch("afterwards")

    assert captured(lambda: asyncio.run(main())) == {"clean-up": "waiting", "afterwards": "cancelling"}


def test_a_label_across_an_await_stays_inside_its_decorated_coroutine():
    @label("outer")
    async def request(name):
        with label(name):
            await asyncio.sleep(0)
            launch(f"in {name}")

    async def main():
        await asyncio.gather(request("A"), request("B"))

    assert captured(lambda: asyncio.run(main())) == {"in A": "outer/A", "in B": "outer/B"}


def test_one_task_may_end_a_label_of_another():
    shared = label("shared")

    async def closing():
        shared.__exit__()

    async def main():
        closer = asyncio.create_task(closing())
        shared.__enter__()
        launch("inside")
        await closer
        launch("outside")

    assert captured(lambda: asyncio.run(main())) == {"inside": "shared", "outside": ""}
