"""The `npu` dialect: kernels over iteration spaces, and the control flow between them."""
