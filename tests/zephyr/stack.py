"""An upper bound on a function's stack, from the instructions of a Thumb image."""

import re
import subprocess
from functools import cache


def _registers(operands):
    """The bytes of a list such as {r4, r5, lr} or {d8-d15}."""
    parts = re.findall(r"([a-z])[a-z]?(\d*)(?:-[a-z](\d+))?", operands[operands.index("{") :])
    return sum((8 if kind == "d" else 4) * (int(last) - int(first) + 1 if last else 1) for kind, first, last in parts)


def _growth(mnemonic, operands):
    if re.match(r"v?push", mnemonic) or (re.match(r"v?stmdb", mnemonic) and operands.startswith("sp!")):
        return _registers(operands)
    if match := re.search(r"\[sp, #-(\d+)\]!", operands):
        return int(match[1])
    if mnemonic.startswith("sub") and operands.startswith("sp,"):
        return int(re.fullmatch(r"sp, (?:sp, )?#(\d+)", operands)[1])  # a size in a register has no bound
    return 0


def stack_bounds(image):
    """A function from symbols to bytes. It adds up every instruction that lowers the stack pointer, on any path, and
    then the deepest callee. Calls through pointers are to `indirect`."""
    listing = subprocess.run(["arm-none-eabi-objdump", "-d", image], capture_output=True, text=True, check=True).stdout
    bodies = dict(re.findall(r"^[0-9a-f]+ <(\S+)>:\n((?:.+\n)*)", listing, re.M))

    @cache
    def bound(symbol, indirect=None):
        own, deepest = 0, 0
        for mnemonic, operands in re.findall(r"^[^\t\n]*\t[^\t\n]*\t(\S+)\t([^\t\n]*)", bodies[symbol], re.M):
            own += _growth(mnemonic, operands)
            if re.match(r"bl?x", mnemonic) and operands != "lr":
                assert indirect is not None, f"{symbol} calls through a pointer"
                deepest = max(deepest, indirect)
            elif (target := re.search(r"<([^+>]+)", operands)) and mnemonic[0] in "bc" and target[1] != symbol:
                deepest = max(deepest, bound(target[1], indirect))
        return own + deepest

    return bound
