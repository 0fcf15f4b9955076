"""Write scheduled kernels and their control flow as virtual VISA."""
