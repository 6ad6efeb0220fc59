import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import MagicMock

import pytest
import torch

from skfuse._embedding.network import PooledBackbone
from skfuse._parallel.mapping import map_in_threads
from skfuse._torch.device import call_on_device_thread, start_on_device_thread

# Any device type but "cpu" gets a dedicated thread, and "meta" needs no hardware.
call_on_accelerator = partial(call_on_device_thread, torch.device("meta"))
map_on_persistent_threads = partial(map_in_threads, initializer=lambda: None)


@pytest.fixture
def network_threads(cnn, lesions, monkeypatch):
    """The threads that call the network of the fitted `cnn`."""
    threads = set()
    original_forward = PooledBackbone.forward

    def record_thread(network, pixels):
        threads.add(threading.current_thread())
        return original_forward(network, pixels)

    cnn.set_params(device="cpu", cache=False).fit(lesions.images)
    monkeypatch.setattr(PooledBackbone, "forward", record_thread)
    return threads


def run_script(script):
    imports = "import atexit, os; from skfuse._parallel.thread_pool import registry\n"
    return subprocess.run(
        [sys.executable, "-c", imports + script], capture_output=True, text=True, timeout=120
    )


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_two_transforms_call_the_network_from_the_same_threads(
    cnn, lesions, network_threads, n_jobs
):
    cnn.set_params(n_jobs=n_jobs).transform(lesions.images)
    expected = set(network_threads)
    network_threads.clear()
    cnn.transform(lesions.images)
    assert network_threads == expected
    assert len(expected) == n_jobs


def test_transforms_from_different_callers_share_a_thread(cnn, lesions, network_threads):
    for _ in range(2):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(cnn.transform, lesions.images[:1]).result()
    assert len(network_threads) == 1


def test_accelerator_serves_all_callers_from_one_thread():
    expected = call_on_accelerator(threading.current_thread)
    threads = map_in_threads(call_on_accelerator, [threading.current_thread] * 16, 4)
    assert set(threads) == {expected}
    assert expected is not threading.current_thread()


@pytest.mark.parametrize("error_type", [ValueError, KeyboardInterrupt, SystemExit])
def test_device_thread_survives_an_exception(error_type):
    def raise_error():
        raise error_type

    expected = call_on_accelerator(threading.current_thread)
    with pytest.raises(error_type):
        call_on_accelerator(raise_error)
    assert call_on_accelerator(threading.current_thread) is expected


def test_caller_continues_while_the_cuda_thread_runs(monkeypatch):
    for function_name in ("current_stream", "set_device", "stream"):
        monkeypatch.setattr(torch.cuda, function_name, MagicMock())
    has_continued = threading.Event()
    future = start_on_device_thread(torch.device("cuda", 0), partial(has_continued.wait, 10))
    has_continued.set()
    assert future.result()


def test_reentrant_call_does_not_deadlock():
    assert call_on_accelerator(partial(call_on_accelerator, lambda: 7)) == 7


def test_reentrant_call_through_a_pool_does_not_deadlock():
    results = map_on_persistent_threads(call_on_accelerator, [lambda: 7] * 3, 2)
    assert call_on_accelerator(partial(list, results)) == [7, 7, 7]


def test_nested_pools_do_not_deadlock():
    def sum_range(stop):
        return sum(map_on_persistent_threads(abs, range(stop), 2))

    assert list(map_on_persistent_threads(sum_range, [3, 4, 5], 2)) == [3, 6, 10]


def test_pool_releases_its_threads_after_an_exception():
    def get_threads():
        return set(map_on_persistent_threads(lambda _: threading.current_thread(), range(2), 2))

    expected = get_threads()
    with pytest.raises(ZeroDivisionError):
        list(map_on_persistent_threads(lambda value: 1 / value, range(20), 2))
    assert get_threads() == expected


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_child_starts_its_own_thread():
    process = run_script(
        "registry.get_thread('gpu').call(int)\n"
        "if os.fork() == 0:\n"
        "    print(registry.get_thread('gpu').call(os.getpid) == os.getpid())\n"
        "else:\n"
        "    os.wait()"
    )
    assert process.stdout == "True\n"


def test_thread_serves_exit_handlers_and_lets_the_process_exit():
    process = run_script(
        "thread = registry.get_thread('gpu')\natexit.register(thread.call, lambda: print('served'))"
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, "served\n", "")


def test_abandoned_pool_lets_the_process_exit():
    process = run_script(
        "import time; from skfuse._parallel.mapping import map_in_threads\n"
        "results = map_in_threads(time.sleep, [0.01] * 20, 2, initializer=lambda: None)\n"
        "next(results)"
    )
    assert (process.returncode, process.stderr) == (0, "")
