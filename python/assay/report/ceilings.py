"""Which of a run's measured ceilings bounds a kernel."""

from collections.abc import Mapping

# 3xTF32 takes three tensor-core products for one of float32 accuracy.
TF32_PRODUCTS = 3


def compute_ceiling(precision: str, ceilings: Mapping[str, float]) -> tuple[str, float] | None:
    """The name and the TFLOP/s of the arithmetic that kernels use at the precision, if it was measured."""
    plain, tf32, halves = (ceilings.get(f"{name}_tflop_per_s", 0) for name in ("fp32", "tf32", "fp16"))
    if precision in ("fp16", "bf16") and halves:
        return "fp16 ceiling", halves
    if precision == "tf32" and tf32:
        return "tf32 ceiling", tf32
    if precision == "fp32" and tf32 / TF32_PRODUCTS > plain:
        return "fp32 ceiling (3xTF32)", tf32 / TF32_PRODUCTS
    return ("fp32 ceiling (no tensor cores)" if tf32 else "fp32 ceiling", plain) if plain else None


def all_ceilings(ceilings: Mapping[str, float]) -> list[tuple[str, float, str]]:
    """Each with its name and unit."""
    memory = [("Memory ceiling", ceilings["gb_per_s"], "GB/s")] if "gb_per_s" in ceilings else []
    found = (compute_ceiling(precision, ceilings) for precision in ("exact", "fp32", "tf32", "fp16"))
    return memory + [(name, rate, "TFLOP/s") for name, rate in dict(filter(None, found)).items()]
