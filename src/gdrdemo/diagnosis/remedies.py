"""Advice that changes a machine, each with what it costs and how to undo it."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from gdrdemo.records.machine import PciDevice


class Change(NamedTuple):
    do: str
    cost: str
    undo: str

    def __str__(self) -> str:
        return f"{self.do} Cost: {self.cost}. To undo: {self.undo}."


def new_driver(do: str) -> Change:
    return Change(do, "every GPU job must stop, and the node reboots", "install the present driver again")


def new_kernel(do: str) -> Change:
    return Change(do, "a reboot, and drivers are rebuilt", "boot the present kernel")


def boot_option(do: str) -> Change:
    return Change(do, "a reboot, and devices may then write any memory", "remove the option and reboot")


def modprobe(module: str, more: str = "") -> Change:
    return Change(f"`sudo modprobe {module}`{more}.", "none", f"`sudo modprobe -r {module}`")


def power_off(do: str) -> Change:
    return Change(do, "the node is off meanwhile", "put back whatever was moved")


def install(do: str) -> Change:
    return Change(do, "none to running jobs", "remove the packages")


def acs_off(bridges: Sequence[PciDevice] = ()) -> Change:
    """setpci's change lasts until the next boot."""
    cost = "devices are no longer isolated from each other, so not on a host of virtual machines"
    if not bridges:
        do = "On bare metal, turn ACS off in the firmware; `sudo gdrdemo doctor` names the ports that matter."
        return Change(do, cost, "turn it on again")
    commands = "; ".join(f"sudo setpci -s {shlex.quote(x.bus_id)} ECAP_ACS+6.w=0" for x in bridges)
    before = " or ".join(dict.fromkeys(f"{x.acs_control or 0:04x}" for x in bridges))
    do = f"Turn ACS off in the firmware, or until the next boot: `{commands}`."
    return Change(do, cost, f"reboot, or write back the {before} that was there")


LOAD_PEERMEM = modprobe("nvidia-peermem", " on the host; list it in /etc/modules-load.d to keep it")
REBUILD_PEERMEM = new_driver(
    "Rebuild nvidia-peermem against the running RDMA stack: reinstall the GPU driver after MLNX_OFED or "
    "DOCA, then `sudo modprobe nvidia-peermem`."
)
INSTALL_OFED = Change(
    "Install MLNX_OFED or DOCA for the running kernel and then reinstall the GPU driver; or use dma-buf.",
    "it replaces the kernel's RDMA drivers, and the node reboots",
    "run its uninstall script",
)
REPLACE_PEERMEM = Change(
    "Remove the nv_peer_memory package, and `sudo modprobe nvidia-peermem`.",
    "jobs that hold GPU registrations must stop",
    "install the package again",
)
OPEN_MODULE = new_driver("Install the driver's open kernel module (the `nvidia-open` package).")
IOMMU_PASS_THROUGH = boot_option("Boot with `iommu=pt`.")
ENABLE_ATS = Change(
    "A virtual machine needs ACS, so have ATS enabled on the NIC (`mlxconfig -d NIC set ATS_ENABLED=1`).",
    "the host reboots, and must trust the NIC's translations",
    "set it to 0",
)
DATA_DIRECT_ACS = Change(
    "Confirm with rdma-core's `rdma_topo check`, then `sudo rdma_topo write-grub-acs`. Do not turn ACS off.",
    "a reboot",
    "delete the file that it writes in /etc/default/grub.d",
)
RAISE_MEMLOCK = Change(
    "Set `* - memlock unlimited` in /etc/security/limits.conf, `LimitMEMLOCK=infinity` for slurmd or sshd, "
    "or `--ulimit memlock=-1` for a container. Confirm it inside a job: `mpirun sh -c 'ulimit -l'`.",
    "a process may then pin all of the host's memory",
    "remove the setting",
)
START_OPENSM = Change(
    "The link is up but no subnet manager has configured it. If the fabric has none, "
    "`sudo systemctl start opensm` on one node.",
    "it takes over a fabric that has another manager of lower priority",
    "`sudo systemctl stop opensm`",
)
INTERFACE_UP = Change(
    "Bring up the interface that `rdma link` names (`sudo ip link set NAME up`); check the cable.",
    "none",
    "`sudo ip link set NAME down`",
)
GIVE_ADDRESS = Change(
    "Give its network interface an IP address. A container needs that interface in its own namespace.",
    "none",
    "`sudo ip address del` it",
)
JUMBO_MTU = Change(
    "Give every port the same MTU; on RoCE, `sudo ip link set NAME mtu 9000` at both ends.",
    "the link drops briefly, and large packets are lost unless the switches pass them too",
    "set the old MTU",
)
START_FABRIC_MANAGER = Change(
    "`sudo systemctl restart nvidia-fabricmanager`; its version must equal the driver's.",
    "jobs that use NVSwitch must stop",
    "`sudo systemctl stop nvidia-fabricmanager`",
)
MATCH_DRIVER = Change(
    "Reboot after a driver update. In a container, take any CUDA `compat` folder off LD_LIBRARY_PATH.",
    "running jobs end",
    "nothing to undo",
)
POWER_CYCLE = power_off(
    "Look for Xid 79 and link errors in `sudo dmesg`; power-cycle the machine, and reseat the card."
)
RESEAT = power_off("If the card can do better, reseat it or move it to a wider or newer slot.")
INSTALL_RDMA_CORE = install("Install rdma-core (`sudo apt install libibverbs-dev ibverbs-providers`).")
OPEN_DEVICE_NODES = Change(
    "Install rdma-core's udev rules, or `sudo chmod a+rw /dev/infiniband/uverbs*`.",
    "every user may then use RDMA",
    "`sudo chmod o-rw` on them",
)
PEER_MAPPING = Change(
    'Load the nvidia module with `NVreg_RegistryDwords="PeerMappingOverride=1;"`.',
    "a reboot, and any user may then map other devices' registers into the GPU",
    "remove the option from /etc/modprobe.d",
)
LARGER_BAR1 = Change(
    "Register less at a time, enable Resizable BAR in the firmware, or use a card with a large BAR1.",
    "the firmware setting needs a reboot",
    "set it back",
)
PASS_DEVICES_IN = (
    "Start the container with `--device /dev/infiniband` (enroot: `MELLANOX_VISIBLE_DEVICES=all`)."
)
REAL_TOPOLOGY = (
    "Set NCCL_TOPO_FILE to the provider's topology file, which gives the real tree; gdrdemo follows it too."
)
