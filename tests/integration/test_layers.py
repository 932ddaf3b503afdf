import docker
import pytest

from engine import BASE
from termrise.envs.sandbox.container import Container, Spec
from termrise.envs.sandbox.layers import read_changes

pytestmark = pytest.mark.integration
SCRIPT = """
mkdir -p /app/new/deep; echo x > /app/new/deep/file; echo x >> /etc/passwd; rm /usr/bin/sort; ln -s /etc /app/link
rm -r /etc/apt; mkdir -p /etc/apt/apt.conf.d; echo x > /etc/apt/own
rm -r /etc/skel; rm /usr/bin/uniq; mkdir /usr/bin/uniq; touch /usr/bin/uniq/inside
rm -r /etc/default; touch /etc/default
"""


def test_the_upper_layer_gives_the_changes_that_docker_lists(engine):
    with docker.APIClient(engine) as api:
        container = Container(api, Spec(BASE, 256, 256, 64, None, "none"))
        try:
            assert container.execute(SCRIPT, 60) == ""
            layers = api.inspect_container(container.id)["GraphDriver"]["Data"]
            ours = read_changes(layers["UpperDir"], layers["LowerDir"].split(":"))
            assert ours == {change["Path"]: change["Kind"] for change in api.diff(container.id)}
            assert {0, 1, 2} == set(ours.values())
        finally:
            container.close()
