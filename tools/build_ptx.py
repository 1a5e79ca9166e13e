#!/usr/bin/env python3
"""Compile the kernels, and those of the examples, with the NVRTC of tools/requirements.txt."""

import argparse
import ctypes
import gzip
import sys
import zlib
from importlib.metadata import distribution
from pathlib import Path

KERNELS = Path(__file__).resolve().parent.parent / "kernels"
OPTIONS = [
    b"--gpu-architecture=compute_75",
    b"--std=c++17",
    b"--device-as-default-execution-space",
    b"--include-path=" + bytes(KERNELS),
]


def load_nvrtc() -> ctypes.CDLL:
    package = distribution("nvidia-cuda-nvrtc-cu12")
    folder = Path(str(package.locate_file("nvidia/cuda_nvrtc/lib")))
    # NVRTC opens this library by name, which finds it only if it is loaded already.
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so*"))))
    return ctypes.CDLL(str(folder / "libnvrtc.so.12"))


def compile_ptx(nvrtc: ctypes.CDLL, source: Path) -> bytes:
    program = ctypes.c_void_p()
    text, name = source.read_bytes(), source.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text, name, 0, None, None)
    options = (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)
    failed = nvrtc.nvrtcCompileProgram(program, len(OPTIONS), options)

    def output(kind: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, buffer)
        return buffer.value

    log = output("ProgramLog")
    if failed or log:
        sys.exit(log.decode() or f"NVRTC failed on {source.name} with status {failed}")
    return output("PTX")


def stamp(source: Path) -> bytes:
    """The first line of a module's PTX, by which `cargo test` notices stale PTX."""
    files = [source, *sorted(KERNELS.glob("*/*.cuh"))]
    return b"// sources %08x\n" % zlib.crc32(b"".join(path.read_bytes() for path in files))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="fail if the stored PTX differs")
    check = parser.parse_args().check
    nvrtc = load_nvrtc()
    for source in [*sorted(KERNELS.glob("*.cu")), *KERNELS.parent.glob("examples/*/*.cu")]:
        ptx, target = compile_ptx(nvrtc, source), source.with_suffix(".ptx.gz")
        if source.parent == KERNELS:
            ptx, target = stamp(source) + ptx, KERNELS / "ptx" / target.name
        if target.exists() and gzip.decompress(target.read_bytes()) == ptx:
            continue
        if check:
            sys.exit(f"{target.name} is stale: run tools/build_ptx.py")
        target.write_bytes(gzip.compress(ptx, mtime=0))


if __name__ == "__main__":
    main()
