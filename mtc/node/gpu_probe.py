"""Prints the GPUs that the driver library sees, as JSON.

It runs as a bare script in a process of its own, since a process that has started CUDA can't fork.
"""

import ctypes
import json
import sys


def main(library_name: str, prefix: str) -> dict[str, object]:
    try:
        library = ctypes.CDLL(library_name)
    except OSError as error:
        return {"error": str(error)}
    count = ctypes.c_int()
    count_devices = library.cuDeviceGetCount if prefix == "cu" else library.hipGetDeviceCount
    if status := getattr(library, prefix + "Init")(0) or count_devices(ctypes.byref(count)):
        return {"error": f"{prefix}Init failed with error {status}", "status": status}
    names = []
    for index in range(count.value):
        name = ctypes.create_string_buffer(256)
        getattr(library, prefix + "DeviceGetName")(name, len(name), index)
        names.append(name.value.decode())
    version = ctypes.c_int()
    getattr(library, prefix + "DriverGetVersion")(ctypes.byref(version))
    return {"names": names, "version": version.value}


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])), flush=True)
