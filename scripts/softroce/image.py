"""The guests' kernel and initramfs, made from the distribution's packages without installing them."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

from softroce.errors import LabError

# Debian 12's default kernel has an older rxe than the one tested, so its 6.12 comes first.
KERNEL_PACKAGES = ("linux-image-6.12-amd64", "linux-image-amd64", "linux-image-generic")
MODULES = (
    *("virtio_pci", "virtio_console", "virtio_net", "9pnet_virtio", "9p"),
    *("crc32_generic", "rdma_rxe", "rdma_ucm"),
)
INIT = Path(__file__).with_name("init.sh")
_UNPACKERS = {".xz": ("xz", "-dc"), ".zst": ("zstd", "-dc"), ".ko": ("cat",)}


@dataclass(frozen=True)
class Image:
    kernel: Path
    initramfs: Path


def prepare_image() -> Image:
    """The cached image, built on first use and again when its recipe changes."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gdrdemo"
    cache.mkdir(parents=True, exist_ok=True)
    recipe = zlib.crc32(INIT.read_bytes() + repr((KERNEL_PACKAGES, MODULES)).encode())
    image = Image(cache / f"lab-{recipe:08x}.kernel", cache / f"lab-{recipe:08x}.initramfs")
    with (cache / "lab.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (image.kernel.exists() and image.initramfs.exists()):
            with tempfile.TemporaryDirectory(dir=cache) as work:
                _build(image, Path(work))
    return image


def _build(image: Image, work: Path) -> None:
    packages = [*_kernel_packages(), "busybox-static"]
    print(f"lab: unpacking {', '.join(packages)} into {image.kernel.parent}", file=sys.stderr)
    output_of("apt-get", "download", *packages, cwd=work)
    unpacked, root = work / "unpacked", work / "root"
    for package in work.glob("*.deb"):
        output_of("dpkg-deb", "-x", package, unpacked)
    (root / "modules").mkdir(parents=True)
    busybox = shutil.copy(next(unpacked.glob("**/bin/busybox")), root / "busybox")
    shutil.copy(INIT, root / "init")
    (root / "init").chmod(0o755)
    for position, module in enumerate(_modules_in_load_order(unpacked)):
        (root / "modules" / f"{position:02}.ko").write_bytes(module)
    names = "\n".join(str(path.relative_to(root)) for path in sorted(root.rglob("*")))
    (work / "initramfs").write_bytes(output_of(busybox, "cpio", "-o", "-H", "newc", cwd=root, stdin=names))
    next(unpacked.glob("boot/vmlinuz-*")).replace(image.kernel)
    (work / "initramfs").replace(image.initramfs)


def _kernel_packages() -> list[str]:
    for name in KERNEL_PACKAGES:
        listing = subprocess.run(["apt-cache", "depends", name], capture_output=True, text=True).stdout
        if packages := re.findall(r"Depends: (linux-(?:image|modules-extra)-\d\S+)", listing):
            # Ubuntu keeps the modules apart from the kernel.
            needs = output_of("apt-cache", "depends", *packages).decode()
            return sorted({*packages, *re.findall(r"Depends: (linux-modules-\d\S+)", needs)})
    raise LabError(f"apt knows none of {', '.join(KERNEL_PACKAGES)}: run `sudo apt-get update`")


def _modules_in_load_order(unpacked: Path) -> list[bytes]:
    """Each module after those that it depends on. One that has no file is built into the kernel."""
    files = {path.name.split(".")[0].replace("-", "_"): path for path in unpacked.rglob("*.ko*")}
    ordered: list[bytes] = []

    def add(name: str) -> None:
        if path := files.pop(name.replace("-", "_"), None):
            module = output_of(*_UNPACKERS[path.suffix], path)
            for dependency in re.findall(rb"\0depends=([^\0]*)", module)[0].decode().split(","):
                add(dependency)
            ordered.append(module)

    for name in MODULES:
        add(name)
    return ordered


def output_of(*command: str | Path, cwd: Path | None = None, stdin: str = "") -> bytes:
    done = subprocess.run(command, cwd=cwd, input=stdin.encode(), capture_output=True)
    if done.returncode:
        raise LabError(f"{command[0]} {command[1]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
