"""The names under which layers and their kernels stand in records."""

from collections.abc import Iterable
from dataclasses import asdict, fields

from tvmicro.codegen.steps import Step
from tvmicro.digest import digest
from tvmicro.graph import Layout, Node, ops
from tvmicro.kernels import Kernel
from tvmicro.tuning.records import Config, config_key


def task_name(node: Node) -> str:
    """Layers that differ only in their weights, scales, layouts and fused table have one name."""
    op, data = node.op, (*node.inputs, node.output)[0]
    # Defaults are left out, so that a new attribute does not orphan the records that users have.
    attributes = {f.name: getattr(op, f.name) for f in fields(op) if getattr(op, f.name) != f.default}
    if isinstance(op, ops.Conv | ops.Depthwise):
        attributes.pop("table", None)
    operands = [[(t.dtype.name, t.shape, t.is_constant) for t in tensors] for tensors in (node.inputs, node.outputs)]
    window = "x".join(map(str, op.window.size)) if hasattr(op, "window") else ""
    shapes = "_to_".join("x".join(map(str, t.shape[t.shape[:1] == (1,) :])) or "1" for t in (data, node.output))
    return f"{op.name}{window}_{data.dtype}_{shapes}_{digest(op.name, attributes, operands)[:8]}".lower()


def config_of(kernel: Kernel, writes: Layout | None = None) -> Config:
    layout = "+".join(name for name, is_set in asdict(writes or Layout()).items() if is_set)
    return {"family": kernel.family, **kernel.config, **({"writes": layout} if layout else {})}


def named(config: Config, name: str) -> str:
    """The family or the layout, in whatever letter case a record has it."""
    return next((str(value).lower() for key, value in config.items() if key.lower() == name), "")


def step_key(step: Step) -> str:
    assert step.kernel
    return config_key(config_of(step.kernel, step.node.output.layout))


def kernel_key(config: Config) -> str:
    """Whatever the layout of the output."""
    return config_key({name: value for name, value in config.items() if name.lower() != "writes"})


def plan_name(steps: Iterable[Step]) -> str:
    return digest([(task_name(step.node), step_key(step), step.kernel.version) for step in steps if step.kernel])
