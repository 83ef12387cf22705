import os

import pytest

import amberbox
from amberbox._request import Request

from .helpers import collect, mishap, read_until

pytestmark = pytest.mark.anyio


async def test_exec_raises_only_if_asked_to_check(box):
    result = await box.exec('cat; echo "$A $PWD" >&2; exit 3', stdin="é", env={"A": "a"}, cwd="/tmp")
    assert (result.stdout, result.stderr, result.exit_code) == ("é", "a /tmp\n", 3)
    assert (await box.exec(["echo", "$HOME; *"])).stdout == "$HOME; *\n"
    with pytest.raises(amberbox.CommandError, match="timeout, with exit code 124"):
        await box.exec("sleep 60", timeout_ms=20, check=True)


async def test_no_timeout_cuts_a_silent_command(box):
    request = box._http._build(Request("GET", "/account"))
    assert request.extensions["timeout"] == {"connect": 30, "read": None, "write": None, "pool": None}


async def test_a_stream_is_exact_across_a_broken_connection(box):
    data = os.urandom(300_000)
    async with await box.spawn("cat", stdin="first", open_stdin=True) as process:
        assert await read_until(process, "first") == "first"
        mishap("cut")
        await process.write(data, close=True)
        assert b"".join([chunk.data async for chunk in process]) == data
    assert (process.result.exit_code, process.result.truncated) == (0, False)


async def test_a_closed_process_is_read_no_further(box):
    async with await box.spawn("echo first; cat", open_stdin=True) as process:
        await read_until(process, "first")
    await process.write("second", close=True)
    assert await collect(process) == []
    with pytest.raises(ValueError, match="closed"):
        await process.wait()
    assert (await box.process(process.id).wait()).stdout == "first\nsecond"


async def test_text_keeps_a_character_whole(box):
    async with await box.spawn(r"printf 'a\303'; read; printf '\251'", open_stdin=True) as process:
        assert await read_until(process, "a") == "a"
        await process.close_stdin()
        assert await read_until(process, "é") == "é"


async def test_a_background_command_is_listed_reattached_to_and_signalled(box):
    started = await box.background("trap 'echo bye; exit 7' TERM; echo up; sleep 60 & wait")
    assert (await collect(box.executions(page_size=2)))[0].id == started.id
    async with box.process(started.id) as process:
        await read_until(process, "up")
        await process.kill("TERM")
        result = await process.wait()
    assert (result.stdout, result.exit_code) == ("up\nbye\n", 7)
    with pytest.raises(amberbox.NotFoundError):
        await box.process("exe_none").wait()


async def test_a_terminal_resizes_reconnects_and_is_attached_to_again(box):
    async with await box.terminal("stty -echo; stty size; while read; do stty size; done", rows=10, cols=50) as first:
        await read_until(first, "10 50\r\n")
        mishap("cut")
        async with await box.attach_terminal(first.id, offset=first.offset) as second:
            await second.resize(rows=5, cols=6)
            await second.write("\n")
            assert await read_until(first, "\n") == "5 6\r\n"
            await second.write(b"\x04")
            assert "".join([chunk.text async for chunk in second]) == "5 6\r\n"
    assert second.result.exit_code == 0
    with pytest.raises(amberbox.NotFoundError):
        await box.attach_terminal("exe_none")


async def test_ports_have_urls_and_tunnels_close_each_direction_apart(box):
    port = await box.ports.expose(9000)
    assert await collect(box.ports.list()) == [port]
    await box.ports.delete(9000)
    assert await collect(box.ports.list()) == []

    count = """import socket; s = socket.create_server(("127.0.0.1", 9000)); print("up", flush=True)
c, _ = s.accept(); c.sendall(b"%d" % len(c.makefile("rb").read()))"""
    async with await box.spawn(["python3", "-c", count]) as server:
        await read_until(server, "up")
    async with await box.ports.connect(9000) as tunnel:
        await tunnel.send(bytes(3_000_000))
        await tunnel.send_eof()
        assert [await tunnel.receive(), await tunnel.receive()] == [b"3000000", b""]
