"""Starts and stops Flower's programs: `flower-superlink`, `flower-supernode` and `flwr run`."""

import ipaddress
import os
import re
import shutil
import socket
import subprocess
import sysconfig
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from tempfile import TemporaryDirectory

from experiments.clicks.flower.protocol import RELAY_ADDRESS_VARIABLE
from experiments.console.log import log_warning
from experiments.errors import InputError
from experiments.extras import import_extra

LOOPBACK_HOST = "127.0.0.1"
STARTUP_TIMEOUT = 300.0  # Seconds.

_COLOR_PATTERN = re.compile(r"\x1b\[\d+m")
_FILES = {
    "site/sitecustomize.py": f"""
from pathlib import Path
from {__package__}.guards import install_guards
install_guards(Path(__file__).parents[1])
""",
    "app/pyproject.toml": f"""
[project]
name = "hw3"
version = "1.0.0"
description = "Relays the messages of hw3's federated rankers"
license = "see hw3"

[tool.flwr.app]
publisher = "hw3"
components.serverapp = "{__package__}.apps:server_app"
components.clientapp = "{__package__}.apps:client_app"
""",
}


def split_address(address: str) -> tuple[str, int]:
    """Return the host of HOST:PORT, without the brackets of IPv6, and the port."""
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    """Return whether `host` is "localhost" or a loopback IP address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def create_environment(directory: Path, relay_address: str, is_local: bool) -> dict[str, str]:
    """Return the environment variables of Flower's processes.

    Args:
        directory: The temporary directory that holds `_FILES`, and Flower's own files.
        relay_address: The address at which the apps reach this process.
        is_local: Whether the SuperLink is on this machine. If not, it may be behind a proxy.
    """
    environment = os.environ
    no_proxy = environment.get("no_proxy") or environment.get("NO_PROXY")
    no_proxy = "*" if is_local or no_proxy == "*" else f"{LOOPBACK_HOST},{no_proxy or ''}"
    import_path = [directory / "site", Path(__file__).parents[3], environment.get("PYTHONPATH")]
    program_path = [sysconfig.get_path("scripts"), environment.get("PATH")]
    return {
        "FLWR_LOG_LEVEL": "WARNING",
        "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.2",
        **environment,
        "FLWR_HOME": str(directory / "home"),
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        "no_proxy": no_proxy,
        "NO_PROXY": no_proxy,
        "PATH": os.pathsep.join(filter(None, program_path)),
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, import_path))),
        RELAY_ADDRESS_VARIABLE: relay_address,
    }


class FlowerProcess:
    """A SuperLink or a SuperNode, with the processes that it starts. `close` ends them all."""

    def __init__(self, command: list[str], is_local: bool) -> None:
        if not find_spec("flwr"):  # An import would take a second, and is not needed here.
            import_extra("flwr", "federated")
        self._temporary_directory = TemporaryDirectory(prefix="hw3-flower-")
        self.directory = Path(self._temporary_directory.name)
        for name, text in _FILES.items():
            self.write_file(name, text)
        # A Unix socket in that private directory, or a named pipe.
        self._listener = Listener(None if os.name == "nt" else str(self.directory / "relay"))
        self._relay_address = str(self._listener.address)
        self._environment = create_environment(self.directory, self._relay_address, is_local)
        self._is_closing = self.has_exited = False
        self._process = self.start_program(command)
        self._log_thread = threading.Thread(target=self._forward_log, daemon=True)
        self._log_thread.start()
        threading.Thread(target=self._wait_for_exit, daemon=True).start()

    def write_file(self, name: str, text: str) -> None:
        """Write the file `name` in this process's temporary directory."""
        (self.directory / name).parent.mkdir(exist_ok=True)
        (self.directory / name).write_text(text, encoding="utf-8")

    def start_program(self, command: list[str]) -> subprocess.Popen[str]:
        """Start one of Flower's programs. It runs until its `stdin` is closed; see `guards`."""
        return subprocess.Popen(
            command,
            executable=shutil.which(command[0], path=self._environment["PATH"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=self.directory,
            env=self._environment,
            errors="replace",
            start_new_session=True,  # Ctrl-C reaches only the command, which then calls `close`.
        )

    def accept_app(self) -> Connection:
        """Wait for an app to connect. If Flower exits instead, the connection is at its end."""
        return self._listener.accept()

    def interrupt_accept(self) -> None:
        """Make `accept_app` return a connection that is at its end."""
        with suppress(OSError):
            Client(self._relay_address).close()

    def close(self) -> None:
        """End the processes, wait for them, and delete their files."""
        assert self._process.stdin
        self._is_closing = True
        self._listener.close()
        with self._temporary_directory, self._process:
            self._process.stdin.close()
            self._log_thread.join()

    def _forward_log(self) -> None:
        """Print Flower's log except for INFO, until the last process that shares stderr exits."""
        assert self._process.stderr
        for line in self._process.stderr:
            text = _COLOR_PATTERN.sub("", line).rstrip()
            if text and not text.startswith("INFO") and not self._is_closing:
                log_warning(f"flower: {text}")

    def _wait_for_exit(self) -> None:
        self._process.wait()
        self.has_exited = True
        self.interrupt_accept()


@contextmanager
def start_superlink(address: str) -> Iterator[Connection]:
    """Listen on `address`, and yield the connection to `apps.relay_server_messages`."""
    host, port = split_address(address)
    try:  # Otherwise, the run could be submitted to another program on this port.
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise InputError(f"cannot listen on {address}: {error.strerror}") from None
    flags = ["--insecure", "--disable-runtime-dependency-installation"]
    command = ["flower-superlink", *flags, f"--host={host}", f"--port={port}"]
    with closing(FlowerProcess(command, is_local=True)) as superlink:
        host = {"0.0.0.0": LOOPBACK_HOST, "::": "::1"}.get(host, host)
        _wait_until_listening(superlink, host, port)
        _submit_run(superlink, f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
        timer = threading.Timer(STARTUP_TIMEOUT, superlink.interrupt_accept)
        timer.start()
        try:
            connection = superlink.accept_app()
        finally:
            timer.cancel()
        with connection:
            yield connection


def start_supernode(address: str, timeout: float) -> FlowerProcess:
    """Connect to the SuperLink at `address`. Flower exits after `timeout` seconds without it."""
    # A SuperNode must serve its ClientApp over TCP, so it gets a free loopback port.
    with socket.create_server((LOOPBACK_HOST, 0)) as reserved:
        runtime_flags = [f"--host={LOOPBACK_HOST}", f"--port={reserved.getsockname()[1]}"]
    flags = ["--insecure", f"--superlink={address}", f"--max-wait-time={timeout}", *runtime_flags]
    return FlowerProcess(["flower-supernode", *flags], is_loopback(split_address(address)[0]))


def _wait_until_listening(superlink: FlowerProcess, host: str, port: int) -> None:
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while not superlink.has_exited and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection((host, port), timeout=1):
            return
        time.sleep(0.1)
    raise InputError(f"Flower's SuperLink did not start on port {port} of {host}")


def _submit_run(superlink: FlowerProcess, address: str) -> None:
    config = f'[superlink.hw3]\naddress = "{address}"\ninsecure = true\n'
    superlink.write_file("home/config.toml", config)
    with superlink.start_program(["flwr", "run", "app", "hw3"]) as process:
        assert process.stderr
        error_text = process.stderr.read().strip()
        status = process.wait()  # Before `stdin` is closed.
    if status:
        raise InputError(f"`flwr run` failed with status {status}: {error_text}")
    if error_text:
        log_warning(f"flower: {error_text}")
