"""Installs Mosquitto and MediaMTX, or the named packages, from conda-forge into a directory, without root or conda."""

import asyncio
import os
import sys

import rattler


async def install_packages(directory: str, *names: str) -> None:
    packages = await rattler.solve(
        ["conda-forge"], names or ["mediamtx", "mosquitto"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, directory, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_packages(*sys.argv[1:]))
    # Rattler's threads cannot be stopped, and one that wakes while Python shuts down aborts the process.
    os._exit(0)
