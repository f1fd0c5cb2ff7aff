"""The two systemd services, and where each keeps its files."""

from dataclasses import dataclass

from gpuwhy.daemon.cli.options import SERVICE_CONFIG
from gpuwhy.daemon.config.schema import HUB_ADDRESS, Config
from gpuwhy.daemon.config.values import Address


@dataclass(frozen=True)
class Service:
    """Its name is also that of its user, its state folder and its scrape job."""

    name: str
    comment: str  # of its user, by which removal knows that user for its own
    config_file: str
    listen: Address  # by default

    @property
    def unit(self) -> str:
        return f"{self.name}.service"

    @property
    def unit_file(self) -> str:
        return f"/etc/systemd/system/{self.unit}"

    @property
    def state_dir(self) -> str:
        return f"/var/lib/{self.name}"


AGENT = Service("gpuwhy", "gpuwhy agent", SERVICE_CONFIG, Config().listen)
HUB = Service("gpuwhy-hub", "gpuwhy hub", "/etc/gpuwhy/hub.yaml", HUB_ADDRESS)
