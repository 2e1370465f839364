"""The systemd unit and the Kubernetes manifests start the same program, given what docs/deployment.md gives them."""

import re
import shlex
import shutil
import subprocess

import yaml

from tests.daemon.process import POSTLINE, postline
from tests.deployments import IMAGE_COMMAND, IMAGE_USER, IMAGE_VARIABLES, PORT, ROOT, Deployed, assignments

STARTER = ROOT / "daemon/cli/programs/starter"
TOKENS = {"read": "r" * 32, "post": "p" * 32}
UNIT = (ROOT / "deploy/systemd/postline.service").read_text()


def settings(name):
    return re.findall(rf"^{name}=(.*)", UNIT, re.MULTILINE)


def manifest(name):
    return yaml.safe_load((ROOT / "deploy/kubernetes" / name).read_text())


def project(folder, files):
    """As the kubelet lays out a ConfigMap or a Secret: links, through a link, into a hidden folder."""
    (folder / "..2026_01_01").mkdir()
    (folder / "..data").symlink_to("..2026_01_01")
    for name, text in files.items():
        (folder / "..data" / name).write_text(text)
        (folder / name).symlink_to(f"..data/{name}")


def check_serves(service, volume):
    accounts = (STARTER / "accounts.jsonl").read_bytes()
    assert [service.answer("/v1/inputs/accounts", token, accounts) for token in (None, TOKENS["post"])] == [401, 200]
    assert [service.answer("/metrics", token) for token in (None, TOKENS["read"])] == [401, 200]
    assert "shop" in postline("view", "accounts", "--url", f"http://127.0.0.1:{service.port}").stdout
    assert list(service.mounts[volume].glob("*/log/*.log"))


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "postline.service"
    unit.write_text(UNIT.replace("/opt/postline/bin/postline", POSTLINE))
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "postline" in line]) == (0, [])


def test_the_unit_starts_a_service(tmp_path):
    words, state = shlex.split(*settings("ExecStart")), f"/var/lib/{settings('StateDirectory')[0]}"
    variables = assignments(" ".join(settings("Environment"))) | {"POSTLINE_LISTEN": f"127.0.0.1:{PORT}"}
    service = Deployed(tmp_path, words, variables, [words[-1], state, "%d"])
    shutil.copytree(STARTER, service.mounts[words[-1]], dirs_exist_ok=True)
    for name, _ in (each.split(":") for each in settings("LoadCredential")):
        (service.mounts["%d"] / name).write_text(TOKENS[name] + "\n")
    with service:
        check_serves(service, state)


def test_the_stateful_set_starts_a_service_that_answers_its_probes(tmp_path):
    spec, front = manifest("statefulset.yaml")["spec"], manifest("service.yaml")
    pod = spec["template"]["spec"]
    (container,), (claim,) = pod["containers"], spec["volumeClaimTemplates"]
    mounts = {each["name"]: each["mountPath"] for each in container["volumeMounts"]}
    assert mounts.keys() == {claim["metadata"]["name"], *(volume["name"] for volume in pod["volumes"])}
    assert front["metadata"]["name"] == spec["serviceName"]
    assert front["spec"]["selector"] == spec["template"]["metadata"]["labels"]
    assert "{runAsUser}:{runAsGroup}".format(**pod["securityContext"]) == IMAGE_USER
    assert not IMAGE_USER.startswith("0:")

    variables = IMAGE_VARIABLES | {each["name"]: each["value"] for each in container["env"]}
    service = Deployed(tmp_path, IMAGE_COMMAND, variables, mounts.values())
    project(service.mounts[mounts["program"]], {path.name: path.read_text() for path in STARTER.iterdir()})
    project(service.mounts[mounts["tokens"]], TOKENS)
    ports = {each["name"]: each["containerPort"] for each in container["ports"]}
    with service:
        for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")):
            assert (ports[probe["port"]], service.answer(probe["path"])) == (PORT, 200)
        check_serves(service, mounts[claim["metadata"]["name"]])
