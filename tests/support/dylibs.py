"""Running the very bytes of a macOS library, inside a Linux program under QEMU."""

import re
import subprocess

from .tools import require


def tool(name, *arguments):
    done = subprocess.run([require(name), *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def objdump(*arguments):
    return tool("llvm-objdump-22", *arguments)


def as_assembly(dylib):
    """Does what dyld would: lays out the segments, and fills in the addresses of imports."""
    data, image = dylib.read_bytes(), bytearray()
    fields = r"vmaddr (\w+)\s+vmsize (\w+)\s+fileoff (\d+)\s+filesize (\d+)"
    for segment in re.findall(fields, objdump("--macho", "--private-headers", dylib)):
        address, size, offset, stored = (int(number, 0) for number in segment)
        image[address:] = data[offset : offset + stored].ljust(size, b"\0")
    (flat := dylib.with_suffix(".image")).write_bytes(image)

    lines, end = ['.section .dylib, "awx"', ".balign 16384", "image:"], 0
    tables = objdump("--macho", "--indirect-symbols", dylib).partition("(__DATA")[2]
    slots = re.findall(r"(?m)^(0x\w+) +\d+ _(\w+)$", tables)
    for address, name in sorted((int(address, 0), name) for address, name in slots):
        lines += [f'.incbin "{flat}", {end}, {address - end}'] * (address > end)
        lines.append(f".quad {name}")
        end = address + 8
    lines.append(f'.incbin "{flat}", {end}')
    for address, name in re.findall(
        r"(0x\w+) +_(\w+)", objdump("--macho", "--exports-trie", dylib)
    ):
        lines += [f".globl {name}", f".set {name}, image + {address}"]
    return "\n".join(lines) + "\n"


def link_with(dylib, source):
    """A static program of the library and of C code, which has to pass arguments in registers."""
    (main := dylib.with_name("main.c")).write_text(source)
    (wrapped := dylib.with_name("wrapped.s")).write_text(as_assembly(dylib))
    flags = "-static", "-Wall", "-Werror", "-pthread"
    program = dylib.with_name("program")
    tool("aarch64-linux-gnu-gcc", *flags, main, wrapped, "-lm", "-o", program)
    return program
