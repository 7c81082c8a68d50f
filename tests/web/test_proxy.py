"""The server behind a real nginx, over HTTPS, with the lines that the docs give."""

import contextlib
import datetime
import ipaddress
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
from boinc_project import Site, open_project
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import ROOT, wait_until

from kinlore.web.server import listen

PLACES = os.pathsep.join([os.environ["PATH"], "/usr/sbin", f"{sys.prefix}/nginx/usr/sbin"])
FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


def write_certificate(folder):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = unsigned.add_extension(names, False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / "fullchain.pem").write_bytes(certificate.public_bytes(pem))
    (folder / "privkey.pem").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    )


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def nginx(upstream):
    program, here = shutil.which("nginx", path=PLACES), Path.cwd()
    assert program, "This test needs nginx, which 'make test' fetches."
    with listen("127.0.0.1", 0) as free:
        port = free.getsockname()[1]
    write_certificate(here)
    lines = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/serving.md").read_text(), re.S)[1]
    lines = lines.replace("listen 443", f"listen 127.0.0.1:{port}").replace(":8765", f":{upstream}")
    lines = lines.replace("/etc/letsencrypt/live/kinlore.example.org", str(here))
    own = "".join(f"{name}_temp_path {here}/{name};" for name in FOLDERS)
    Path("nginx.conf").write_text(
        f"daemon off; master_process off; pid {here}/nginx.pid; error_log {here}/error.log;"
        f"events {{}} http {{ {own} access_log {here}/access.log; {lines} }}"
    )
    with subprocess.Popen([program, "-c", here / "nginx.conf"]) as process:
        try:
            wait_until(lambda: process.poll() is not None or is_listening(port))
            assert process.poll() is None
            yield f"https://127.0.0.1:{port}/"
        finally:
            process.terminate()


def caller(url, address):
    trust = ssl.create_default_context(cafile="fullchain.pem")
    transport = httpx.HTTPTransport(verify=trust, local_address=address)
    return httpx.Client(base_url=url, transport=transport, timeout=60)


def test_volunteers_get_the_public_urls_and_a_rate_limit_each_and_no_secret_is_logged():
    with (
        open_project() as direct,
        nginx(direct.http.base_url.port) as url,
        caller(url, "127.0.0.2") as http,
        caller(url, "127.0.0.3") as other,
    ):
        site = Site(direct.served, http)
        assert site.xml("get_project_config.php").findtext("master_url") == url
        assert f'<link rel="boinc_scheduler" href="{url}boinc/scheduler">' in http.get("").text
        pc, ada = site.member()
        assert pc.earn() > 0
        urls = [element.text for element in pc.reply.iter() if str(element.text).startswith("http")]
        assert urls and all(each.startswith(url) for each in urls)
        assert [cookie.secure for cookie in ada.http.cookies.jar] == [True]
        ada.http.headers["origin"] = url.rstrip("/")
        assert ada.send("profile", name="Ada") == "Saved."
        # The scheduler reads all of a body first. A refusal before that would race with nginx.
        assert "scheduler_reply" in http.post("boinc/scheduler", content=b" " * 2**21).text

        for number in range(999):  # Claiming to be someone else does not help.
            forged = {"x-forwarded-for": f"192.0.2.{number % 250}"}
            if http.get("lookup_account.php", headers=forged).status_code == 429:
                break
        assert number < 998
        assert {other.get("lookup_account.php").status_code for _ in range(30)} == {200}
    logged = Path("access.log").read_text() + Path("error.log").read_text()
    assert ("boinc/scheduler" in logged, "passwd_hash" in logged, pc.key in logged) == (
        True,
        False,
        False,
    )
