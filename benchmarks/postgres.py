"""A throwaway PostgreSQL cluster on loopback, with the default settings: commits are synced."""

import asyncio
import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from psycopg import AsyncConnection, OperationalError, sql

from strands_belay.devserver.process import HOST, free_port

_COLUMNS_OF_TABLES_WITH = """
    SELECT table_schema, table_name, column_name FROM information_schema.columns
    WHERE (table_schema, table_name) IN (
        SELECT table_schema, table_name
        FROM information_schema.columns JOIN information_schema.tables
            USING (table_schema, table_name)
        WHERE column_name = %s AND table_type = 'BASE TABLE'
    )
"""


@asynccontextmanager
async def cluster() -> AsyncIterator[str]:
    """Give the address of a new cluster, as a URL that names no database."""
    programs, port, password = _programs(), free_port(), secrets.token_hex()
    with tempfile.TemporaryDirectory(prefix="belay-bench-") as folder:
        options: dict[str, Any] = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        secret, log = Path(folder, "password"), Path(folder, "log")
        secret.write_text(password)
        secret.chmod(0o644)  # Only the owner of the folder can reach it.
        create = [programs / "initdb", "-D", "data", "-U", "bench", "-E", "UTF8", "--no-locale"]
        create += ["--auth=scram-sha-256", f"--pwfile={secret}", "--no-sync"]
        await asyncio.to_thread(subprocess.run, create, check=True, **options)
        serve = [programs / "postgres", "-D", "data", "-h", HOST, "-p", str(port), "-k", ""]
        with log.open("wb") as errors:
            server = subprocess.Popen(serve, stderr=errors, **options)
        try:
            url = f"postgresql://bench:{password}@{HOST}:{port}"
            while not await _answers(url):
                if server.poll() is not None:
                    raise RuntimeError(f"PostgreSQL did not start: {log.read_text()}")
                await asyncio.sleep(0.1)
            yield url
        finally:
            server.send_signal(signal.SIGQUIT)  # The data is not wanted, so skip the checkpoint.
            await asyncio.to_thread(server.wait)


async def new_database(cluster_url: str) -> str:
    name = f"bench_{uuid.uuid4().hex}"
    async with await AsyncConnection.connect(f"{cluster_url}/postgres", autocommit=True) as admin:
        await admin.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
    return f"{cluster_url}/{name}"


async def stored_bytes(url: str, key: str, value: str) -> int:
    """The size of all the rows, in any table, whose column `key` holds `value`.

    Values count as PostgreSQL has compressed them. Row headers, indexes and the log do not count.
    """
    query = sql.SQL("SELECT coalesce(sum(pg_column_size({})), 0) FROM {} WHERE {} = %s")
    total = 0
    async with await AsyncConnection.connect(url) as connection:
        columns = await connection.execute(_COLUMNS_OF_TABLES_WITH, [key])
        for schema, table, column in await columns.fetchall():
            names = sql.Identifier(column), sql.Identifier(schema, table), sql.Identifier(key)
            [(size,)] = await (await connection.execute(query.format(*names), [value])).fetchall()
            total += size
    return total


def _programs() -> Path:
    """The folder that holds `initdb` and `postgres`. Debian keeps them off the PATH."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    if shutil.which("pg_config"):
        folder = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        if (folder / "initdb").exists():
            return folder
    raise RuntimeError(
        "This measure needs PostgreSQL's server, and neither the PATH nor pg_config leads to "
        "initdb. Install `postgresql` from Debian or conda-forge, and put initdb on the PATH."
    )


async def _answers(cluster_url: str) -> bool:
    try:
        await (await AsyncConnection.connect(f"{cluster_url}/postgres")).close()
    except OperationalError:
        return False
    return True
