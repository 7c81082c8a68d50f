"""A BOINC project on a real socket, with an app that runs kinlore from its source."""

import contextlib
import hashlib
import html
import json
import re
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import httpx
from fleet import PACKAGES, Served
from support import USER_CODE

from kinlore.api import app_build, boinc
from kinlore.base.sizes import GB
from kinlore.coordinator.store import accounts
from kinlore.engines.boinc import task_file
from kinlore.engines.boinc.task import Order
from kinlore.units.control import Control
from kinlore.units.folder import UnitFolder
from kinlore.units.runners.run import run_unit
from kinlore.web.boinc.accounts import as_the_client_sends
from kinlore.web.server import answering, create_app, listen

PYTHON = f"#!/bin/sh\nPYTHONPATH={USER_CODE} exec {sys.executable} -P -m"


def write_app(path, note="", cuda=None, worker=f'{PYTHON} kinlore.engines.boinc.frozen "$@"\n'):
    """Write what `boinc bundle -o` would, unsigned, with scripts in place of frozen programs."""
    launcher, archive = Path(f"{path}.launcher"), Path(f"{path}.zip")
    launcher.write_text(f"{PYTHON} kinlore.engines.boinc.launcher\n")
    with zipfile.ZipFile(archive, "w") as contents:
        program = zipfile.ZipInfo(task_file.PROGRAM)
        program.external_attr = 0o755 << 16
        contents.writestr(program, worker)
        contents.writestr(zipfile.ZipInfo("_internal/note.txt"), note * 1000)
    packages = PACKAGES | ({"cuda": cuda, "architectures": "sm_75 sm_80"} if cuda else {})
    app_build.write_bundle(
        app_build.describe(launcher, archive, packages, ["toy_envs"]), Path(path)
    )
    return Path(path)


def card(gigabytes=8, major=8, driver=13000):
    return (
        f"<coprocs><coproc_cuda><count>1</count><name>card</name><major>{major}</major><minor>0"
        f"</minor><totalGlobalMem>{gigabytes * GB}</totalGlobalMem><req_secs>9</req_secs>"
        f"<cudaVersion>{driver}</cudaVersion></coproc_cuda></coprocs>"
    )


def report(name, state=5, status=0, log="", md5="", more=""):
    return (
        f"<result>\n<name>{name}</name><state>{state}</state><exit_status>{status}</exit_status>\n"
        f"<stderr_out>\n<![CDATA[\n{log}\n]]>\n</stderr_out>\n"
        f"<file_info><md5_cksum>{md5}</md5_cksum></file_info>{more}</result>\n"
    )


class Task:
    def __init__(self, http, reply, result):
        def file_of(element):
            name = element.findtext("file_ref/file_name")
            return reply.find(f"file_info[name='{name}']")

        self.http, self.result, self.name = http, result, result.findtext("name")
        self.attempt = int(self.name.split("_")[1])
        self.workunit = reply.find(f"workunit[name='{self.name}']")
        self.input, self.output = file_of(self.workunit), file_of(result)

    def download(self):
        data = self.http.get(self.input.findtext("download_url")).content
        assert hashlib.md5(data).hexdigest() == self.input.findtext("md5_cksum")
        return data

    def compute(self):
        header, inputs = task_file.unseal(self.download())
        folder, by_hash = (
            UnitFolder(Path("task")),
            {hashlib.sha256(d).hexdigest(): d for d in inputs},
        )
        folder.fill(Order(**header).lease.conf, by_hash.get)
        manifest = run_unit(folder.path, Control())
        files = [folder.read_output(name, manifest) for name in manifest.files]
        return task_file.seal({"manifest": json.loads(manifest.model_dump_json())}, files)

    def upload(self, data, **changes):
        fields = {name: self.output.findtext(name) for name in ("name", "xml_signature")}
        fields |= {"nbytes": len(data), "offset": 0} | changes
        head = (
            "<data_server_request>\n<file_upload>\n<file_info>\n<name>{name}</name>\n"
            "<xml_signature>{xml_signature}</xml_signature>\n<max_nbytes>1e15</max_nbytes>\n"
            "</file_info>\n<nbytes>{nbytes}</nbytes>\n<offset>{offset}</offset>\n<data>\n"
        ).format(**fields)
        return int(self._post(head.encode() + data).findtext("status"))

    def stored(self):
        query = f"<get_file_size>{self.output.findtext('name')}</get_file_size>"
        return int(
            self._post(f"<data_server_request>{query}</data_server_request>").findtext("file_size")
        )

    def _post(self, body):
        return ElementTree.fromstring(
            self.http.post(self.output.findtext("upload_url"), content=body).text
        )


class Volunteer:
    """Speaks as the client does, and remembers what it does."""

    def __init__(self, site, key, **traits):
        self.http, self.key, self.held = site.http, key, {}
        self.traits = {"hostid": 0, "seqno": 0, "cpid": f"cpid-{id(self)}", "ncpus": 1, "more": ""}
        self.traits |= {"memory": 8 * GB, "disk": 50 * GB, "libc": "99.0", "features": "fpu sse4_2"}
        self.traits |= {"platform": app_build.this_platform(), "wants": 9, "name": "pc"} | traits

    def request(self, *reports):
        others = "".join(f"<other_result><name>{name}</name></other_result>" for name in self.held)
        return (
            "<scheduler_request><authenticator>{key}</authenticator><hostid>{hostid}</hostid>"
            "<rpc_seqno>{seqno}</rpc_seqno><platform_name>{platform}</platform_name>"
            "<cpu_req_secs>{wants}</cpu_req_secs><host_info><host_cpid>{cpid}</host_cpid>"
            "<domain_name>{name}</domain_name><p_ncpus>{ncpus}</p_ncpus><m_nbytes>{memory}</m_nbytes>"
            "<d_free>{disk}</d_free><p_features>{features}</p_features><os_version>[libc {libc}]"
            "</os_version></host_info>{more}\n{reports}<other_results>{others}</other_results>"
            "</scheduler_request>"
        ).format(key=self.key, reports="".join(reports), others=others, **self.traits)

    def call(self, *reports):
        """Return the new tasks."""
        for name in [name for name in self.held if any(f">{name}<" in r[:80] for r in reports)]:
            del self.held[name]
        answer = self.http.post("boinc/scheduler", content=self.request(*reports))
        self.reply = reply = ElementTree.fromstring(answer.text)
        self.told = " ".join(message.text for message in reply.iter("message"))
        self.traits["seqno"] = 0 if reply.findtext("hostid") else self.traits["seqno"] + 1
        self.traits["hostid"] = reply.findtext("hostid") or self.traits["hostid"]
        tasks = [Task(self.http, reply, result) for result in reply.iterfind("result")]
        self.held |= {task.name: task for task in tasks}
        return tasks

    def earn(self):
        """Finish one task, and return the account's credit."""
        task = next(iter(self.held.values()), None) or self.call()[0]
        task.upload(task.compute())
        self.call(report(task.name))
        return self.credit

    @property
    def credit(self):
        return float(self.reply.findtext("user_total_credit"))


class Visitor:
    """A browser without the drawing: it keeps cookies, and sends forms as the pages have them."""

    def __init__(self, site):
        self.http = httpx.Client(
            base_url=site.http.base_url, headers={"accept": "text/html"}, follow_redirects=True,
            timeout=60, verify=False,
        )  # fmt: skip

    def get(self, path):
        return self.http.get(path).text

    def post(self, path, **form):
        return self.http.post(path, data=form)

    def send(self, action, **form):
        """Send one of the account's forms, and return what the page then says of it."""
        csrf = re.search(r'name="csrf" value="(\w+)"', self.get("account"))[1]
        return note(self.post(f"account/{action}", csrf=csrf, **form))

    def shown(self, name):
        found = re.search(f'<code id="{name}">(\\w+)<', self.get("account"))
        return found and found[1]


def note(answer):
    return html.unescape(re.search('role="(?:status|alert)">(.*?)</p>', answer.text)[1])


class Site:
    def __init__(self, served, http):
        self.served, self.http = served, http

    def volunteer(self, name="ada", /, **traits):
        key = self.served.write(lambda study: accounts.invite(study.connection, name, 0))
        return Volunteer(self, key, **traits)

    def xml(self, path, **parameters):
        return ElementTree.fromstring(self.http.get(path, params=parameters).content)

    def account_call(self, route, email="ada@example.org", password="secret", **more):
        """Return the key, or the error's number."""
        answer = self.xml(f"{route}_account.php", **as_the_client_sends(email, password) | more)
        return answer.findtext("authenticator") or int(answer.findtext("error_num"))

    def member(self, name="ada", /, **traits):
        """Sign up as BOINC Manager does. Return the computer, and the browser that it opens."""
        key = self.account_call("create", f"{name}@example.org", user_name=f"Real {name}")
        visitor = Visitor(self)
        visitor.get(f"account_finish.php?auth={key}")
        return Volunteer(self, key, **traits), visitor


@contextlib.contextmanager
def open_project(*study, path="runs", **project):
    served = Served(*study, path=path)
    boinc.keygen(Path(path), None)
    boinc.add(Path(path), write_app(Path(path, "app")), None)
    app = create_app(served.workspace, **project)
    with listen("127.0.0.1", 0) as listening, answering(app, listening):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/"
        with httpx.Client(base_url=url, timeout=60) as http:
            yield Site(served, http)
