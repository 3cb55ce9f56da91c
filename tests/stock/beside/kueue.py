"""Kueue's manager, with its webhooks, configured as the example says."""

import contextlib
import json
import os
import shutil

import yaml

from berth_kube.client import ApiError
from berth_servers.process import Command
from berth_servers.server import free_port
from tests.e2e.harness import eventually
from tests.stock.beside.examples import example
from tests.stock.programs import ADMISSION, Stock, stock_file

HOOKED = ("jobs", "pods", "pytorchjobs", "clusterqueues", "resourceflavors", "workloads")
# It insists on a certificate under /etc, so it gets an /etc of its own.
_WITH_OWN_ETC = ("unshare", "--user", "--map-root-user", "--mount", "sh", "-c")


class Kueue(Stock):
    _manager = None

    async def install(self, api):
        await self.install_crds(api)
        await self.install_crds(api, "kueue-manifests", "kueue.*.yaml")
        await self.start_training_operator(api)
        certificates = self._folder / "etc/kueue/metrics/certs"
        certificates.mkdir(parents=True)
        for name in ("tls.crt", "tls.key"):
            shutil.copy(self._folder / name, certificates)
        self._port = free_port()
        for registration in yaml.safe_load_all(stock_file("kueue-manifests/manifests.yaml").read_text()):
            hooks = [it for it in registration["webhooks"] if it["rules"][0]["resources"][0] in HOOKED]
            for hook in hooks:
                url = f"https://127.0.0.1:{self._port}{hook['clientConfig']['service']['path']}"
                hook["clientConfig"] = {"url": url, "caBundle": self._authority}
            await api.post(f"{ADMISSION}/{registration['kind'].lower()}s", registration | {"webhooks": hooks})
        await self.restart(api)

    async def restart(self, api, **changes):
        if self._manager:
            await self._manager.kill()
            self.programs.remove(self._manager)
        local = {
            "webhook": {"host": "127.0.0.1", "port": self._port, "certDir": str(self._folder)},
            "health": {"healthProbeBindAddress": "0"},
            "metrics": {"bindAddress": "0"},
            "featureGates": {"VisibilityOnDemand": False},
            "internalCertManagement": {"enable": False},
            "leaderElection": {"leaderElect": False},
            "integrations": {"frameworks": ["batch/job", "pod", "kubeflow.org/pytorchjob"]},
        }
        file = self._folder / "kueue.yaml"
        file.write_text(yaml.dump(example("kueue/manager")[0] | local | changes))
        program = self._command("kueue", f"--config={file}").arguments
        mount = ('mount --bind "$0" /etc && exec "$@"', self._folder / "etc")
        await self._run("kueue", Command([*_WITH_OWN_ETC, *mount, *program], {"PATH": os.environ["PATH"]}))
        self._manager = self.programs[-1]

        async def suspends_jobs():
            self.check()
            with contextlib.suppress(ApiError):
                path = "/apis/batch/v1/namespaces/default/jobs?dryRun=All"
                return json.loads(await api.post(path, example("kueue/job")[0]))["spec"]["suspend"]

        await eventually(suspends_jobs)
