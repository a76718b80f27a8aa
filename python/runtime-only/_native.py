"""Takes the compiler's place in the wheel that has none."""

from kerf._runtime import Error

raise Error(
    "this is kerf-runtime, which only loads and runs compiled libraries; to compile or tune, "
    "uninstall it and install kerf-compiler"
)
