"""Run a command as a script would: with no terminal. A thread keeps the test's own daemons answering."""

import asyncio

from click.testing import CliRunner

from eclusectl.cli import main


async def ecluse(config_path, *arguments, stdin=None, token=None):
    """The result has `exit_code`, `stdout` and `stderr`."""
    return await asyncio.to_thread(
        CliRunner().invoke,
        main,
        ["-c", str(config_path), *map(str, arguments)],
        input=stdin,
        env={"ECLUSE_TOKEN": token},
        catch_exceptions=False,
    )
