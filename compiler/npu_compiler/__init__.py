"""The compiler: StableHLO in, a finalized VISA binary out."""

from npu_compiler.errors import CompileError
from npu_compiler.options import Options
from npu_compiler.pipeline import compile

__all__ = ["CompileError", "Options", "compile"]
