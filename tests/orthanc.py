"""A real PACS for `make pacs-check` and the benchmarks. As a script, it checks that Orthanc is installed."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import requests

EXECUTABLE = shutil.which("Orthanc", path=os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/usr/local/sbin"]))
PLUGIN = Path(os.environ.get("ORTHANC_DICOMWEB_PLUGIN", "/usr/share/orthanc/plugins/libOrthancDicomWeb.so"))


class Orthanc:
    """Stores its instances in `directory`, so they persist across a restart."""

    def __init__(self, directory, protected=True, **extra_settings):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        self.root = f"http://127.0.0.1:{port}"
        self.url = f"{self.root}/dicom-web"
        self.user = "tester"
        self.password = secrets.token_hex(8)
        self._directory = directory
        settings = {
            "HttpPort": port,
            "HttpBindAddresses": ["127.0.0.1"],  # older versions ignore this
            "RemoteAccessAllowed": False,
            "DicomServerEnabled": False,
            "AuthenticationEnabled": protected,
            "RegisteredUsers": {self.user: self.password},
            "StorageDirectory": str(directory / "storage"),
            "IndexDirectory": str(directory / "storage"),
            "SyncStorageArea": False,
            "Plugins": [str(PLUGIN)],
            "DicomWeb": {"Enable": True},
            **extra_settings,
        }
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "orthanc.json").write_text(json.dumps(settings))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        with (self._directory / "log").open("a") as log:
            self._process = subprocess.Popen([EXECUTABLE, self._directory / "orthanc.json"], stdout=log, stderr=log)
        deadline = time.monotonic() + 60
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                return self.ask("GET", "/system")
            except requests.ConnectionError:
                time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"Orthanc did not start:\n{(self._directory / 'log').read_text()}")

    def stop(self):
        """Kill the server, to simulate a crash."""
        self._process.kill()
        self._process.wait()

    def ask(self, method, path, **request):
        """Call Orthanc's REST API, which shares no code with the DICOMweb client under test."""
        response = requests.request(method, self.root + path, auth=(self.user, self.password), timeout=60, **request)
        response.raise_for_status()
        return response

    def upload(self, directory):
        for path in sorted(directory.rglob("*")):
            if path.is_file():
                self.ask("POST", "/instances", data=path.read_bytes())


if __name__ == "__main__" and not (EXECUTABLE and PLUGIN.exists()):
    sys.exit(
        "This needs Orthanc with its DICOMweb plugin, and two DICOM validators. On Debian or Ubuntu:\n"
        "    sudo apt-get install orthanc orthanc-dicomweb dcmtk dicom3tools\n"
        "Elsewhere, put Orthanc on PATH and the plugin's path in ORTHANC_DICOMWEB_PLUGIN."
    )
